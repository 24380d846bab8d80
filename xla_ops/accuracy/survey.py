"""Runs a plan by the quickest path that is sound for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich import progress
from rich.console import Console
from rich.markup import escape

from xla_ops.accuracy.inputs import CHUNK, Everything, Plan
from xla_ops.accuracy.ledger import Ledger
from xla_ops.accuracy.subject import Subject
from xla_ops.accuracy.sweep import sweep
from xla_ops.errors import UsageError
from xla_ops.formats import FLOAT32
from xla_ops.oracle.meaning import Meaning
from xla_ops.records import Measurement

_WORTH_A_BAR = 1 << 22


@dataclass(frozen=True, kw_only=True)
class Survey:
    """A function, its right answer and the inputs to try."""

    subject: Subject
    meaning: Meaning
    plan: Plan

    def run(self, ledger: Ledger | None = None, *, host_only: bool = False) -> Measurement:
        """Fills `ledger` and sums it up. `host_only` takes the plain path that tests trust."""
        ledger = ledger or Ledger(self.meaning)
        with self.subject.scope(), _progress(self.subject.name, self.plan.count) as advance:
            if isinstance(self.plan, Everything) and self._can_sweep() and not host_only:
                sweep(self.subject, self.plan.spaces[0], ledger, advance)
            else:
                for operands in self.plan.chunks():
                    ledger.add(operands, self.subject.run(operands, self.plan.length))
                    advance(operands[0].size)
        assert ledger.count + ledger.undecided == self.plan.count
        if not ledger.count:
            raise UsageError(
                f"nothing was judged: the right result is undecided at all {ledger.undecided:,} inputs"
            )
        total = ledger.total()
        return Measurement(
            op=self.subject.name,
            dtype=",".join(dict.fromkeys(dtype.name for dtype in self.subject.dtypes)),
            count=ledger.count,
            exhaustive=self.plan.exhaustive,
            undecided=ledger.undecided,
            max_ulp=max(total.max_ulp, 0.0),
            worst=total.worst,
            faults=total.faults,
        )

    def _can_sweep(self) -> bool:
        smooth = self.meaning.smooth and self.subject.result_dtype == FLOAT32
        return (
            list(self.subject.dtypes) == [FLOAT32]
            and self.plan.count > CHUNK
            and bool(smooth or self.meaning.native)
        )


@contextmanager
def _progress(name: str, count: int) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True)
    if count < _WORTH_A_BAR or not console.is_terminal:
        yield lambda _: None
        return
    with progress.Progress(console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(f"{escape(name)}: {count:,} inputs", total=count)
        yield lambda done: bar.advance(task, done)
