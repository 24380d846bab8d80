"""Drafts the config entries that `check --suggest-config` writes for the failures of a run.

A failing elementwise case calls `describe`, which runs it again and groups its failures by kind and
by the sign and binade of the first operand. Neighbouring groups are joined into a few boxes, and
each box is described as narrowly as a deviation can: by its few values, or else by limits on its
error. `array_drafts` does this for ops on arrays. `config` then puts all drafts into one file.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import reduce

import numpy as np

from xla_ops.conformance import unsupported
from xla_ops.conformance.budget import Budget
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.metrics.judge import Results
from xla_ops.engine.metrics.metric import Section
from xla_ops.engine.metrics.regions import EVERYWHERE, OPERANDS, part_names, quantities
from xla_ops.numbers import formats, notation
from xla_ops.numbers.formats import Array, DType
from xla_ops.records.reports import Report
from xla_ops.records.results import Result

# Both limits keep a draft short enough to read. With more values than this, it gives a limit.
MAX_LISTED_VALUES = 4
_MAX_BOXES = 6
# Groups that are at most this many binades apart always share a box.
_JOINED_BINADES = 2
# A group's key packs its binade above a mask with one bit for each NaN part of the operands.
_NAN_MASKS = 64
# These kinds of fault do not say what the result is.
_VAGUE_FAULTS = ("nan", "inf", "wrong")


@dataclass(frozen=True)
class _Group:
    """Some failures of one kind, and the box of operands that holds them."""

    lows: Array
    highs: Array
    """The ends of the box in each real or imaginary part of each operand. NaN for a NaN part."""
    values: frozenset[str]
    """Some of the results, up to one more than `MAX_LISTED_VALUES`."""
    errors: Array
    """The largest error in ULPs, the largest absolute error and the largest relative error."""
    witness: tuple[np.generic, ...]

    def __or__(self, other: "_Group") -> "_Group":
        return _Group(
            np.minimum(self.lows, other.lows),
            np.maximum(self.highs, other.highs),
            frozenset(sorted(self.values | other.values)[: MAX_LISTED_VALUES + 1]),
            np.maximum(self.errors, other.errors),
            (self if self.errors[0] >= other.errors[0] else other).witness,
        )


def describe(experiment: Experiment, budget: Budget) -> tuple[str, ...]:
    """Runs an experiment again, and gives TOML keys for each cluster of failures."""
    # The keys are the kind and which parts are NaN, and then the signed binade of the first part.
    groups: dict[tuple[str, int], dict[int, _Group]] = defaultdict(dict)

    @np.errstate(all="ignore")
    def record(results: Results, _: Array) -> Array:
        failures = budget.failures(results)
        for kind, mask in failures.items():
            for (nan_mask, binade), group in _grouped(results.at(np.flatnonzero(mask))):
                binades = groups[kind, nan_mask]
                binades[binade] = binades[binade] | group if binade in binades else group
        # Failures get a zone of their own, so that a sweep keeps passing every one of them here.
        return np.any([*failures.values()], axis=0)

    experiment.run(budget.focus(Section(EVERYWHERE, record)))
    operands = zip(OPERANDS, experiment.target.dtypes, strict=False)
    names = [part for operand in operands for part in part_names(*operand)]
    return tuple(
        _keys(kind, group, names, experiment.target.result_dtype)
        for (kind, _), binades in groups.items()
        for group in _clusters(binades)
    )


def config(report: Report, extends: str) -> str:
    """The text of a config with an entry for each failure and refusal, for a person to complete."""
    env = report.environment
    results = [result for result in report.measurements if isinstance(result, Result)]
    lines = [
        "# A draft. Each entry says what was seen. A deviation will not load without its cause.",
        f"extends = {json.dumps(extends, ensure_ascii=False)}",
    ]
    scope = (
        f"device_kinds = [{json.dumps(env.device_kind)}]"
        if env.backend == "xla"
        else f"backends = [{json.dumps(env.backend, ensure_ascii=False)}]"
    )
    for selectors, reason in unsupported.draft(results):
        lines += [
            "\n[[unsupported]]",
            *(f"{key} = {json.dumps(names)}" for key, names in selectors.items()),
            scope,
            f"reason = {json.dumps(notation.printable(reason), ensure_ascii=False)}",
        ]
    for result in results:
        if unsupported.is_refused(result):
            continue
        if result.verdict == "fail" and not result.drafts:
            lines.append(
                f"\n# {result.id} fails. It can have no deviations; set bounds.{result.op} instead."
            )
        for keys in result.drafts:
            lines += [
                "\n[[deviation]]",
                f'ops = ["{result.op}"]',
                f'dtypes = ["{result.dtype}"]',
                f'contexts = ["{result.context}"]',
                scope,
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
    nan_mask = (1 << np.arange(len(parts))) @ np.isnan(parts)
    binades = np.where(np.isnan(parts[0]), 0, np.abs(parts[0]).view(np.int64) >> 52)
    keys = np.where(parts[0] < 0, -binades, binades) * _NAN_MASKS + nan_mask
    for key in np.unique(keys).tolist():
        members = np.flatnonzero(keys == key)
        distinct = np.unique(got[members].view(f"V{got.itemsize}"))[: 4 * MAX_LISTED_VALUES]
        worst = members[errors[0, members].argmax()]
        yield (
            (key % _NAN_MASKS, key // _NAN_MASKS),
            _Group(
                parts[:, members].min(axis=1),
                parts[:, members].max(axis=1),
                frozenset(map(notation.decimal, distinct.view(got.dtype))),
                errors[:, members].max(axis=1),
                tuple(operand[worst] for operand in failures.operands),
            ),
        )


def _clusters(binades: dict[int, _Group]) -> Iterator[_Group]:
    """Joins the binades into at most `_MAX_BOXES` groups, which are split at the widest gaps."""
    order = np.array(sorted(binades))
    gaps = np.diff(order)
    widest = np.argsort(-gaps, kind="stable")[: _MAX_BOXES - 1]
    for neighbours in np.split(order, np.sort(widest[gaps[widest] > _JOINED_BINADES]) + 1):
        yield reduce(_Group.__or__, (binades[binade] for binade in neighbours.tolist()))


def _keys(kind: str, group: _Group, names: list[str], dtype: DType) -> str:
    conditions = [
        f'"{name}" = ' + ('"nan"' if np.isnan(low) else f"[{outward(low, -1)}, {outward(high, 1)}]")
        for name, low, high in zip(names, group.lows, group.highs, strict=True)
    ]
    lines = [f"region = {{ {', '.join(conditions)} }}"]
    ulps, absolute, relative = group.errors
    # An error that costs over half of the bits is gross, and a limit in ULPs says little about it.
    gross = kind == "ulp" and ulps > 2.0 ** (formats.format_of(dtype).precision / 2)
    if len(group.values) <= MAX_LISTED_VALUES and (gross or kind in _VAGUE_FAULTS):
        lines.append(f"values = {json.dumps(sorted(group.values))}")
    elif kind in _VAGUE_FAULTS:
        lines.append(f'faults = ["{kind}"]  # Any such result passes. Give a model instead.')
    elif kind != "ulp":
        lines.append(f'faults = ["{kind}"]')
    elif not gross or not np.isfinite(absolute):
        lines.append(f"max_ulp = {outward(ulps, 1)}")
    else:
        lines.append(f"max_abs = {outward(absolute, 1)}")
        if np.isfinite(relative):
            # The extra 1% is a margin, and is not derived.
            lines.append(f"max_rel = {outward(relative * 1.01, 1)}")
    lines.append(f"witness = {json.dumps([*map(notation.hexadecimal, group.witness)])}")
    return "\n".join(lines)


def outward(value: float, side: int) -> str:
    """Writes `value` with three digits, rounded up if `side` is positive and else down."""
    if not math.isfinite(value):
        return str(value)
    context = Context(3, ROUND_CEILING if side > 0 else ROUND_FLOOR)
    return repr(float(context.create_decimal_from_float(value)))
