"""Sets of inputs for a graph: those that the user gave, and generated ones."""
