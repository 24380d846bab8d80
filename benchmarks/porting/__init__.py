"""Ports of two language models, and the faults and harmless rewrites that are planted in them."""
