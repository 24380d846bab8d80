"""What a known fault is, so that another one in the same region still fails."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from xla_ops.conformance.models import Model
from xla_ops.engine.metrics.judge import Judgement
from xla_ops.engine.metrics.regions import quantities
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType, FloatFormat

LIMITS = ("max_ulp", "max_abs", "max_rel")


@dataclass(frozen=True, kw_only=True)
class Symptom:
    """A result shows it if it is one of `values`, or within all `limits` of one of `models`.

    Without models, the limits are on the distance from the exact value.
    """

    limits: Mapping[str, float | Model] = field(default_factory=dict)
    values: tuple[np.generic, ...] = ()
    models: tuple[Model, ...] = ()
    steps_in: DType | None = None
    """The dtype that the models compute in, where the result's is narrower."""
    flushing: frozenset[DType] = frozenset()

    @np.errstate(all="ignore")
    def is_listed(self, operands: Sequence[Array], got: Array, judged: Judgement) -> Array:
        """Which results are among the values, or match a model, whatever their kind of fault."""
        parts = formats.split(got)
        listed = np.zeros(got.size, bool)
        for value in self.values:
            listed |= formats.identical(parts, formats.split(np.array([value]))).all(axis=0)
        if not self.models:
            return listed
        values = quantities(operands, judged.want) | {"got": parts}
        if formats.is_integer(got.dtype):
            return listed | np.any(
                [m.wrapped(values, got.dtype) == got for m in self.models], axis=0
            )
        fmt = formats.format_of(got.dtype)
        steps = self._steps(fmt)
        matches = np.zeros(parts.shape, bool)
        for model in self.models:
            unrounded = model.rounded(values, steps, flush=steps.dtype in self.flushing)
            modelled = formats.widen(fmt.round(unrounded))
            matches |= formats.identical(parts, modelled)
            if self.limits and not matches.all():
                size = np.where(np.isfinite(modelled), np.abs(modelled), 0).max(axis=0)
                gap = np.abs(parts - unrounded) - (steps != fmt) * fmt.ulp(size) / 2
                matches |= np.isfinite(gap) & (gap <= self._reach(values, size, fmt))
        return listed | matches.all(axis=0)

    @np.errstate(all="ignore")
    def is_near(self, operands: Sequence[Array], got: Array, judged: Judgement) -> Array:
        """Which results are within the limits of the exact value."""
        if self.models or not self.limits:
            return np.zeros(got.size, bool)
        values = quantities(operands, judged.want) | {"got": formats.split(got)}
        fmt = formats.format_of(got.dtype)
        size = np.where(np.isfinite(judged.want), np.abs(judged.want), 0).max(axis=0)
        gap = judged.gap(got).max(axis=0)
        return np.isfinite(gap) & (gap <= self._reach(values, size, fmt))

    def _reach(self, values: Mapping[str, Array], size: Array, fmt: FloatFormat) -> Array:
        """The largest absolute difference from values of `size` that meets every limit."""
        units = {"max_ulp": fmt.ulp(size), "max_abs": np.ones_like(size), "max_rel": size}
        reaches = [
            units[name]
            * (limit.estimate(values, self._steps(fmt)) if isinstance(limit, Model) else limit)
            for name, limit in self.limits.items()
        ]
        return np.min(reaches, axis=0)

    def _steps(self, fmt: FloatFormat) -> FloatFormat:
        return max(
            fmt,
            formats.FORMATS[fmt.dtype if self.steps_in is None else self.steps_in],
            key=lambda f: f.precision,
        )
