"""Holds what a backend returned against the exact value, and states the verdict."""
