"""Describes a case's failures as narrowly as a deviation can: where they lie, and what they are."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import reduce
from typing import Any

import numpy as np

from xla_ops.conformance import unsupported
from xla_ops.conformance.budget import Budget
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.metrics.judge import Results
from xla_ops.engine.metrics.metric import Section
from xla_ops.engine.metrics.regions import EVERYWHERE, OPERANDS, part_names, quantities
from xla_ops.numbers import formats, notation
from xla_ops.numbers.formats import Array, DType
from xla_ops.records.measurements import Report

_MAX_BOXES = 6
FEW = 4
# The kinds of fault that do not say what the result is.
_OPEN_KINDS = ("nan", "inf", "wrong")


@dataclass(frozen=True)
class _Group:
    """Failures of one kind."""

    lows: Array
    highs: Array
    """Of each part of each operand. NaN where that is NaN."""
    values: frozenset[str]
    """Results that came out, up to one more than `FEW`."""
    errors: Array
    """The largest in ULPs, the largest absolute one and the largest relative one."""
    witness: tuple[Any, ...]

    def __or__(self, other: "_Group") -> "_Group":
        return _Group(
            np.minimum(self.lows, other.lows),
            np.maximum(self.highs, other.highs),
            frozenset(sorted(self.values | other.values)[: FEW + 1]),
            np.maximum(self.errors, other.errors),
            (self if self.errors[0] >= other.errors[0] else other).witness,
        )


def describe(experiment: Experiment, budget: Budget) -> tuple[str, ...]:
    """Runs an experiment again, and gives TOML keys for each cluster of failures."""
    # By kind and by which parts are NaN, and then by the sign and binade of the first part.
    groups: dict[tuple[str, int], dict[int, _Group]] = defaultdict(dict)

    @np.errstate(all="ignore")
    def record(results: Results, _: Array) -> Array:
        shortfalls = budget.shortfalls(results)
        for kind, mask in shortfalls.items():
            for (nans, cell), group in _grouped(results.at(np.flatnonzero(mask))):
                cells = groups[kind, nans]
                cells[cell] = cells[cell] | group if cell in cells else group
        # Tallied apart, so that a sweep goes on to hand over every failure.
        return np.any([*shortfalls.values()], axis=0)

    experiment.run(budget.focus(Section(EVERYWHERE, record)))
    operands = zip(OPERANDS, experiment.target.dtypes, strict=False)
    names = [part for operand in operands for part in part_names(*operand)]
    return tuple(
        _keys(kind, group, names, experiment.target.result_dtype)
        for (kind, _), cells in groups.items()
        for group in _clusters(cells)
    )


def config(report: Report, extends: str) -> str:
    """With an entry for each failure and refusal of a run, for a person to complete."""
    env = report.environment
    lines = [
        "# A draft. Each entry says what was seen. A deviation will not load without its cause.",
        f"extends = {json.dumps(extends, ensure_ascii=False)}",
    ]
    where = (
        f"device_kinds = [{json.dumps(env.device_kind)}]"
        if env.backend == "xla"
        else f"backends = [{json.dumps(env.backend, ensure_ascii=False)}]"
    )
    for selectors, reason in unsupported.draft(report.results):
        lines += [
            "\n[[unsupported]]",
            *(f"{key} = {json.dumps(names)}" for key, names in selectors.items()),
            where,
            f"reason = {json.dumps(notation.printable(reason), ensure_ascii=False)}",
        ]
    for result in report.results:
        if result.verdict == "fail" and not (result.drafts or unsupported.is_refused(result)):
            lines.append(
                f"\n# {result.id} fails. It can have no deviations; set bounds.{result.op} instead."
            )
        for keys in result.drafts:
            lines += [
                "\n[[deviation]]",
                f'ops = ["{result.op}"]',
                f'dtypes = ["{result.dtype}"]',
                f'contexts = ["{result.context}"]',
                where,
                f'jax = "=={env.jax}"',
                keys,
                'cause = ""',
            ]
    return "\n".join(lines) + "\n"


def _grouped(failures: Results) -> Iterator[tuple[tuple[int, int], _Group]]:
    judged, got = failures.judged, failures.outcome.got
    if not got.size:
        return
    values = quantities(failures.operands, judged.want)
    size = np.abs(values.pop("want").astype(np.float64)).max(axis=0)
    parts = np.concatenate([*values.values()]).astype(np.float64)
    gap = judged.gap(got).max(axis=0) if judged.exact_values else np.zeros(got.size)
    errors = np.stack([judged.ceiling, gap, gap / size])
    nans = (1 << np.arange(len(parts))) @ np.isnan(parts)
    cells = np.where(np.isnan(parts[0]), 0, np.abs(parts[0]).view(np.int64) >> 52)
    keys = np.where(parts[0] < 0, -cells, cells) * 64 + nans
    for key in np.unique(keys).tolist():
        members = np.flatnonzero(keys == key)
        some = np.unique(got[members].view(f"V{got.itemsize}"))[: 4 * FEW].view(got.dtype)
        worst = members[errors[0, members].argmax()]
        yield (
            (key % 64, key // 64),
            _Group(
                parts[:, members].min(axis=1),
                parts[:, members].max(axis=1),
                frozenset(map(notation.decimal, some)),
                errors[:, members].max(axis=1),
                tuple(operand[worst] for operand in failures.operands),
            ),
        )


def _clusters(cells: dict[int, _Group]) -> Iterator[_Group]:
    """Joins the cells, except across the widest gaps."""
    order = np.array(sorted(cells))
    gaps = np.diff(order)
    widest = np.argsort(-gaps, kind="stable")[: _MAX_BOXES - 1]
    for some in np.split(order, np.sort(widest[gaps[widest] > 2]) + 1):
        yield reduce(_Group.__or__, (cells[cell] for cell in some.tolist()))


def _keys(kind: str, group: _Group, names: list[str], dtype: DType) -> str:
    conditions = [
        f'"{name}" = ' + ('"nan"' if low != low else f"[{outward(low, -1)}, {outward(high, 1)}]")
        for name, low, high in zip(names, group.lows, group.highs, strict=True)
    ]
    lines = [f"region = {{ {', '.join(conditions)} }}"]
    ulps, absolute, relative = group.errors
    gross = kind == "ulp" and ulps > 2.0 ** (formats.format_of(dtype).precision / 2)
    if len(group.values) <= FEW and (gross or kind in _OPEN_KINDS):
        lines.append(f"values = {json.dumps(sorted(group.values))}")
    elif kind != "ulp":
        lines.append(
            f'faults = ["{kind}"]'
            + "  # Any such result passes. Give a model instead." * (kind in _OPEN_KINDS)
        )
    elif not gross or not np.isfinite(absolute):
        lines.append(f"max_ulp = {outward(ulps, 1)}")
    else:
        lines.append(f"max_abs = {outward(absolute, 1)}")
        if np.isfinite(relative):
            lines.append(f"max_rel = {outward(relative * 1.01, 1)}")
    lines.append(f"witness = {json.dumps([*map(notation.hexadecimal, group.witness)])}")
    return "\n".join(lines)


def outward(value: float, side: int) -> str:
    """A number of three digits, on the given side of `value`."""
    if not math.isfinite(value):
        return str(value)
    context = Context(3, ROUND_CEILING if side > 0 else ROUND_FLOOR)
    return repr(float(context.create_decimal_from_float(value)))
