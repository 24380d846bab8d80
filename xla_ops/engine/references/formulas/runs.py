"""A formula of one float32 as polynomials over runs of inputs, so that a sweep seldom evaluates it.

A run is an aligned stretch of bit patterns within a binade. One that gets no polynomial is cut into
shorter ones, and at last left to the formula.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from xla_ops.domains.symbolic import enclosure
from xla_ops.domains.symbolic.expressions import Expression
from xla_ops.engine.references.formulas.estimates import (
    Estimates,
    Estimator,
    in_arb,
)
from xla_ops.numbers import formats
from xla_ops.numbers.formats import FLOAT32, Array
from xla_ops.numbers.intervals import Interval

# The lengths of runs, as powers of two.
_LEVELS = (20, 19, 16, 14, 12)
_DEGREE = 8
# Chebyshev's points, cut short so that float64 holds each input. The rest lie where the error peaks.
_ANGLES = np.concatenate([np.arange(_DEGREE + 1), [0.5, 3.5, 4.5, 7.5]]) * np.pi / _DEGREE
_NODES = np.rint(np.cos(_ANGLES) * 1024) / 1024
_POWERS = _NODES[:, np.newaxis] ** np.arange(_DEGREE + 1)
_SOLVE = np.linalg.inv(_POWERS[: _DEGREE + 1])
_DENSE = np.linspace(-1, 1, 33)[:, np.newaxis] ** np.arange(_DEGREE + 1)
# An error of this share of a value is under the margin that judging a float32 takes.
TIGHT = 2.0**-34.5
_PIECE = 1 << 11
_OVERFLOW = formats.FORMATS[FLOAT32].max * (1 + 2.0**-25)


@dataclass(frozen=True)
class _Stretch:
    """Some runs of one length."""

    starts: Array
    level: int

    @property
    @np.errstate(all="ignore")
    def ends(self) -> tuple[Array, Array]:
        last = np.uint32((1 << self.level) - 1)
        first, second = (formats.widen((self.starts | end).view(FLOAT32)) for end in (0, last))
        return np.minimum(first, second), np.maximum(first, second)

    def at(self, which: Array | slice) -> "_Stretch":
        return _Stretch(self.starts[which], self.level)

    def cut(self, level: int) -> "_Stretch":
        offsets = np.arange(0, 1 << self.level, 1 << level, dtype=np.uint32)
        return _Stretch(np.add.outer(self.starts, offsets).ravel(), level)


class Runs:
    def __init__(self, estimator: Estimator, starts: Array):
        """It covers at least the blocks of 4,096 patterns that begin at `starts`."""
        self._estimator = estimator
        self._run_of = np.zeros(1 << 32 - _LEVELS[-1], np.int32)
        # A column has the centre, the scale, the error and the coefficients. The first is for no run.
        self._columns = [np.array([[0, 0, np.inf, *[0] * (_DEGREE + 1)]]).T]
        self._count = 1
        self._beyond_arb = np.zeros(1 << 32 - _LEVELS[0], bool)
        left = _Stretch(np.unique(starts >> _LEVELS[0]) << _LEVELS[0], _LEVELS[0])
        for level in _LEVELS:
            left = left.cut(level)
            left = left.at(np.isin(left.starts >> level, starts >> level))
            for first in range(0, left.starts.size, _PIECE):
                self._describe(left.at(slice(first, first + _PIECE)))
            left = left.at(self._open(left))
        self._table = np.concatenate(self._columns, axis=1)

    @np.errstate(all="ignore")
    def at(self, x: Array) -> Estimates:
        """For float32 values in float64. The error is infinite where there is no run."""
        run = self._run(x)
        run = run[:1] if run.size and run.min() == run.max() else run
        centre, scale, error, *coefficients = (partial(row.take, run) for row in self._table)
        constant, scales = coefficients[0](), scale()
        value = np.broadcast_to(constant, x.shape).copy()
        if scales.any():
            offset, change = (x - centre()) * scales, np.zeros(x.shape)
            for coefficient in coefficients[:0:-1]:
                change += coefficient()
                change *= offset
            np.add(value, change, out=value, where=scales != 0)
        return Estimates(value, np.broadcast_to(error(), x.shape).copy())

    def covers(self, x: Array) -> Array:
        return self._run(x) > 0

    @np.errstate(all="ignore")
    def _run(self, x: Array) -> Array:
        return self._run_of.take(x.astype(FLOAT32).view(np.uint32) >> _LEVELS[-1])

    def _open(self, runs: _Stretch) -> Array:
        return self._run_of[runs.starts >> _LEVELS[-1]] == 0

    @np.errstate(all="ignore")
    def _describe(self, runs: _Stretch) -> None:
        estimator, (low, high) = self._estimator, runs.ends
        # Infinity shares its run with NaNs.
        places = np.flatnonzero(runs.starts << 1 != 0xFF000000)
        smooth = [
            (
                estimator.root,
                self._by_intervals(estimator.root, runs.at(places), estimator.as_written),
            )
        ]
        for form, places in estimator.forms([low], [high], np.flatnonzero(self._open(runs))):
            smooth.append((form, self._by_intervals(form, runs.at(places), estimator.of_form)))
        for root, some in reversed(smooth):
            some = some.at(self._open(some) & ~self._beyond_arb[some.starts >> _LEVELS[0]])
            if some.starts.size:
                samples = Estimates.of(in_arb(root, [_samples(some).ravel()]))
                self._fit(some, samples)
                loose = ~samples.within(TIGHT).reshape(_NODES.size, -1).any(axis=0)
                self._beyond_arb[some.starts[loose] >> _LEVELS[0]] = True

    def _by_intervals(
        self, root: Expression, runs: _Stretch, read: Callable[[Interval], Estimates]
    ) -> _Stretch:
        """Returns the runs over which every step is smooth, but which need better samples."""
        low, high = runs.ends
        whole = enclosure.enclose(root, [low], [high])
        found = read(whole)
        level = found.within(TIGHT / 2) & ~(np.abs(np.abs(found.value) - _OVERFLOW) < found.error)
        self._keep_level(runs.at(level), Estimates(found.value[level], found.error[level]))
        known = ~level & np.isfinite(whole.width)
        if not (runs := runs.at(known)).starts.size:
            return runs
        samples = Estimates.of(enclosure.within_runs(root, low[known], high[known], _samples(runs)))
        return runs.at(self._fit(runs, samples) & whole.smooth[known])

    def _fit(self, runs: _Stretch, samples: Estimates) -> Array:
        """Keeps the polynomials that are tight. Returns which runs better samples might help.

        As for a block's cubic, the polynomial's own error peaks at the four samples that did not
        fix it, where the largest residue is `misfit`. The Lebesgue constant of the others is under
        2.5. So with samples that are within `doubt`, |f - p| <= 2 misfit + 6 doubt.
        """
        values = samples.value.reshape(_NODES.size, -1)
        doubt = samples.error.reshape(values.shape).max(axis=0)
        middle = values[_DEGREE // 2]
        coefficients = _SOLVE @ (values[: _DEGREE + 1] - middle)
        coefficients[0] += middle
        misfit = np.abs(_POWERS @ coefficients - values).max(axis=0)
        error = 2 * misfit + 6 * doubt + 2.0**-48 * np.abs(coefficients).sum(axis=0)
        sizes = _DENSE @ coefficients * np.sign(middle)
        # Between those points it leaves its chords by less than this.
        bulge = np.arange(_DEGREE + 1) ** 2 @ np.abs(coefficients) / 2048 + error
        least, most = sizes.min(axis=0) - bulge, sizes.max(axis=0) + bulge
        # A block's samples could not show that all of its results overflow.
        clear = (least > _OVERFLOW) | (most < _OVERFLOW)
        tight = (error < TIGHT * least) & clear
        level = tight & (most - least < 4 * error) & (most - least < TIGHT * least)
        middles = np.copysign(least + most, middle)[level] / 2
        self._keep_level(runs.at(level), Estimates(middles, (most - least)[level] / 2))
        curved = tight & ~level
        low, high = runs.at(curved).ends
        rows = (low + high) / 2, 2 / (high - low), error[curved], *coefficients[:, curved]
        self._keep(runs.at(curved), *rows)
        return np.asarray(~tight & (doubt > 2.0**-46 * least) & ~(misfit > 6 * doubt))

    def _keep_level(self, runs: _Stretch, found: Estimates) -> None:
        low, high = runs.ends
        self._estimator.part_from_anchors(found, [low], [high])
        zeros = np.zeros(low.size)
        self._keep(runs, zeros, zeros, found.error, found.value, *[zeros] * _DEGREE)

    def _keep(self, runs: _Stretch, *rows: Array) -> None:
        numbers = self._count + np.arange(runs.starts.size)
        by_run = self._run_of.reshape(-1, 1 << runs.level - _LEVELS[-1])
        by_run[runs.starts >> runs.level] = numbers[:, np.newaxis]
        self._columns.append(np.array(rows))
        self._count += numbers.size


def _samples(runs: _Stretch) -> Array:
    low, high = runs.ends
    return (low + high) / 2 + _NODES[:, np.newaxis] * ((high - low) / 2)
