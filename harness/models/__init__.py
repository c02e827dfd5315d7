"""`opdiff model`: finds the node at which a whole ONNX model goes wrong."""
