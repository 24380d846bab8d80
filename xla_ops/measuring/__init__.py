"""Binds a target, inputs and a metric into an experiment."""
