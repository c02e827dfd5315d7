"""Results for people and for machines, and the known issues that are made from them."""
