"""`assert_matches`, the assertion on a function of arrays.

It runs `compare`, and on a failure `explain`, so that the message names the line at fault.
"""

from collections.abc import Callable
from typing import Any

from xla_ops.engine import recording
from xla_ops.engine.compare import compare
from xla_ops.explaining.api import of_comparison, postscript
from xla_ops.records.comparisons import Comparison
from xla_ops.records.explanations import Explanation


def assert_matches(fn: Callable[..., Any], *args: Any, **compare_arguments: Any) -> Comparison:
    """Compares `fn` with its formula, and fails unless the verdict is "pass".

    The arguments are `compare`'s. The message ends with the top cause, and the error holds
    the comparison as its `comparison`.
    """
    __tracebackhide__ = True
    with recording.entry(fn) as entry:
        comparison = compare(fn, *args, **compare_arguments)
        if comparison.verdict != "pass":
            why = _top_cause(comparison, fn, compare_arguments, entry)
            entry.add(explanation=why.strip() or None)
            error = AssertionError(f"{comparison}{why}")
            vars(error)["comparison"] = comparison
            raise error
    return comparison


def _top_cause(
    comparison: Comparison,
    fn: Callable[..., Any],
    options: dict[str, Any],
    entry: recording.PendingCase,
) -> str:
    worst = comparison.worst
    if worst is None or not comparison.count or comparison.verdict == "undecided":
        return ""

    def explanation() -> Explanation:
        found = of_comparison(fn, worst.args, options, brief=True)
        entry.add(drift=found.drift)
        return found

    return postscript(explanation)
