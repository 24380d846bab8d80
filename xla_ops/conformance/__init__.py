"""Runs `xla-ops check`: picks cases, measures them, and judges them against a config."""
