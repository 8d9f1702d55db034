"""Element types, rounding, packing, and the arithmetic that operators are written in."""
