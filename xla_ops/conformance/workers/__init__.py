"""Runs the cases of a check in other processes, and keeps what has finished."""
