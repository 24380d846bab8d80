"""Assertions, a base class and test generators, for absltest and pytest."""

from xla_ops.testing import _reports as _reports
from xla_ops.testing._accuracy import assert_accurate
from xla_ops.testing._binary_suite import binary_suite
from xla_ops.testing._catalogue_suite import catalogue_suite
from xla_ops.testing._matches import assert_matches
from xla_ops.testing._precision import assert_full_precision
from xla_ops.testing._test_case import TestCase

__all__ = [
    "TestCase",
    "assert_accurate",
    "assert_full_precision",
    "assert_matches",
    "binary_suite",
    "catalogue_suite",
]
