"""What changed between two reports."""

import textwrap
from collections import Counter
from dataclasses import dataclass

from xla_ops.numbers.notation import one_line, printable
from xla_ops.records.measurements import Report, Result, differences
from xla_ops.reporting import text
from xla_ops.reporting.shortfalls import Shortfall, shortfalls

STATUSES = ("worse", "better", "changed in bits", "new", "gone", "same")
_FAILING = ("fail", "error")


@dataclass(frozen=True)
class Change:
    status: str
    old: Result | None
    new: Result | None
    reasons: tuple[str, ...] = ()
    """Each is a line, followed by lines with its witnesses."""

    @property
    def result(self) -> Result:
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
    def newly_failing(self) -> bool:
        failed_before = self.old is not None and self.old.verdict in _FAILING
        return self.new is not None and self.new.verdict in _FAILING and not failed_before

    @property
    def growth(self) -> float:
        return (self.new.max_ulp + 0.5) / (self.old.max_ulp + 0.5) if self.old and self.new else 1.0


def compare(old: Report, new: Report) -> list[Change]:
    """A change for each case, the worse first, and of those the newly failing."""
    before, after = _by_name(old), _by_name(new)
    same_config = old.environment.config_digest == new.environment.config_digest
    same_seed = all(
        getattr(old.environment, name) == getattr(new.environment, name)
        for name in ("seed", "depth")
    )
    changes = (
        _change(before.get(key), after.get(key), same_config, same_seed) for key in after | before
    )
    return sorted(changes, key=_urgency)


def _urgency(change: Change) -> tuple[int, bool, bool, float]:
    same_verdict = change.old is not None and change.old.verdict == change.result.verdict
    size = change.growth if change.status == "better" else -change.growth
    return STATUSES.index(change.status), not change.newly_failing, same_verdict, size


def _by_name(report: Report) -> dict[str, Result]:
    """A run on one backend meets that on another, though a user's case has its backend in its id."""
    alike = len({result.backend for result in report.results if result.dtype}) == 1
    return {
        "".join(r.id.rsplit(f"/{r.backend}", 1)) if alike and r.backend != "xla" else r.id: r
        for r in report.results
    }


def _change(old: Result | None, new: Result | None, same_config: bool, same_seed: bool) -> Change:
    if old is None and new and new.test and new.verdict in _FAILING:
        # It may well be an old case, under another function's name or dtype.
        return Change("worse", old, new, (_reason(f"new, and {new.verdict}", *_evidence(new)),))
    if old is None or new is None:
        return Change("new" if old is None else "gone", old, new)
    losses, gains = [], []
    # Figures that differ for the same bits tell of the harness, and not of the device.
    if _measured(old) and _measured(new) and not _same_bits(old, new):
        losses = [_as_loss(each) for each in shortfalls(old, new, same_seed)]
        gains = [_as_gain(each) for each in shortfalls(new, old, same_seed)]
    status = _by_verdict(old, new, same_config)
    other_bound = _measured(old) and _measured(new) and old.allowance != new.allowance
    if status == "better" and other_bound and losses:
        # A bound that was loosened must not hide what it was loosened for.
        status = None
    verdict = []
    if status or old.verdict != new.verdict:
        headline = f"verdict {old.verdict} -> {new.verdict}"
        if other_bound:
            headline += ", under another bound"
        elif not (status or same_config or new.test):
            headline += ", under another config"
        verdict = [_reason(headline, *_evidence(new))]
    if status == "worse" or (losses and not status):
        return Change("worse", old, new, (*verdict, *losses))
    if status == "better" or gains:
        return Change("better", old, new, (*verdict, *gains))
    same = _same_bits(old, new) or not _measured(new)
    return Change("same" if same else "changed in bits", old, new, tuple(verdict))


def _by_verdict(old: Result, new: Result, same_config: bool) -> str | None:
    """The status that the two verdicts decide, or None if they leave it to the figures."""
    if old.verdict == new.verdict:
        if _measured(old) == _measured(new):
            return None
        return "better" if _measured(new) else "worse"
    if old.verdict == "skipped":
        return "worse" if new.verdict in _FAILING else "better"
    if old.verdict == "error":
        return "better"
    if new.verdict in ("skipped", "error") or not _measured(new):
        return "worse"
    if "measured" in (old.verdict, new.verdict):
        return "worse" if new.verdict == "fail" else None
    if not (same_config or new.test or not _measured(old)):
        return None
    order = ("pass", "known", "fail")
    return "worse" if order.index(new.verdict) > order.index(old.verdict) else "better"


def _evidence(result: Result) -> list[object]:
    """Why a result has its verdict. Empty if it passes."""
    findings = [f for f in result.findings if result.verdict == "known" or not f.cause]
    if result.reason or not findings:
        return [result.reason or result.failure]
    return [f"{text.headline(finding)}, {finding.witness}" for finding in findings]


def _as_loss(found: Shortfall) -> str:
    return _reason(f"{found.what} {found.good} -> {found.bad}", found.witness)


def _as_gain(found: Shortfall) -> str:
    before = found.witness and f"before, {found.witness}"
    return _reason(f"{found.what} {found.bad} -> {found.good}", before)


def _reason(headline: str, *details: object) -> str:
    indented = (textwrap.indent(printable(str(detail)), "  ") for detail in details if detail)
    return "\n".join([one_line(headline), *indented])


def _measured(result: Result) -> bool:
    # Older reports have the inputs without a derivative in `count`.
    return result.count + result.no_derivative > 0


def _same_bits(a: Result, b: Result) -> bool:
    digests = (a.inputs_digest, a.outputs_digest)
    return all(digests) and digests == (b.inputs_digest, b.outputs_digest)


def totals(changes: list[Change]) -> str:
    counts = Counter(change.status for change in changes)
    return ", ".join(f"{counts[status]} {status}" for status in STATUSES)


def describe(old: Report, new: Report, changes: list[Change]) -> str:
    counts = Counter(change.status for change in changes)
    lines = [
        f"{counts[status]} of {len(report.results)} cases are {status}, and were not compared"
        for status, report in (("gone", old), ("new", new))
        if counts[status]
    ]
    lines.append(differences(old.environment, new.environment) or "the environments are the same")
    for status in STATUSES[:-1]:
        group = [change for change in changes if change.status == status]
        if not group:
            continue
        lines.append(f"\n{status.upper()} ({len(group)})")
        names = [text.name(c.result) + " (other inputs)" * c.other_inputs for c in group]
        if not any(change.reasons or change.result.test for change in group):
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
    if unlike := sum(change.other_inputs for change in changes):
        lines.append(
            f"\nIn {unlike} case(s) the two runs did not try the same inputs, which may explain a difference."
        )
    lines.append(f"\n{totals(changes)}")
    return printable("\n".join(lines))
