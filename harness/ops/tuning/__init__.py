"""Measures the tolerances: which faults they catch, which correct kernels they fail, and how tight they can be."""
