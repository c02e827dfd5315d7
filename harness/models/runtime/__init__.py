"""What a runtime gets wrong in a model: in a node, in several together, or in its outputs."""
