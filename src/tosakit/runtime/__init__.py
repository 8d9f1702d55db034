"""Running checked graphs: operator by operator with NumPy, or fused and compiled."""
