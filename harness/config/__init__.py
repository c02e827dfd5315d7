"""The files that users edit: tolerances and known issues, and where a project keeps them."""
