"""Results as plain data, their JSON and their files. No JAX."""
