"""Finds what changed between two reports and puts it into words, for `xla-ops diff`.

Cases are paired by their ids, and each pair gets a status such as "worse". A change of verdict
decides the status where it can. Otherwise the figures do: `shortfalls` lists the losses, and with
the runs swapped the gains. One loss makes a case worse, whatever it gained, and a case that
still fails is never better.
"""

import textwrap
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from xla_ops.numbers.notation import one_line, printable
from xla_ops.records.reports import Report, differences
from xla_ops.records.results import (
    AnyResult,
    ComparisonResult,
    Result,
    largest_error,
    user_test,
    why_not_passed,
)
from xla_ops.reporting import text
from xla_ops.reporting.shortfalls import Shortfall, shortfalls

STATUSES = ("worse", "failing by less", "better", "changed in bits", "new", "gone", "same")
NEWLY_FAILING, STILL_FAILING = "newly failing", "still failing"
_FAILING = ("fail", "error")


@dataclass(frozen=True)
class Change:
    status: str
    old: AnyResult | None
    new: AnyResult | None
    reasons: tuple[str, ...] = ()
    """Each is a line, followed by lines with its witnesses."""
    failing: str | None = None
    """`NEWLY_FAILING` or `STILL_FAILING`, if the case fails now."""

    @property
    def result(self) -> AnyResult:
        result = self.new or self.old
        assert result is not None
        return result

    @property
    def other_inputs(self) -> bool:
        return bool(
            self.old
            and self.new
            and self.old.count
            and self.new.count
            and self.old.inputs_digest != self.new.inputs_digest
        )

    @property
    def growth(self) -> float:
        """The ratio of the new largest error to the old. Adding a half keeps it finite at zero."""
        if not (self.old and self.new):
            return 1.0
        return (largest_error(self.new) + 0.5) / (largest_error(self.old) + 0.5)


def compare(old: Report, new: Report) -> list[Change]:
    """Returns a change for each case: the worse first, and among those the newly failing."""
    before, after = _by_name(old), _by_name(new)
    _pair_crashes(before, after)
    _pair_crashes(after, before)
    same_config = old.environment.config_digest == new.environment.config_digest
    same_seed = all(
        getattr(old.environment, name) == getattr(new.environment, name)
        for name in ("seed", "depth")
    )
    changes = (
        _change(before.get(key), after.get(key), same_config, same_seed) for key in after | before
    )
    return sorted((_with_failure(change, new.strict) for change in changes), key=_urgency)


def _with_failure(change: Change, strict: bool) -> Change:
    """Marks a case that fails now, so that it cannot be taken for good news."""
    if not (change.new and text.fails(change.new, strict=strict)):
        return change
    failed_before = change.old and text.fails(change.old, strict=strict)
    status = change.status
    if status == "better":
        status = "failing by less" if failed_before else "worse"
    return replace(change, status=status, failing=STILL_FAILING if failed_before else NEWLY_FAILING)


def _urgency(change: Change) -> tuple[int, bool, bool, float]:
    same_verdict = change.old is not None and change.old.verdict == change.result.verdict
    size = change.growth if change.status == "better" else -change.growth
    return STATUSES.index(change.status), change.failing != NEWLY_FAILING, same_verdict, size


def _by_name(report: Report) -> dict[str, AnyResult]:
    """Keys cases by id, less the backend if there is only one, so that two backends can be paired."""
    one_backend = len({result.backend for result in report.results if result.dtype}) == 1
    return {
        "".join(r.id.rsplit(f"/{r.backend}", 1)) if one_backend and r.backend != "xla" else r.id: r
        for r in report.results
    }


def _pair_crashes(cases: dict[str, AnyResult], others: dict[str, AnyResult]) -> None:
    """Gives a test's crash in `cases` the key of the case in `others` that it kept from running.

    A call that raises has no dtype, and so another id than it has when it works.
    """
    crashes = [key for key, r in cases.items() if r.verdict == "error" and not r.dtype]
    for key in (key for key in crashes if key not in others):
        test, op = user_test(cases[key]), cases[key].op
        missing = [
            name
            for name, other in others.items()
            if test and user_test(other) == test and name not in cases and op in ("", other.op)
        ]
        if missing:
            cases[missing[0]] = cases.pop(key)


def _change(
    old: AnyResult | None, new: AnyResult | None, same_config: bool, same_seed: bool
) -> Change:
    if old is None and new and user_test(new) and new.verdict in _FAILING:
        # It may well be an old case, under another function's name or dtype.
        return Change("worse", old, new, (_reason(f"new, and {new.verdict}", *_evidence(new)),))
    if old is None or new is None:
        return Change("new" if old is None else "gone", old, new)
    losses, gains = [], []
    # Figures that differ for the same bits tell of the harness, and not of the device.
    if _was_measured(old) and _was_measured(new) and not _same_bits(old, new):
        losses = [_as_loss(shortfall) for shortfall in shortfalls(old, new, same_seed)]
        gains = [_as_gain(shortfall) for shortfall in shortfalls(new, old, same_seed)]
    status = _by_verdict(old, new, same_config)
    other_bound = _was_measured(old) and _was_measured(new) and _allowance(old) != _allowance(new)
    if status == "better" and other_bound:
        # A bound that was loosened is no gain, and must not hide what it was loosened for.
        status = None
    verdict = []
    if status or old.verdict != new.verdict:
        headline = f"verdict {old.verdict} -> {new.verdict}"
        if other_bound:
            headline += ", under another bound"
        elif not (status or same_config or user_test(new)):
            headline += ", under another config"
        verdict = [_reason(headline, *_evidence(new))]
    if status == "worse" or (losses and not status):
        return Change("worse", old, new, (*verdict, *losses))
    if status == "better" or gains:
        return Change("better", old, new, (*verdict, *gains))
    same = _same_bits(old, new) or not _was_measured(new)
    return Change("same" if same else "changed in bits", old, new, tuple(verdict))


