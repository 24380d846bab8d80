"""A report in the terminal: a summary that fits one screen, and the failures in full."""

import sys
import textwrap
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console
from rich.text import Text

from xla_ops.numbers.notation import one_line, printable
from xla_ops.records.measurements import UNITS, Report, Result, coverage, label
from xla_ops.reporting import text

_ROW = "{:<32} {:<18} {:>10} {:>9} {:>5}  "
_STYLES = {
    "pass": "green",
    "known": "yellow",
    "fail": "bold red",
    "error": "bold red",
    "skipped": "dim",
    "measured": "",
}
# A table of so many cases fits a screen.
_FEW = 16
_QUIET_SECONDS = 60


class _Console(Console):
    def on_broken_pipe(self) -> None:
        # rich would exit 1, which says that a check failed.
        raise BrokenPipeError


class View:
    def __init__(self, cases: int, *, verbose: bool) -> None:
        self._console = _Console(soft_wrap=True, highlight=False)
        self._cases, self._in_full = cases, verbose or cases <= _FEW
        self._test: str | None = None

    def _print(self, *pieces: str | tuple[str, str]) -> None:
        self._console.print(Text.assemble(*pieces))

    def whole(self, report: Report) -> None:
        self.header(report)
        for result in report.results if self._in_full else ():
            self._row(result)
        self.footer(report)

    def header(self, report: Report) -> None:
        self._print(printable(text.setting(report)))
        if self._in_full:
            titles = _ROW.format("op", "dtype", "coverage", "max error", "bound")
            self._print((f"\n{titles}verdict faults", "bold"))

    @contextmanager
    def progress(self) -> Iterator[Callable[[Result], None]]:
        """Rows, or a bar, or for a log a line now and then."""
        if self._in_full:
            yield self._row
            return
        console, verdicts, said = _Console(stderr=True), Counter[str](), time.monotonic()
        columns = *progress.Progress.get_default_columns()[:2], progress.MofNCompleteColumn()
        with progress.Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal
        ) as bar:
            task = bar.add_task("checking", total=self._cases)

            def advance(result: Result) -> None:
                nonlocal said
                verdicts[result.verdict] += 1
                failed = f"{verdicts['fail'] + verdicts['error']} failed"
                bar.update(task, advance=1, description=f"checking, {failed}")
                if not console.is_terminal and time.monotonic() > said + _QUIET_SECONDS:
                    said = time.monotonic()
                    print(f"{verdicts.total()} of {self._cases} cases, {failed}", file=sys.stderr)

            yield advance

    def _row(self, result: Result) -> None:
        if result.test != self._test:
            self._test = result.test
            self._print((one_line(result.test or "the catalogue"), "bold"))
        cells = _ROW.format(
            "  " * bool(result.test) + label(result),
            result.dtype,
            coverage(result) if result.count else "-",
            text.error(result) or "-",
            text.bound(result) or "-",
        )
        faults = textwrap.shorten(
            " ".join(result.faults), max(text.WIDTH - len(cells) - 9, 2), placeholder=" +"
        )
        gap = " " * max(8 - len(result.verdict), 1) if faults else ""
        self._print(one_line(cells), (result.verdict, _STYLES[result.verdict]), gap + faults)

    def footer(self, report: Report) -> None:
        for result in report.results:
            details = text.details(result, strict=report.strict)
            if details and (self._in_full or result.verdict != "skipped"):
                title = printable(f"\n{result.verdict.upper()} {text.name(result)}\n")
                self._print(
                    (title, _STYLES[result.verdict]), textwrap.indent(printable(details), "  ")
                )
        (self._notes if self._in_full else self._summary)(report)
        self._print((text.totals(report), "bold green" if report.ok else "bold red"))

    def _summary(self, report: Report) -> None:
        self._print()
        kinds: dict[str, Callable[[Result], object]] = {
            "failed": lambda r: r.verdict in ("fail", "error"),
            "known": lambda r: r.verdict == "known",
            "stale": lambda r: r.stale,
            "skipped": lambda r: r.verdict == "skipped",
            "not judged": lambda r: r.unspecified,
        }
        meanings = {
            "known": " over the bound or faulty, for a cause that the config states; see --strict",
            "skipped": " that the config lists as unsupported or this jax lacks, in these dtypes",
            "stale": " with a deviation whose witness no longer fails, or listed as unsupported in vain",
            "not judged": " in part, where JAX promises no result",
        }
        for kind, holds in kinds.items():
            if some := [*filter(holds, report.results)]:
                count = f"{len(some)} case{'s' * (len(some) > 1)}{meanings.get(kind, '')}"
                self._print((f"{kind:<11}", _STYLES.get(kind, "bold")), count)
                self._print(
                    _listed(r.test or (r.dtype if kind == "skipped" else r.op) for r in some)
                )
        self._print("\n--verbose lists each case.")

    def _notes(self, report: Report) -> None:
        for result in report.results:
            if result.unspecified:
                seen = one_line(f"NOT JUDGED {text.name(result)}: {result.unspecified}")
                self._print(textwrap.fill(seen, text.WIDTH, subsequent_indent="  "))
        for result in report.results:
            for stale in result.stale:
                note = textwrap.fill(
                    printable(stale), text.WIDTH, initial_indent="  ", subsequent_indent="  "
                )
                self._print((printable(f"\nSTALE {text.name(result)}\n"), "yellow"), note)
        self._print("\nErrors are in ULPs, and lower bounds where coverage does not say 'all'.")
        for unit in dict.fromkeys(r.unit for r in report.results if r.unit != "ulp"):
            some = (r for r in report.results if r.unit == unit)
            names = ", ".join(dict.fromkeys("comparisons" if r.summary else r.op for r in some))
            self._print(textwrap.fill(one_line(f"For {names}, x means {UNITS[unit]}."), text.WIDTH))
        if any(result.margin is not None for result in report.results):
            self._print("Under a tolerance, x is the share of it that is used.")
        if not report.strict and any(result.verdict == "known" for result in report.results):
            self._print(
                "'known' is over the bound or faulty, for a cause that the config states; --strict lists them."
            )


def _listed(names: Iterable[str]) -> str:
    """In at most three lines, the most frequent first."""
    ranked, indent = ", ".join(name for name, _ in Counter(names).most_common()), " " * 11
    return textwrap.fill(
        one_line(ranked),
        text.WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        max_lines=3,
        placeholder=" and more",
    )
