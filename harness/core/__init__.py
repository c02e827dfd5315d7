"""The types that every other part shares. They need only numpy."""
