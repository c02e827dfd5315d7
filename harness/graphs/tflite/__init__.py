"""LiteRT's .tflite files, read with its own schema."""
