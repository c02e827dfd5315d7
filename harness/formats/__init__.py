"""Model formats. Each reads its files as a `Graph`, evaluates its nodes, and writes parts of a graph back."""
