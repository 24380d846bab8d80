"""A JAX formula as a reference: what it means over the real numbers."""
