"""Describes the wrong results of a known fault, so that a new fault in its region still fails.

`deviations` builds a `Symptom` from an entry of a config for an elementwise op, and `Budget` asks
it which results it explains. A *model* is a small formula that reproduces a faulty lowering; see
`models`. `lowerings` does the same job for ops on arrays.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from xla_ops.conformance.models import Model
from xla_ops.engine.metrics.judge import Results
from xla_ops.engine.metrics.regions import quantities
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType, FloatFormat

LIMITS = ("max_ulp", "max_abs", "max_rel")


@dataclass(frozen=True, kw_only=True)
class Symptom:
    """A result has the symptom if it is one of `values`, or within all `limits` of one of `models`.

    Without models, the limits are on the distance from the exact value.
    """

    limits: Mapping[str, float | Model] = field(default_factory=dict)
    values: tuple[np.generic, ...] = ()
    models: tuple[Model, ...] = ()
    model_dtype: DType | None = None
    """The dtype that the models compute in, where the result's is narrower."""
    flushing: frozenset[DType] = frozenset()
    """The dtypes in which the device flushes subnormals, so that a model must flush them too."""

    @np.errstate(all="ignore")
    def is_predicted(self, results: Results) -> Array:
        """Which results are among the values, or match a model, whatever their kind of fault."""
        got = results.outcome.got
        parts = formats.split(got)
        predicted = np.zeros(got.size, bool)
        for value in self.values:
            predicted |= formats.identical(parts, formats.split(np.array([value]))).all(axis=0)
        if not self.models:
            return predicted
        values = quantities(results.operands, results.judged.want) | {"got": parts}
        if formats.is_integer(got.dtype):
            return predicted | np.any(
                [m.wrapped(values, got.dtype) == got for m in self.models], axis=0
            )
        fmt = formats.format_of(got.dtype)
        model_fmt = self._model_format(fmt)
        matches = np.zeros(parts.shape, bool)
        for model in self.models:
            unrounded = model.rounded(values, model_fmt, flush=model_fmt.dtype in self.flushing)
            modelled = formats.widen(fmt.round(unrounded))
            matches |= formats.identical(parts, modelled)
            if self.limits and not matches.all():
                size = np.where(np.isfinite(modelled), np.abs(modelled), 0).max(axis=0)
                gap = np.abs(parts - unrounded)
                if model_fmt != fmt:
                    # Rounding the model's wider value to the result's format adds half a ULP.
                    gap = gap - fmt.ulp(size) / 2
                matches |= np.isfinite(gap) & (gap <= self._tolerance(values, size, fmt))
        return predicted | matches.all(axis=0)

    @np.errstate(all="ignore")
    def is_within_limits(self, results: Results) -> Array:
        """Which results are within the limits of the exact value. None is, if there are models."""
        got, judged = results.outcome.got, results.judged
        if self.models or not self.limits:
            return np.zeros(got.size, bool)
        values = quantities(results.operands, judged.want) | {"got": formats.split(got)}
        fmt = formats.format_of(got.dtype)
        size = np.where(np.isfinite(judged.want), np.abs(judged.want), 0).max(axis=0)
        gap = judged.gap(got).max(axis=0)
        return np.isfinite(gap) & (gap <= self._tolerance(values, size, fmt))

    def _tolerance(self, values: Mapping[str, Array], size: Array, fmt: FloatFormat) -> Array:
        """The largest absolute difference from values of `size` that meets every limit."""
        units = {"max_ulp": fmt.ulp(size), "max_abs": np.ones_like(size), "max_rel": size}
        tolerances = [
            units[name]
            * (
                limit.estimate(values, self._model_format(fmt))
                if isinstance(limit, Model)
                else limit
            )
            for name, limit in self.limits.items()
        ]
        return np.min(tolerances, axis=0)

    def _model_format(self, fmt: FloatFormat) -> FloatFormat:
        if self.model_dtype is None:
            return fmt
        return max(fmt, formats.FORMATS[self.model_dtype], key=lambda f: f.precision)
