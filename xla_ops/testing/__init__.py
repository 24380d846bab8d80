"""Assertions and test generators for absltest and pytest."""

from xla_ops.testing._accuracy import assert_accurate
from xla_ops.testing._binary_suite import binary_suite

__all__ = ["assert_accurate", "binary_suite"]
