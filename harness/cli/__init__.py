"""The fronts: the command, the Python functions in `api`, and the pytest plugin."""
