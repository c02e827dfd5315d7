"""What quantization has cost a model: in its outputs, its weights and its biases."""
