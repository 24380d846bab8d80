"""What changed between two reports."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from xla_ops import notation
from xla_ops.notation import printable
from xla_ops.records import UNITS, Report, Result, differences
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
    before, after = _by_name(old), _by_name(new)
    same_config = old.environment.config_digest == new.environment.config_digest
    changes = [_change(before.get(key), after.get(key), same_config) for key in after | before]
    return sorted(
        changes,
        key=lambda c: (STATUSES.index(c.status), c.growth if c.status == "better" else -c.growth),
    )


def _by_name(report: Report) -> dict[str, Result]:
    """A run on one backend meets that on another, though a user's case has its backend in its id."""
    alike = len({result.backend for result in report.results if result.dtype}) == 1
    return {
        "".join(r.id.rsplit(f"/{r.backend}", 1)) if alike and r.backend != "xla" else r.id: r
        for r in report.results
    }


def _change(old: Result | None, new: Result | None, same_config: bool) -> Change:
    if old is None and new and new.test and new.verdict in ("fail", "error"):
        # It may well be an old case, under another function's name or dtype.
        return Change("worse", old, new, (f"new, and {new.verdict}: {new.reason or new.failure}",))
    if old is None or new is None:
        return Change("new" if old is None else "gone", old, new)
    if not _measured(old) or not _measured(new):
        gain = _standing(new) - _standing(old)
        note = f"{old.verdict} -> {new.verdict}: {new.reason or new.failure or old.reason or old.failure}"
        return Change("worse" if gain < 0 else "better" if gain else "same", old, new, (note,))
    losses = _losses(old, new, same_config, "{} -> {}")
    gains = _losses(new, old, same_config, "{1} -> {0}")
    unchanged = "same" if _same_bits(old, new) else "changed in bits"
    status = "worse" if losses else "better" if gains else unchanged
    return Change(status, old, new, (*losses, *gains))


def _measured(result: Result) -> bool:
    # Older reports have the inputs without a derivative in `count`.
    return result.count + result.no_derivative > 0


def _same_bits(a: Result, b: Result) -> bool:
    digests = (a.inputs_digest, a.outputs_digest)
    return all(digests) and digests == (b.inputs_digest, b.outputs_digest)


def _standing(result: Result) -> int:
    """A measured case ranks above a skipped one, and that above one that broke."""
    return 2 if _measured(result) else int(result.verdict == "skipped")


def _losses(good: Result, bad: Result, same_config: bool, arrow: str) -> list[str]:
    """Each way in which `bad` is worse than `good`."""
    # Figures that differ for the same bits tell of the harness, and not of the device.
    losses = [] if _same_bits(good, bad) else _larger_figures(good, bad, arrow)
    # A large known error can hide a new one from the maximum, but not from the verdict.
    order = ("pass", "known", "fail", "error")
    comparable = same_config or bad.verdict == "error" or bad.test is not None
    comparable &= {good.verdict, bad.verdict} <= {*order}
    if comparable and not losses and order.index(bad.verdict) > order.index(good.verdict):
        evidence = [f.witness for f in bad.findings if bad.verdict == "known" or not f.cause]
        why = bad.reason or (not evidence and bad.failure)
        lines = [f"verdict {arrow.format(good.verdict, bad.verdict)}", why, *evidence]
        losses.append("\n  ".join(str(line) for line in lines if line))
    return losses


def _larger_figures(good: Result, bad: Result, arrow: str) -> list[str]:
    losses = []
    # Each maximum may fall short of the true one by this much. A comparison's is judged by family.
    if bad.max_ulp > good.max_ulp + max(0.01, good.max_ulp / 1000) and bad.mean_score is None:
        sizes = arrow.format(notation.ulps(good.max_ulp), notation.ulps(bad.max_ulp))
        losses.append(f"max error {sizes} {UNITS[bad.unit]}\n  {bad.worst}")
    losses = losses or [*_larger_details(good, bad, arrow)][:1]
    for name, found in bad.properties.items():
        if found.count and name in good.properties and not good.properties[name].count:
            losses.append(f"{name} {arrow.format('holds', 'is broken')}\n  {found.describe(name)}")
    for kind, fault in bad.faults.items():
        count = good.faults[kind].count if kind in good.faults else 0
        if fault.count > count and (not count or good.inputs_digest == bad.inputs_digest):
            losses.append(
                f"{kind} faults {arrow.format(f'{count:,}', f'{fault.count:,}')}\n  {fault.witness}"
            )
    return losses


def _larger_details(good: Result, bad: Result, arrow: str) -> Iterator[str]:
    """The largest error in ULPs may come from a tail, and hide a change in all the rest."""
    # Each peak may fall short of the true one by 1%, and a search's by more.
    slack = 1.03 if good.inputs_digest == bad.inputs_digest else 1.25
    peaks = [("max abs", good.max_abs, bad.max_abs, bad.worst_abs)]
    if good.allowance == bad.allowance:
        peaks.insert(0, ("margin", good.margin, bad.margin, bad.worst_margin))
    for name, before, after, witness in peaks:
        if before is not None and after is not None and after > slack * before:
            yield f"{name} {arrow.format(f'{before:.3g}', f'{after:.3g}')}\n  {witness}"
    shares = good.correctly_rounded or 0, bad.correctly_rounded or 0
    if good.inputs_digest == bad.inputs_digest and bad.histogram and shares[1] < shares[0] - 0.001:
        yield f"correctly rounded {arrow.format(*(f'{share:.2%}' for share in shares))}"
    if good.mean_score is not None and bad.mean_score is not None:
        means = good.mean_score, bad.mean_score
        if means[1] > means[0] * (1.05 + 5 / math.sqrt(max(bad.count, 1))) + 0.001:
            yield f"mean score {arrow.format(*(f'{mean:.3g}' for mean in means))}"
    for family, after in bad.scores.items():
        # The largest of many rounding errors moves this much when only their order changes.
        if after > 1.5 * (before := good.scores.get(family, math.inf)) + 0.25:
            yield f"score on {family} inputs {arrow.format(*map(notation.ulps, (before, after)))}"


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
        if status not in ("worse", "better") and not any(c.result.test for c in group):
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
