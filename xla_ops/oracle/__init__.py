"""Exact values and their correct rounding, from NumPy, SciPy and Arb. Never from XLA."""
