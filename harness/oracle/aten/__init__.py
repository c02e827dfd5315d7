"""The allowances of a torch function, from runs of its ATen calls in float64."""
