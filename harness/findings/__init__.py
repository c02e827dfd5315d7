"""From failed checks to a few ranked findings, and from findings to known issues."""
