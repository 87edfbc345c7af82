"""Products with 8- and 4-bit weights, and grouped ones."""
