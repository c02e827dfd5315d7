"""Each op in float64 PyTorch, with the scale of its rounding error."""
