"""Tensors that other tools saved."""
