"""Runs a plan by the quickest path that is sound for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import structs

from xla_ops.accuracy import progress, search
from xla_ops.accuracy.contexts import MAX_AT_SMALL_SIZES, Runner
from xla_ops.accuracy.digests import Digest
from xla_ops.accuracy.inputs import CHUNK, Everything, Given, Plan, within
from xla_ops.accuracy.ledger import Ledger
from xla_ops.accuracy.profiles import Profiler
from xla_ops.accuracy.spaces import Space
from xla_ops.accuracy.subject import Subject
from xla_ops.accuracy.sweeps.run import can_sweep, sweep
from xla_ops.errors import UsageError
from xla_ops.formats import Array
from xla_ops.oracle.meaning import Meaning
from xla_ops.records import Measurement


@dataclass(frozen=True, kw_only=True)
class Survey:
    """A function, its right answer and the inputs to try."""

    subject: Subject
    meaning: Meaning
    spaces: Sequence[Space]
    plan: Plan
    context: str
    search_seed: int | None
    """If set, the plan is followed by a search around the worst inputs."""
    digests: bool = False

    def run(self, ledger: Ledger | None = None, *, host_only: bool = False) -> Measurement:
        """Fills `ledger` and sums it up. `host_only` takes the plain path that tests trust."""
        ledger = ledger or Ledger(self.meaning)
        ledger.context, ledger.profiler = self.context, Profiler(self.spaces)
        again = Runner(self.subject, self.context, CHUNK)
        ledger.rerun = lambda operands: again.run(operands)[0].got
        on_device = self._can_sweep() and not host_only
        progress.announce_if_long(
            self.subject, self.meaning, self.spaces, self.plan.count, on_device=on_device
        )
        with self.subject.scope(), progress.bar(self.subject.name, self.plan.count) as advance:
            inputs, outputs = Digest(), Digest()
            if on_device:
                inputs.add(np.array([space.ranks for space in self.spaces]))
                sweep(self.subject, self.spaces, ledger, advance, outputs if self.digests else None)
            else:
                self._on_host(ledger, advance, inputs, outputs)
        summary = self._summary(ledger)
        return (
            structs.replace(summary, inputs_digest=str(inputs), outputs_digest=str(outputs))
            if self.digests
            else summary
        )

    def at(self, inputs: Sequence[Any], size: int | None = None) -> "Survey":
        """The survey of one input, in every place of arrays of `size`."""
        plan = Given([np.array([value]) for value in inputs], repeat_to=size or CHUNK)
        return replace(self, plan=plan, search_seed=None, digests=False)

    def _on_host(
        self, ledger: Ledger, advance: Callable[[int], None], inputs: Digest, outputs: Digest
    ) -> None:
        runner = Runner(self.subject, self.context, self.plan.length)

        def take(operands: Sequence[Array]) -> None:
            for operand in operands if self.digests else ():
                inputs.add(operand)
            for outcome in runner.run(operands):
                if self.digests:
                    outputs.add(outcome.got)
                ledger.add(outcome)

        for operands in self.plan.chunks():
            take(operands)
            advance(operands[0].size)
        if self.search_seed is not None:
            rng = np.random.default_rng([self.search_seed, 2])
            for _ in range(search.ROUNDS):
                if (
                    ledger.leaders
                    and (nearby := within(self.spaces, search.around(ledger.leaders, rng)))[0].size
                ):
                    take(nearby)

    def _can_sweep(self) -> bool:
        return (
            isinstance(self.plan, Everything)
            and self.plan.count > CHUNK
            and self.context == "jit"
            and can_sweep(self.subject, self.meaning, self.spaces)
        )

    def _summary(self, ledger: Ledger) -> Measurement:
        assert ledger.seen >= self.plan.count
        if ledger.undecided == ledger.seen:
            raise UsageError(
                f"nothing was judged: the right result is undecided at all {ledger.undecided:,} inputs"
            )
        total = ledger.total()
        return Measurement(
            op=self.subject.name,
            dtype=",".join(dict.fromkeys(dtype.name for dtype in self.subject.dtypes)),
            context=self.context,
            count=ledger.count,
            exhaustive=self.plan.exhaustive
            and (self.context != "sizes" or self.plan.count <= MAX_AT_SMALL_SIZES),
            undecided=ledger.undecided,
            no_derivative=ledger.no_derivative,
            max_ulp=max(total.max_ulp, 0.0),
            worst=total.worst,
            faults=total.faults,
            profile=ledger.profiler.profile(),
        )
