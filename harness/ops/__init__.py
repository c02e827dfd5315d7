"""`opdiff run`: the cases, the checks that they expand into, and each check's way from its inputs to its result."""
