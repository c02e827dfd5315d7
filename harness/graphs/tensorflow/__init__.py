"""A TensorFlow function or a Keras model, as the graph that tracing it gives."""
