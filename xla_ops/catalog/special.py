"""Error functions, gamma functions and zeta."""

import numpy as np
from flint import arb
from scipy import special

from xla_ops import ops
from xla_ops.catalog.record import Op, everywhere
from xla_ops.catalog.trigonometric import saturation, short_of
from xla_ops.oracle import reals
from xla_ops.oracle.meaning import Meaning

OPS = (
    Op(
        ops.erf,
        Meaning(
            fast=lambda x: np.copysign(short_of(special.erf(np.abs(x)), 1, x), x),
            exact=reals.analytic(arb.erf, limits=(-1, 1)),
            range=(-1, 1),
            smooth=everywhere,
        ),
        hard=saturation,
    ),
)
