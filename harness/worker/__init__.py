"""Runs a candidate in another process.

What a worker loads of this package and of `backends` needs only numpy, on Python 3.10 or later.
"""
