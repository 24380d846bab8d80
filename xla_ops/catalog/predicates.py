"""Comparisons and tests."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from xla_ops import formats, ops
from xla_ops.catalog.arithmetic import lossless
from xla_ops.catalog.record import Op, spread
from xla_ops.oracle import reals


def _comparison(function: Callable[..., Any], holds: Callable[[Any, Any], Any], alias: str) -> Op:
    return Op(
        function,
        lossless(holds, lambda x, y: holds(reals.compare(x, y), 0)),
        (alias,),
        result=lambda _: formats.BOOL,
        hard=lambda fmt, rng: [spread(fmt, rng)] * 2,
    )


OPS = (
    Op(ops.is_finite, lossless(np.isfinite, reals.is_finite), result=lambda _: formats.BOOL),
    _comparison(ops.equal, operator.eq, "Eq"),
    _comparison(ops.not_equal, operator.ne, "Ne"),
    _comparison(ops.greater, operator.gt, "Gt"),
    _comparison(ops.greater_equal, operator.ge, "Ge"),
    _comparison(ops.less, operator.lt, "Lt"),
    _comparison(ops.less_equal, operator.le, "Le"),
)
