"""The allowances of a torch function, from replays of its ATen calls."""
