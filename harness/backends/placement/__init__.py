"""Reads where layers ran from what the vendors' compilers leave behind. Workers use it too, so it needs no package."""
