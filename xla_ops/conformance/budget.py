"""What a function is allowed, and where a measurement falls short of it."""

import math
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, get_args

import numpy as np
from msgspec import structs

from xla_ops import notation
from xla_ops.accuracy.judge import Judgement
from xla_ops.accuracy.ledger import NEGLIGIBLE, Ledger, Tally
from xla_ops.accuracy.regions import Region, quantities
from xla_ops.accuracy.survey import Survey
from xla_ops.errors import UsageError, unknown
from xla_ops.formats import Array
from xla_ops.oracle.meaning import Meaning
from xla_ops.records import FaultKind, Finding, Measurement, Witness


@dataclass(frozen=True, kw_only=True)
class Exemption:
    """What a known deviation allows inside its region."""

    region: Region
    max_ulp: float
    faults: frozenset[str]
    cause: str
    witness: tuple[Any, ...] = ()
    """An input that should show it in this very case."""


@dataclass(frozen=True, kw_only=True)
class Budget:
    max_ulp: float
    faults: frozenset[str] = frozenset()
    exemptions: Sequence[Exemption] = ()
    atol: float = 0.0
    """A result this near the exact value passes, whatever its error in ULPs or its fault."""

    def ledger(self, meaning: Meaning) -> Ledger:
        """A ledger that keeps apart all that this budget tells apart."""
        bounds = {
            self.max_ulp,
            *(exemption.max_ulp for exemption in self.exemptions if exemption.max_ulp),
        }
        return Ledger(
            meaning, [exemption.region for exemption in self.exemptions], bounds, self.atol
        )

    def hold(self, survey: Survey) -> tuple[Measurement, list[Finding]]:
        ledger = self.ledger(survey.meaning)
        return structs.replace(survey.run(ledger), bound=self.max_ulp), self.findings(ledger)

    def findings(self, ledger: Ledger) -> list[Finding]:
        """All that exceeds the budget. What an exemption covers carries its cause."""
        findings: dict[tuple[str, str | None], Finding] = {}
        for zone, tally in sorted(ledger.zones.items(), key=lambda item: -item[1].max_ulp):
            if zone == NEGLIGIBLE:
                continue
            applying = [exemption for i, exemption in enumerate(self.exemptions) if zone >> i & 1]
            for finding in self._findings(tally, applying):
                findings.setdefault((finding.kind, finding.cause), finding)
        return list(findings.values())

    def verdicts(self, operands: Sequence[Array], judged: Judgement) -> Array:
        """Pass, known or fail for each of some inputs that were judged exactly."""
        values = quantities(operands, judged.want)
        inside = [(exemption, exemption.region.contains(values)) for exemption in self.exemptions]
        shortfalls = [
            (
                judged.error > self.max_ulp,
                [within & (judged.error <= e.max_ulp) for e, within in inside],
            )
        ]
        for kind in judged.faults.keys() - self.faults:
            shortfalls.append(
                (judged.faults[kind], [within for e, within in inside if kind in e.faults])
            )
        short = np.any([mask for mask, _ in shortfalls], axis=0)
        unexcused = np.any(
            [mask & ~np.any(excuses, axis=0) for mask, excuses in shortfalls], axis=0
        )
        return np.where(unexcused, "fail", np.where(short, "known", "pass"))

    def _findings(self, tally: Tally, exemptions: Sequence[Exemption]) -> Iterator[Finding]:
        if tally.worst and tally.max_ulp > self.max_ulp:
            enough = [exemption for exemption in exemptions if exemption.max_ulp >= tally.max_ulp]
            if enough:
                cause = min(enough, key=lambda exemption: exemption.max_ulp).cause
                yield Finding(kind="ulp", witness=tally.worst, limit=self.max_ulp, cause=cause)
            else:
                limit = max([self.max_ulp, *(exemption.max_ulp for exemption in exemptions)])
                yield Finding(kind="ulp", witness=tally.worst, limit=limit)
        for kind, fault in tally.faults.items():
            if kind not in self.faults:
                causes = (exemption.cause for exemption in exemptions if kind in exemption.faults)
                yield Finding(kind=kind, witness=fault.witness, cause=next(causes, None))


def plain_budget(max_ulp: float, allow: Iterable[str] | str, atol: float) -> Budget:
    """A budget from a caller's arguments."""
    if not isinstance(atol, Real) or not 0 <= atol < math.inf:
        raise UsageError(f"atol must be a finite number from 0 up, got {atol!r}")
    return Budget(
        atol=float(atol),
        max_ulp=checked_bound(max_ulp),
        faults=fault_kinds([allow] if isinstance(allow, str) else allow),
    )


def checked_bound(max_ulp: float) -> float:
    if isinstance(max_ulp, bool) or not isinstance(max_ulp, Real) or not float(max_ulp) >= 0:
        raise UsageError(f"a bound must be a number of ULPs from 0 up, got {max_ulp!r}")
    return float(max_ulp)


def fault_kinds(names: Iterable[str]) -> frozenset[str]:
    kinds = frozenset(name.strip().lower() for name in names)
    for kind in kinds.difference(get_args(FaultKind)):
        raise unknown("fault kind", kind, get_args(FaultKind))
    return kinds


def reproducer(
    arguments: Sequence[str], witness: Witness, budget: Budget, limit: float | None
) -> str:
    """The command that measures at the witness alone, and exits 1 if it is still wrong."""
    words = ["xla-ops", "measure", *arguments, "--at", *map(notation.hexadecimal, witness.inputs)]
    if witness.context != "jit":
        words += ["--context", str(witness.context)]
    words += ["--max-ulp", repr(limit or budget.max_ulp).removesuffix(".0")]
    return shlex.join(words if "flushed" in budget.faults else [*words, "--allow", "none"])
