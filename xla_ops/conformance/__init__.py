"""Holds measurements against a config: cases, budgets and verdicts."""
