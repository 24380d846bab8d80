"""Runs the function under test on a device."""
