"""One graph of nodes, whatever file it came from."""
