"""Conversion between float formats: a record for each target."""

import numpy as np

from xla_ops import ops
from xla_ops.catalog.record import Op, both_signs, spread
from xla_ops.formats import FLOAT64, FORMATS, Array, FloatFormat, widen
from xla_ops.oracle.reference import Reference


def _ties(target: FloatFormat, rng: np.random.Generator) -> list[Array]:
    """Every tie of a format of up to 16 bits. Float32 has 2^32, so some from each binade."""
    if target.bits <= 16:
        values = widen(target.unrank(np.arange(1 << target.bits - 1)))
        values = values[np.isfinite(values)]
    else:
        low = target.smallest * np.rint(2.0 ** rng.uniform(-2, target.precision, 512))
        values = np.concatenate([np.abs(spread(target, rng, 8192)), low, [target.max]])
    return both_signs(values + target.ulp(values) / 2)


def _conversion(target: FloatFormat) -> Op:
    exact = target.dtype == FLOAT64
    return Op(
        ops.convert,
        Reference(
            fast=lambda x: x,
            exact=lambda x: x,
            error=None,
            lossless=exact,
            native=lambda x: x.astype(target.dtype),
            monotonic=True,
        ),
        result=lambda _: target.dtype,
        hard=None if exact else lambda _, rng: _ties(target, rng),
        target=target.dtype,
        arity=1,
        in_formulas=False,
        implementation=lambda x: ops.convert(x, target.dtype),
    )


OPS = tuple(map(_conversion, FORMATS.values()))
