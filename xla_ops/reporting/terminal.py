"""A report as a table in the terminal, a row at a time."""

import textwrap

from rich.console import Console
from rich.text import Text

from xla_ops import notation
from xla_ops.notation import printable
from xla_ops.records import UNITS, Environment, Report, Result, coverage, label
from xla_ops.reporting import text

_ROW = "{:<32} {:<18} {:>10} {:>9} {:>5}  "
_STYLES = {
    "pass": "green",
    "known": "yellow",
    "fail": "bold red",
    "error": "bold red",
    "skipped": "dim",
}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        # rich would exit 1, which says that a check failed.
        raise BrokenPipeError


class Table:
    def __init__(self) -> None:
        self._console = _Console(soft_wrap=True, highlight=False)

    def _print(self, *pieces: str | tuple[str, str]) -> None:
        self._console.print(Text.assemble(*pieces))

    def header(self, env: Environment) -> None:
        device = (
            env.platform
            if env.device_kind == env.platform
            else f"{env.platform} ({env.device_kind})"
        )
        self._print(
            printable(f"jax {env.jax} on {device}, config {env.config}, depth {env.depth}\n")
        )
        self._print(
            (
                _ROW.format("op", "dtype", "coverage", "max error", "bound") + "verdict faults",
                "bold",
            )
        )

    def row(self, result: Result) -> None:
        cells = _ROW.format(
            label(result),
            result.dtype,
            coverage(result) if result.count else "-",
            text.figure(result, notation.ulps(result.max_ulp)) if result.worst else "-",
            text.figure(result, f"{result.bound:g}") if result.bound else "exact",
        )
        faults = textwrap.shorten(
            " ".join(result.faults), max(text.WIDTH - len(cells) - 8, 2), placeholder=" +"
        )
        gap = " " * (8 - len(result.verdict)) if faults else ""
        self._print(printable(cells), (result.verdict, _STYLES[result.verdict]), gap + faults)

    def whole(self, report: Report) -> None:
        self.header(report.environment)
        for result in report.results:
            self.row(result)
        self.footer(report)

    def footer(self, report: Report) -> None:
        for result in report.results:
            if details := text.details(result, strict=report.strict):
                title = printable(f"\n{result.verdict.upper()} {label(result)} {result.dtype}\n")
                self._print(
                    (title, _STYLES[result.verdict]), textwrap.indent(printable(details), "  ")
                )
        for result in report.results:
            if result.unspecified:
                seen = f"{label(result)} {result.dtype}: {result.unspecified}"
                self._print(
                    textwrap.fill(
                        printable(f"NOT JUDGED {seen}"), text.WIDTH, subsequent_indent="  "
                    )
                )
        for result in report.results:
            for stale in result.stale:
                note = textwrap.fill(
                    printable(stale), text.WIDTH, initial_indent="  ", subsequent_indent="  "
                )
                self._print(
                    (printable(f"\nSTALE {label(result)} {result.dtype}\n"), "yellow"), note
                )
        self._print("\nErrors are in ULPs, and lower bounds where coverage does not say 'all'.")
        for unit in dict.fromkeys(r.unit for r in report.results if r.unit != "ulp"):
            names = ", ".join(dict.fromkeys(r.op for r in report.results if r.unit == unit))
            self._print(
                textwrap.fill(printable(f"For {names}, x means {UNITS[unit]}."), text.WIDTH)
            )
        if not report.strict and any(result.verdict == "known" for result in report.results):
            self._print(
                "'known' is over the bound, for a cause that the config states; --strict lists them."
            )
        self._print((text.totals(report), "bold green" if report.ok else "bold red"))
