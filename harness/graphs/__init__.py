"""`Graph`, on which every stage works, and a folder for each format that reads, evaluates and writes it."""
