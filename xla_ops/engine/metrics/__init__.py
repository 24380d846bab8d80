"""Metrics, which say how far results are from the right ones, and the tallies that they return."""
