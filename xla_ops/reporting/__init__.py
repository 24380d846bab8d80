"""Views of reports, for people and for CI systems. Nothing here imports JAX."""
