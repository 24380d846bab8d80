"""How far results are from the right ones, and what is kept of that."""
