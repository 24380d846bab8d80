"""Matrices whose rows are hard to add up exactly.

`check` runs the correctly rounded sums, means and products of matrices on them. The rows cancel,
overflow, span the entire exponent range, or add up to a tie that only a tiny term breaks.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from xla_ops.engine.inputs.choices import Inputs, Operands
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType

# These lie on both sides of the lengths at which a sum is split into groups, once and twice.
_LENGTHS = (1, 3, 128, 129, 16411)
_TIED_LENGTHS = (3, 4, 17)


@dataclass(frozen=True)
class Terms(Inputs):
    dtype: DType
    seed: int
    arity: int
    """With 2, there is a second matrix whose columns are hard in the same way."""
    most: int | None = None
    """How many elements an operand may have."""
    count = 0

    def chunks(self) -> Iterator[Operands]:
        rng = np.random.default_rng(self.seed)
        for length in _LENGTHS:
            rows = self._rows(length, rng)
            if not self.most or rows.size <= self.most:
                for _ in range(8 if length < 1000 and not self.most else 1):
                    yield [self._rows(length, rng), self._rows(length, rng).T][: self.arity]
                if self.arity == 2:
                    yield self._balanced(rows.shape, rng)
        # Only a mean has other ties at other lengths.
        for length in _TIED_LENGTHS if self.arity == 1 else _TIED_LENGTHS[:1]:
            rows = self._broken_ties(length)
            if not self.most or rows.size <= self.most:
                yield [rng.permuted(rows, axis=1), self._scales(length)][: self.arity]

    def _scales(self, length: int) -> Array:
        """Columns that keep a row's tie, with a huge result and with one near -1."""
        fmt = formats.format_of(self.dtype)
        return fmt.round(np.tile([1, -(2.0**-fmt.emax)], (length, 1)))

    def _balanced(self, shape: tuple[int, ...], rng: np.random.Generator) -> Operands:
        """Rows and columns that span the entire range, though all their products are near 1."""
        fmt = formats.format_of(self.dtype)
        powers = rng.integers(-fmt.emax, fmt.emax, shape[1])
        a, b = (np.ldexp(rng.uniform(-1, 1, shape), side * powers) for side in (1, -1))
        return [fmt.round(a), fmt.round(b.T)]

    def _broken_ties(self, length: int) -> Array:
        """Sums and means that would be ties, but for one term of each smaller power of two."""
        fmt = formats.format_of(self.dtype)
        top = fmt.emax - length.bit_length()
        rows = [
            [times * 2.0**top, times * halves * 2.0 ** (top - fmt.precision), side * 2.0**power]
            for times in (1, length)
            for halves, side in ((1, 1), (3, -1))
            for power in range(fmt.emin - fmt.precision + 1, top - fmt.precision)
        ]
        return fmt.round(np.pad(rows, [(0, 0), (0, length - 3)]))

    @np.errstate(all="ignore")
    def _rows(self, length: int, rng: np.random.Generator) -> Array:
        fmt = formats.format_of(self.dtype)

        def with_exponents(low: int, high: int) -> Array:
            return formats.widen(
                fmt.round(np.ldexp(rng.uniform(-2, 2, length), rng.integers(low, high, length)))
            )

        def including(row: Array, *values: float) -> Array:
            return rng.permutation(np.concatenate([values, row])[:length])

        lowest, ordinary, zeros = fmt.emin - fmt.precision, with_exponents(-2, 3), np.zeros(length)
        anywhere = with_exponents(lowest, fmt.emax)
        cancelling = np.stack([anywhere, -anywhere], 1).ravel()[:length]
        tie = 1 + rng.integers(2) * 2.0 ** (1 - fmt.precision), 2.0**-fmt.precision
        rows = [
            *(
                ordinary,
                ordinary + 30,
                anywhere,
                cancelling,
                with_exponents(lowest, fmt.emin + 2),
                -zeros,
            ),
            *(zeros + fmt.max, zeros - 2 + 2.0 ** (1 - fmt.precision), with_exponents(-20, 10)),
            *(including(cancelling, *tie, nudge * fmt.smallest) for nudge in (-1, 0, 1)),
            including(ordinary, *rng.choice([np.inf, -np.inf, np.nan, 0], 2)),
            including(ordinary, -np.inf),
        ]
        return fmt.round(np.array(rows))
