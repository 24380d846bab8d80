"""What changed between two reports."""

import textwrap
from collections import Counter
from dataclasses import dataclass

from xla_ops import notation
from xla_ops.records import Report, Result, differences
from xla_ops.reporting import text

STATUSES = ("worse", "better", "changed in bits", "new", "gone", "same")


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
    def growth(self) -> float:
        return (self.new.max_ulp + 0.5) / (self.old.max_ulp + 0.5) if self.old and self.new else 1.0


def compare(old: Report, new: Report) -> list[Change]:
    """A change for each case, the worse first."""
    before, after = ({result.id: result for result in report.results} for report in (old, new))
    same_config = old.environment.config_digest == new.environment.config_digest
    changes = [_change(before.get(key), after.get(key), same_config) for key in after | before]
    return sorted(
        changes,
        key=lambda c: (STATUSES.index(c.status), c.growth if c.status == "better" else -c.growth),
    )


def _change(old: Result | None, new: Result | None, same_config: bool) -> Change:
    if old is None or new is None:
        return Change("new" if old is None else "gone", old, new)
    same_inputs = old.inputs_digest == new.inputs_digest
    if old.count and same_inputs and old.outputs_digest == new.outputs_digest:
        return Change("same", old, new)
    if not old.count or not new.count:
        gain = _standing(new) - _standing(old)
        note = f"{old.verdict} -> {new.verdict}: {new.reason or old.reason}"
        return Change("worse" if gain < 0 else "better" if gain else "same", old, new, (note,))
    losses = _losses(old, new, same_config, "{} -> {}")
    gains = _losses(new, old, same_config, "{1} -> {0}")
    status = "worse" if losses else "better" if gains else "changed in bits"
    return Change(status, old, new, (*losses, *gains))


def _standing(result: Result) -> int:
    """A measured case ranks above a skipped one, and that above one that broke."""
    return 2 if result.count else int(result.verdict == "skipped")


def _losses(good: Result, bad: Result, same_config: bool, arrow: str) -> list[str]:
    """Each way in which `bad` is worse than `good`."""
    losses = []
    # Each maximum may fall short of the true one by this much.
    if bad.worst and bad.max_ulp > good.max_ulp + max(0.01, good.max_ulp / 1000):
        losses.append(
            f"max error {arrow.format(notation.ulps(good.max_ulp), notation.ulps(bad.max_ulp))}\n  {bad.worst}"
        )
    for kind, fault in bad.faults.items():
        count = good.faults[kind].count if kind in good.faults else 0
        if fault.count > count and (not count or good.inputs_digest == bad.inputs_digest):
            losses.append(
                f"{kind} faults {arrow.format(f'{count:,}', f'{fault.count:,}')}\n  {fault.witness}"
            )
    # A large known error can hide a new one from the maximum, but not from the verdict.
    order = ("pass", "known", "fail", "error")
    if same_config and not losses and order.index(bad.verdict) > order.index(good.verdict):
        witnesses = "".join(
            f"\n  {finding.witness}"
            for finding in bad.findings
            if bad.verdict == "known" or not finding.cause
        )
        losses.append(f"verdict {arrow.format(good.verdict, bad.verdict)}{witnesses}")
    return losses


def describe(old: Report, new: Report, changes: list[Change]) -> str:
    lines = [differences(old.environment, new.environment) or "the environments are the same"]
    for status in STATUSES[:-1]:
        group = [change for change in changes if change.status == status]
        if not group:
            continue
        lines.append(f"\n{status.upper()} ({len(group)})")
        names = [
            f"{text.label(c.result)} {c.result.dtype}{' (other inputs)' * c.other_inputs}"
            for c in group
        ]
        if status not in ("worse", "better"):
            lines.append(
                textwrap.fill(
                    ", ".join(names), text.WIDTH, initial_indent="  ", subsequent_indent="  "
                )
            )
            continue
        for name, change in zip(names, group, strict=True):
            lines += [f"  {name}", *(textwrap.indent(reason, "    ") for reason in change.reasons)]
    if unlike := sum(change.other_inputs for change in changes):
        lines.append(
            f"\nIn {unlike} case(s) the two runs did not try the same inputs, which may explain a difference."
        )
    counts = Counter(change.status for change in changes)
    lines.append("\n" + ", ".join(f"{counts[status]} {status}" for status in STATUSES))
    return text.printable("\n".join(lines))
