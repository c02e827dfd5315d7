"""Exact values in float64, and the allowances around them."""
