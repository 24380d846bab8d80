"""Formats, rounding, values as text, and exact functions from NumPy, SciPy and Arb. No JAX."""
