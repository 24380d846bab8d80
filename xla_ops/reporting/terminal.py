"""Shows a report in the terminal, for `check`, `show` and `merge`.

A short report, or any report with `--verbose`, gets a row for each case. A long one gets a progress
bar while it runs, and a summary that fits one screen. Failures are always shown in full.
"""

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
from xla_ops.records.measurements import UNITS
from xla_ops.records.reports import Report
from xla_ops.records.results import AnyResult, ComparisonResult, Result, user_test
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
_MAX_ROWS = 16
_LOG_INTERVAL_SECONDS = 60


class _Console(Console):
    def on_broken_pipe(self) -> None:
        # rich would exit 1, which says that a check failed.
        raise BrokenPipeError


class View:
    def __init__(self, cases: int, *, verbose: bool) -> None:
        self._console = _Console(soft_wrap=True, highlight=False)
        self._cases, self._has_rows = cases, verbose or cases <= _MAX_ROWS
        self._verbose = verbose
        self._test: str | None = None

    def _print(self, *pieces: str | tuple[str, str]) -> None:
        self._console.print(Text.assemble(*pieces))

    def show(self, report: Report) -> None:
        self.header(report)
        for result in report.results if self._has_rows else ():
            self._row(result)
        self.footer(report)

    def header(self, report: Report) -> None:
        self._print(printable(text.setting(report)))
        if self._has_rows:
            titles = _ROW.format("op", "dtype", "coverage", "max error", "bound")
            self._print((f"\n{titles}verdict faults", "bold"))

    @contextmanager
    def progress(self) -> Iterator[Callable[[Result], None]]:
        """Gives a callback for each finished case. It prints a row, moves a bar, or logs a line."""
        if self._has_rows:
            yield self._row
            return
        console, verdicts, last_logged = _Console(stderr=True), Counter[str](), time.monotonic()
        columns = *progress.Progress.get_default_columns()[:2], progress.MofNCompleteColumn()
        with progress.Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal
        ) as bar:
            task = bar.add_task("checking", total=self._cases)

            def advance(result: Result) -> None:
                nonlocal last_logged
                verdicts[result.verdict] += 1
                failed = f"{verdicts['fail'] + verdicts['error']} failed"
                bar.update(task, advance=1, description=f"checking, {failed}")
                if (
                    not console.is_terminal
                    and time.monotonic() > last_logged + _LOG_INTERVAL_SECONDS
                ):
                    last_logged = time.monotonic()
                    print(f"{verdicts.total()} of {self._cases} cases, {failed}", file=sys.stderr)

            yield advance

    def _row(self, result: AnyResult) -> None:
        if user_test(result) != self._test:
            self._test = user_test(result)
            self._print((one_line(self._test or "the catalogue"), "bold"))
        cells = _ROW.format(
            f"  {text.label(result)}" if self._test else text.label(result),
            result.dtype,
            text.coverage(result) or "-",
            text.error(result) or "-",
            text.bound(result) or "-",
        )
        kinds = " ".join(text.faults(result))
        faults = textwrap.shorten(kinds, max(text.WIDTH - len(cells) - 9, 2), placeholder=" +")
        gap = " " * max(8 - len(result.verdict), 1) if faults else ""
        self._print(one_line(cells), (result.verdict, _STYLES[result.verdict]), gap + faults)

    def footer(self, report: Report) -> None:
        for result in report.results:
            details = text.details(result, strict=report.strict)
            if details and (self._has_rows or result.verdict != "skipped"):
                title = printable(f"\n{result.verdict.upper()} {text.name(result)}\n")
                self._print(
                    (title, _STYLES[result.verdict]), textwrap.indent(printable(details), "  ")
                )
        if self._has_rows:
            self._notes(report)
            if self._verbose:
                self._coverage(report)
        else:
            self._summary(report)
        self._print((text.totals(report), "bold green" if report.ok else "bold red"))

    def _summary(self, report: Report) -> None:
        self._print()
        groups: dict[str, list[AnyResult]] = {
            "failed": [r for r in report.results if r.verdict in ("fail", "error")],
            "known": [r for r in report.results if r.verdict == "known"],
            "stale": [r for r in report.measurements if r.stale],
            "skipped": [r for r in report.results if r.verdict == "skipped"],
            "not judged": [r for r in report.measurements if r.unspecified],
        }
        meanings = {
            "known": " over the bound or faulty, for a cause that the config states; see --strict",
            "skipped": " that the config lists as unsupported or this jax lacks, in these dtypes",
            "stale": " with a deviation whose witness no longer fails, or listed as unsupported in vain",
            "not judged": " in part, where JAX promises no result",
        }
        for kind, group in groups.items():
            if group:
                count = text.cases(len(group)) + meanings.get(kind, "")
                self._print((f"{kind:<11}", _STYLES.get(kind, "bold")), count)
                self._print(
                    _name_list(
                        user_test(r) or (r.dtype if kind == "skipped" else r.op) for r in group
                    )
                )
        self._coverage(report)
        self._print("\n--verbose lists each case.")

    def _coverage(self, report: Report) -> None:
        if not (groups := text.ops_by_status(report)):
            return
        self._print((f"{'StableHLO':<11}", "bold"), text.coverage_totals(report))
        for status, ops in groups.items():
            if self._verbose:
                self._print((f"  {status}", "bold"))
                self._print(_name_list(ops.keys(), None))
            elif status in ("failed", "unsupported"):
                self._print(_name_list(ops.keys(), 1, f"{status}: "))

    def _notes(self, report: Report) -> None:
        for result in report.measurements:
            if result.unspecified:
                note = one_line(f"NOT JUDGED {text.name(result)}: {result.unspecified}")
                self._print(textwrap.fill(note, text.WIDTH, subsequent_indent="  "))
        for result in report.measurements:
            for stale in result.stale:
                note = textwrap.fill(
                    printable(stale), text.WIDTH, initial_indent="  ", subsequent_indent="  "
                )
                self._print((printable(f"\nSTALE {text.name(result)}\n"), "yellow"), note)
        self._print("\nErrors are in ULPs, and lower bounds where coverage does not say 'all'.")
        units = dict.fromkeys(
            ("noise", "comparisons") if isinstance(r, ComparisonResult) else (r.unit, r.op)
            for r in report.results
        )
        for unit in dict.fromkeys(unit for unit, _ in units if unit != "ulp"):
            names = ", ".join(name for its_unit, name in units if its_unit == unit)
            self._print(textwrap.fill(one_line(f"For {names}, x means {UNITS[unit]}."), text.WIDTH))
        if any(result.margin is not None for result in report.measurements):
            self._print("Under a tolerance, x is the share of it that is used.")
        if not report.strict and any(result.verdict == "known" for result in report.results):
            self._print(
                "'known' is over the bound or faulty, for a cause that the config states; --strict lists them."
            )


def _name_list(names: Iterable[str], max_lines: int | None = 3, title: str = "") -> str:
    """Lists names in a few lines, the most frequent first."""
    ranked, indent = ", ".join(name for name, _ in Counter(names).most_common()), " " * 11
    return textwrap.fill(
        one_line(title + ranked),
        text.WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        max_lines=max_lines,
        placeholder=" and more",
    )
