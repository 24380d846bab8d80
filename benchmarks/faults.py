"""Rewrites the table of known faults in accuracy.md, from reports of `xla-ops check`."""

import argparse
import re
import tomllib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from xla_ops.numbers import formats, notation
from xla_ops.records import storage
from xla_ops.records.measurements import Finding
from xla_ops.records.reports import Report
from xla_ops.records.results import Result

HEADING = "## Known faults, the worst first"
SECTION = re.compile(rf"{HEADING}\n.*?(?=^## )", re.DOTALL | re.MULTILINE)
MISCOMPILES = Path(__file__).parents[1] / "configs" / "cpu" / "structural.toml"
TIERS = (
    "Wrong at ordinary operands",
    "Wrong only at extreme operands: below 2^-60 or above 2^60 in size, infinite or NaN",
    "Over the bound, with over half of the digits right, or a zero of the wrong sign",
)
_SHOWN = ("float32", "complex64", "int32", "bfloat16")
_GROSS = {"nan": "NaN", "inf": "infinity", "wrong": "wrong"}


def tier(finding: Finding) -> int:
    witness = finding.witness
    if finding.kind not in _GROSS:
        inexact = formats.is_inexact(witness.got.dtype)
        half = 2 ** (formats.format_of(witness.got.dtype).precision / 2) if inexact else 0
        if (witness.ulp or 0) <= half:
            return 2
    sizes = np.abs(
        np.concatenate([formats.split(np.array([x])).ravel() * 1.0 for x in witness.inputs])
    )
    return 0 if ((sizes == 0) | ((sizes >= 2.0**-60) & (sizes <= 2.0**60))).all() else 1


def severity(finding: Finding) -> tuple[int, float]:
    return tier(finding), -np.inf if finding.kind in _GROSS else -(finding.witness.ulp or 0)


def row(result: Result, finding: Finding, versions: Sequence[str], others: int) -> str:
    witness, cause = finding.witness, re.split(r"(?<=\.) ", finding.cause or "")[0]
    error = _GROSS.get(finding.kind) or (f"{witness.ulp:.3g}" if witness.ulp else finding.kind)
    cells = [
        f"`{result.op}`",
        result.dtype,
        error,
        ", ".join(map(notation.decimal, witness.inputs)),
        *map(notation.decimal, (witness.got, witness.want)),
        ", ".join(versions),
        cause.replace("|", r"\|").replace("*", r"\*") + f" (+{others})" * bool(others),
    ]
    return f"| {' | '.join(cells)} |"


def miscompiles() -> list[str]:
    """The lines of a table of the CPU's faults in structural ops, from their config."""
    lines = [
        "\n### Miscompiles of structural ops\n",
        "From `configs/cpu/structural.toml`, which also lists the [forms](configs.md#structural-ops) that crash.\n",
        "| Op | Context | At | jax | Cause |",
        "|---|---|---|---|---|",
    ]
    for entry in tomllib.loads(MISCOMPILES.read_text("utf-8"))["deviation"]:
        cells = [
            ", ".join(f"`{op}`" for op in entry["ops"]),
            ", ".join(entry["contexts"]),
            f"`{entry['witness'][0]}`",
            f"`{entry['jax']}`" if "jax" in entry else "all",
            " ".join(entry["cause"].split()),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def section(reports: Sequence[Report]) -> str:
    found: dict[str, list[tuple[Result, Finding, str]]] = defaultdict(list)
    for report in reports:
        for result in report.measurements:
            if result.context == "jit" and result.unit == "ulp" and result.dtype in _SHOWN:
                known = (finding for finding in result.findings if finding.cause)
                found[result.op] += ((result, each, report.environment.jax) for each in known)
    rows = []
    for entries in filter(None, found.values()):
        result, worst, _ = min(
            entries,
            key=lambda entry: (tier(entry[1]), entry[0].dtype == "bfloat16", severity(entry[1])),
        )
        versions = dict.fromkeys(jax for _, each, jax in entries if each.cause == worst.cause)
        others = len({each.cause for _, each, _ in entries}) - 1
        rows.append((severity(worst), row(result, worst, [*versions], others)))
    runs = " and ".join(report.environment.jax for report in reports)
    platform = reports[0].environment.platform.upper()
    lines = [
        HEADING,
        f"\nThe worst known fault of each function in {', '.join(_SHOWN[:-1])} or {_SHOWN[-1]}, as",
        f"`xla-ops check` saw it on a {platform} with jax {runs}. Errors are in ULPs, and lower",
        "bounds. (+2) says that it has two more causes. `xla-ops check --op NAME --strict` shows them all.",
    ]
    for number, title in enumerate(TIERS):
        lines += [
            f"\n### {title}\n",
            "| Function | Dtype | Error | At | Gives | Right | jax | Cause |",
            "|---|---|--:|---|---|---|---|---|",
            *(text for key, text in sorted(rows) if key[0] == number),
        ]
    return "\n".join([*lines, *miscompiles()]) + "\n\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("reports", type=Path, nargs="+", help="one for each version of jax")
    args = parser.parse_args()
    new = section([*map(storage.read_report, args.reports)])
    args.page.write_text(SECTION.sub(lambda _: new, args.page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
