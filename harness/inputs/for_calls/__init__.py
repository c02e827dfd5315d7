"""Other values, sizes and layouts for the example arguments of a torch function."""
