"""The worker side of a backend. This package and `backends` need only numpy, on Python 3.10 or later."""
