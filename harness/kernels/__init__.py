"""`opdiff.check`: a user's kernel against an op of the catalogue or a torch function."""
