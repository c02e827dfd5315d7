"""Where a model goes wrong: the replay of each node, reduction, changes in the graph, overflow and quantization."""
