"""The rows of a formula of two 16-bit floats, against the formula's exact form."""

import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.scipy import special

from tests.helpers import thorough
from xla_ops.engine.references.answers import answer
from xla_ops.numbers import formats
from xla_ops.numbers.reference import ROWS_AT_ONCE, UNSURE

UNARY = (
    *(jnp.sqrt, lax.rsqrt, jnp.cbrt, jnp.exp2, jnp.expm1, jnp.log1p, jnp.log2, lax.logistic),
    *(jnp.arcsin, jnp.arctan, jnp.sinh, jnp.cosh, jnp.tanh, lax.erf, lax.erfc, jnp.floor),
)
FORMULAS = {
    "log_sum_exp": lambda x, y: jnp.log(jnp.exp(x) + jnp.exp(y)),
    "stable_log_sum_exp": lambda x, y: jnp.maximum(x, y) + jnp.log1p(jnp.exp(-abs(x - y))),
    "softmax": lambda x, y: jnp.exp(x) / (jnp.exp(x) + jnp.exp(y)),
    "cosine": lambda x, y: x / jnp.sqrt(x * x + y * y),
    "angle": lambda x, y: jnp.arctan2(x - y, x + y),
    "power": lambda x, y: (1 + abs(x)) ** y,
    "branches": lambda x, y: jnp.where(x * y > 1, x - y, jnp.minimum(x, y) / 3),
    "signed_zeros": lambda x, y: 1 / jnp.minimum(jnp.maximum(x, 0) * y, 0),
    "out_of_range": lambda x, y: -(jnp.exp(x) / jnp.exp(50 * y)),
    "wave": lambda x, y: jnp.sin(x * y),
    "entropy": lambda x, y: special.xlogy(x, y) - x,
} | {f.__name__: lambda x, y, f=f: y * f(x / 3 - y) for f in UNARY}


class RowsTest(parameterized.TestCase):
    @parameterized.product(name=list(FORMULAS), dtype=[formats.FLOAT16, formats.BFLOAT16])
    @thorough(except_for=["1", "6"])
    @np.errstate(all="ignore")
    def test_few_values_are_unsure_and_the_others_are_right(self, name, dtype):
        reference = answer(FORMULAS[name], [dtype] * 2, dtype).reference
        fmt, rng = formats.FORMATS[dtype], np.random.default_rng(0)
        firsts = formats.bits(fmt.round([fmt.smallest, -0.7, 3, -1000, fmt.max / 9]))
        ys = np.add.outer(firsts & ~np.uint16(ROWS_AT_ONCE - 1), np.arange(ROWS_AT_ONCE)).ravel()
        values = reference.for_pairs([dtype] * 2).in_rows(ys)
        sure = formats.bits(values) != UNSURE.view(np.uint32)
        self.assertGreater(sure.mean(), 0.9)

        # Half of the pairs are near the diagonal, where terms cancel.
        rows = rng.integers(ys.size, size=400)
        xs = np.append(rng.integers(1 << 16, size=200), ys[rows[200:]] + rng.integers(-9, 9, 200))
        rows, xs = (indices[sure[rows, xs]] for indices in (rows, xs))
        operands = [patterns.astype(np.uint16).view(dtype) for patterns in (xs, ys[rows])]
        exact = reference.settle(operands, formats.FLOAT32)
        got, want = formats.widen(values[rows, xs]), exact.want[0]
        close = np.abs(got - want) <= exact.ulp[0]
        close &= (np.signbit(got) == np.signbit(want)) | exact.either_sign[0]
        wrong = ~(close | formats.identical(got, want) | np.isinf(exact.margin[0]))
        self.assertFalse(wrong.any(), [x[wrong] for x in (*operands, got, want)])


if __name__ == "__main__":
    absltest.main()
