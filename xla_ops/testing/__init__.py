"""Assertions and test generators for absltest and pytest."""

from xla_ops.testing._accuracy import assert_accurate

__all__ = ["assert_accurate"]
