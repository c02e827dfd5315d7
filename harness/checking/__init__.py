"""Judges the checks of ops: from a trial to its result."""
