"""Checks that are borrowed: from ONNX's node tests, from PyTorch's OpInfo, or from the nodes of a model."""
