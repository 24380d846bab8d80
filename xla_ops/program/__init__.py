"""Programs: reads a jaxpr, runs it on any domain, and rewrites it."""
