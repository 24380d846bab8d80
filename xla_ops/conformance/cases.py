"""The cases of a check, and the verdict on each."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from xla_ops import catalog, formats
from xla_ops.accuracy.api import prepare
from xla_ops.accuracy.subject import lack
from xla_ops.catalog.record import Op
from xla_ops.conformance.budget import reproducer
from xla_ops.conformance.config import Config
from xla_ops.errors import UsageError, unknown
from xla_ops.formats import DType
from xla_ops.records import Measurement, Result, Verdict

DEPTHS = ("quick", "full")


@dataclass(frozen=True)
class Case:
    op: Op
    dtype: DType
    depth: str = "quick"

    @property
    def id(self) -> str:
        return f"{self.op.name}/{self.dtype}/jit"

    @property
    def inputs(self) -> str | int:
        if self.depth == "quick":
            return "auto"
        if self.op.arity == 1 and self.dtype == formats.FLOAT32:
            return "all"
        return 1 << 17 if formats.needs_x64(self.dtype) or self.dtype.kind == "c" else 1 << 20

    def run(self, config: Config, device: Any, seed: int = 0) -> Result:
        budget = config.budget(self.op, self.dtype)
        unmeasured = Measurement(op=self.op.name, dtype=self.dtype.name)
        if reason := lack(device, self.dtype) or lack(device, self.op.result(self.dtype)):
            return self._result(config, unmeasured, "skipped", reason=reason)
        try:
            survey = prepare(
                self.op.name, dtype=self.dtype, inputs=self.inputs, seed=seed, device=device
            )
            measurement, findings = budget.hold(survey)
        except Exception as error:
            return self._result(
                config, unmeasured, "error", reason=f"{type(error).__name__}: {error}"
            )
        if measurement.undecided:
            reason = f"the right result is undecided at {measurement.undecided:,} inputs"
            return self._result(config, measurement, "error", reason=reason)
        failed = any(finding.cause is None for finding in findings)
        return self._result(
            config,
            measurement,
            "fail" if failed else "known" if findings else "pass",
            findings=tuple(
                msgspec.structs.replace(f, command=reproducer(survey, f.witness, budget, f.limit))
                for f in findings
            ),
        )

    def _result(
        self, config: Config, measurement: Measurement, verdict: Verdict, **details: Any
    ) -> Result:
        bound = config.bound(self.op, self.dtype)
        return Result(
            id=self.id,
            verdict=verdict,
            bound=bound,
            **msgspec.structs.asdict(measurement),
            **details,
        )


def select(ops: Any, dtypes: Any, depth: str) -> list[Case]:
    """The cases for some ops and dtypes, or for all where that is None."""
    if depth not in DEPTHS:
        raise unknown("depth", depth, DEPTHS)
    chosen = (
        list(catalog.OPS.values())
        if ops is None
        else [op for spec in _several(ops) for op in catalog.members(spec)]
    )
    wanted = (
        formats.DTYPES if dtypes is None else [formats.dtype_named(d) for d in _several(dtypes)]
    )
    cases = {
        (op.name, dtype): Case(op, dtype, depth)
        for op in chosen
        for dtype in op.dtypes
        if dtype in wanted
    }
    if not cases:
        takes = "".join(
            f"; {op.name} takes {', '.join(map(str, op.dtypes))}"
            for op in chosen[:3]
            if ops is not None
        )
        raise UsageError(f"the selection matches no case{takes}")
    return list(cases.values())


def _several(spec: Any) -> Iterable[Any]:
    return spec if isinstance(spec, Iterable) and not isinstance(spec, str) else [spec]
