"""One module for each op."""
