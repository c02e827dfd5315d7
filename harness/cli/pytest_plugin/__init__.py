"""Collects the files in a `cases` folder as one pytest test for each check."""