def _by_verdict(old: AnyResult, new: AnyResult, same_config: bool) -> str | None:
    """Returns the status that the two verdicts decide, or None if they leave it to the figures."""
    if old.verdict == new.verdict:
        if _was_measured(old) == _was_measured(new):
            return None
        return "better" if _was_measured(new) and new.verdict not in _FAILING else "worse"
    if new.verdict == "skipped" and old.verdict == "error" and not _was_measured(old):
        return None
    if old.verdict in ("skipped", "error"):
        # A failure that a skip or a crash had hidden is one that the old report does not hold.
        return "worse" if new.verdict in (*_FAILING, "skipped") else "better"
    if new.verdict in ("skipped", "error") or not _was_measured(new):
        return "worse"
    if "measured" in (old.verdict, new.verdict):
        return "worse" if new.verdict == "fail" else None
    if not (same_config or user_test(new) or not _was_measured(old)):
        return None
    order = ("pass", "known", "fail")
    return "worse" if order.index(new.verdict) > order.index(old.verdict) else "better"


def _evidence(result: AnyResult) -> list[str | None]:
    """Says why a result has its verdict."""
    if isinstance(result, Result) and not result.reason:
        findings = [f for f in result.findings if result.verdict == "known" or not f.cause]
        if findings:
            return [f"{text.headline(finding, result)}, {finding.witness}" for finding in findings]
    return [why_not_passed(result)]


def _allowance(result: AnyResult) -> str | float:
    return result.limit if isinstance(result, ComparisonResult) else result.allowance


def _as_loss(shortfall: Shortfall) -> str:
    return _reason(f"{shortfall.what} {shortfall.good} -> {shortfall.bad}", shortfall.witness)


def _as_gain(shortfall: Shortfall) -> str:
    before = shortfall.witness and f"before, {shortfall.witness}"
    return _reason(f"{shortfall.what} {shortfall.bad} -> {shortfall.good}", before)


def _reason(headline: str, *details: object) -> str:
    indented = (textwrap.indent(printable(str(detail)), "  ") for detail in details if detail)
    return "\n".join([one_line(headline), *indented])


def _was_measured(result: AnyResult) -> bool:
    # Older reports have the inputs without a derivative in `count`.
    return result.count > 0 or (isinstance(result, Result) and result.no_derivative > 0)


def _same_bits(a: AnyResult, b: AnyResult) -> bool:
    digests = (a.inputs_digest, a.outputs_digest)
    return all(digests) and digests == (b.inputs_digest, b.outputs_digest)


def totals(changes: Sequence[Change], always: Collection[str]) -> str:
    """Counts the cases of each status that occurs or is in `always`, and then those that fail."""
    counts = Counter(word for change in changes for word in (change.status, change.failing))
    parts = (
        ", ".join(f"{counts[word]} {word}" for word in words if counts[word] or word in always)
        for words in (STATUSES, (NEWLY_FAILING, STILL_FAILING))
    )
    return "; ".join(filter(None, parts))


def _name(change: Change) -> str:
    # Among the worse cases, the change of verdict says that a case is newly failing.
    is_plain = change.status == "worse" and change.failing == NEWLY_FAILING
    remarks = [not is_plain and change.failing, change.other_inputs and "other inputs"]
    return text.name(change.result) + "".join(f" ({remark})" for remark in remarks if remark)


def describe(old: Report, new: Report, changes: list[Change]) -> str:
    counts = Counter(change.status for change in changes)
    lines = [
        f"{counts[status]} of {len(report.results)} cases are {status}, and were not compared"
        for status, report in (("gone", old), ("new", new))
        if counts[status]
    ]
    lines.append(differences(old.environment, new.environment) or "the environments are the same")
    for status in STATUSES:
        group = [c for c in changes if c.status == status and (c.failing or status != "same")]
        if not group:
            continue
        title = "the same, and failing" if status == "same" else status
        lines.append(f"\n{title.upper()} ({len(group)})")
        names = [*map(_name, group)]
        if not any(change.reasons or user_test(change.result) for change in group):
            lines.append(
                textwrap.fill(
                    ", ".join(names),
                    text.WIDTH,
                    initial_indent="  ",
                    subsequent_indent="  ",
                    break_long_words=False,
                    break_on_hyphens=False,
                )
            )
            continue
        for name, change in zip(names, group, strict=True):
            lines += [f"  {name}", *(textwrap.indent(reason, "    ") for reason in change.reasons)]
    if other_inputs := sum(change.other_inputs for change in changes):
        lines.append(
            f"\nIn {other_inputs} case(s) the two runs did not try the same inputs, which may explain a difference."
        )
    lines.append(f"\n{totals(changes, {*STATUSES} - {'failing by less'})}")
    return printable("\n".join(lines))
