"""From what the user asked for to a list of checks, and from a check to its inputs, model and exact value."""
