"""The assertion on a function of whole arrays."""

from collections.abc import Callable
from typing import Any

from xla_ops.comparisons import Comparison
from xla_ops.measuring.compare import compare


def assert_matches(fn: Callable[..., Any], *args: Any, **compare_arguments: Any) -> Comparison:
    """Compares `fn` with its formula, and fails unless the verdict is "pass".

    The arguments are `compare`'s. The error holds the comparison as its `comparison`.
    """
    __tracebackhide__ = True
    comparison = compare(fn, *args, **compare_arguments)
    if comparison.verdict != "pass":
        error = AssertionError(str(comparison))
        vars(error)["comparison"] = comparison
        raise error
    return comparison
