"""Shows what long work on arrays is doing, in a progress bar on a terminal.

How many samples a verdict needs is not known beforehand. So the bar appears only once the work has
taken a while, and says where it is.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich import progress
from rich.console import Console

from xla_ops.numbers.notation import one_line

_QUIET_SECONDS = 2.0
_BAR: ContextVar[progress.Progress | None] = ContextVar("bar", default=None)


@contextmanager
def working(name: str) -> Iterator[None]:
    """A scope with a bar. Inside another such scope, that one's bar goes on."""
    if _BAR.get() or not (console := Console(stderr=True)).is_terminal:
        yield
        return
    bar = progress.Progress(
        progress.TextColumn("{task.fields[name]}: {task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    bar.add_task("starting", total=None, name=one_line(name))
    timer, token = threading.Timer(_QUIET_SECONDS, bar.start), _BAR.set(bar)
    timer.start()
    try:
        yield
    finally:
        _BAR.reset(token)
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()


def say(text: str, done: float | None = None) -> None:
    """Sets the bar's text, if there is a bar. `done` is the share of this step that is over."""
    if bar := _BAR.get():
        (task,) = bar.tasks
        task.total = None if done is None else 1
        bar.update(task.id, description=one_line(text), completed=done or 0)
