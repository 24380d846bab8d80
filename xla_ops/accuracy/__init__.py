"""Chooses inputs, runs a function on them and judges the results."""
