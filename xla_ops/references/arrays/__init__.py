"""A formula of whole arrays as a reference: its jaxpr, run in NumPy."""
