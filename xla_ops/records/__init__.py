"""Results as small frozen records, with their JSON and their files. Nothing here imports JAX."""
