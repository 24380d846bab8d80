"""Drafts known deviations from the failures of a run, for a person to complete."""

import json
import math
from collections.abc import Iterator
from typing import get_args

import numpy as np

from xla_ops import formats, notation
from xla_ops.formats import Array
from xla_ops.records import FaultKind, Finding, Report, Result

_MAX_INTERVALS = 6


def draft(report: Report, extends: str) -> str:
    env = report.environment
    lines = [
        "# A draft. Narrow each region to the facts and give each cause: it will not load without.",
        f"extends = {_string(extends)}",
    ]
    for result in report.results:
        for finding in result.findings:
            if finding.cause:
                continue
            if result.unit != "ulp":
                lines.append(
                    f"\n# {result.id} fails. A matmul has no deviations; set bounds.matmul instead."
                )
                continue
            lines += ["", "[[deviation]]", f'ops = ["{result.op}"]', f'dtypes = ["{result.dtype}"]']
            lines += [
                f'contexts = ["{result.context}"]',
                f"device_kinds = [{_string(env.device_kind)}]",
                f'jax = "=={env.jax}"',
            ]
            if boxes := list(_boxes(result, finding)):
                lines.append("region = [\n" + "".join(f"  {{ {box} }},\n" for box in boxes) + "]")
            error = finding.witness.ulp or 0
            lines.append(
                f"max_ulp = {_outward(error, 1)}"
                if finding.kind == "ulp"
                else f'faults = ["{finding.kind}"]'
            )
            lines += [
                f"witness = {json.dumps([*map(notation.hexadecimal, finding.witness.inputs)])}",
                'cause = ""',
            ]
    return "\n".join(lines) + "\n"


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _outward(value: float, side: int) -> str:
    """A number of three digits, on the given side of `value`."""
    return (
        f"{value + side * abs(value) * 0.006:.3g}"
        if abs(value) < 1e308
        else str(math.copysign(math.inf, value))
    )


def _boxes(result: Result, finding: Finding) -> Iterator[str]:
    """The cells of the result's profile that show the finding, as conditions of a region."""
    if result.profile is None:
        return
    errors, faults = result.profile.grids()
    if finding.kind in get_args(FaultKind):
        bad = faults >> get_args(FaultKind).index(finding.kind) & 1 == 1
    else:
        # A stored error has three digits.
        bad = errors > (finding.limit or 0) * 0.995
    axes = result.profile.axes
    parts = np.concatenate(
        [formats.split(np.array([value]))[:, 0] for value in finding.witness.inputs]
    )
    yield from (
        f'"{axis.name}" = "nan"' for axis, part in zip(axes, parts, strict=False) if np.isnan(part)
    )
    for cells in _clusters(np.argwhere(bad)):
        ends = [
            (axis, axis.edge(low), axis.edge(high + 1))
            for axis, low, high in zip(axes, cells.min(axis=0), cells.max(axis=0), strict=True)
        ]
        yield ", ".join(
            f'"{axis.name}" = [{_outward(low, -1)}, {_outward(high, 1)}]'
            for axis, low, high in ends
        )


def _clusters(cells: Array) -> list[Array]:
    """Splits cells at the widest gaps along the first axis."""
    gaps = {index + 1: gap for index, gap in enumerate(np.diff(cells[:, 0])) if gap > 1}
    return (
        np.split(cells, sorted(sorted(gaps, key=lambda index: -gaps[index])[: _MAX_INTERVALS - 1]))
        if len(cells)
        else []
    )
