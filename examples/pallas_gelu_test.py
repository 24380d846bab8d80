"""A Pallas GELU kernel, held against the textbook formula on every bfloat16 input."""

import jax
import jax.numpy as jnp
from absl.testing import absltest
from jax.experimental import pallas as pl

from xla_ops import testing

BLOCK = (16, 128)


def gelu_kernel(x_ref, out_ref):
    x = x_ref[...].astype(jnp.float32)
    # The usual approximation by tanh, written so that it does not cancel for negative x.
    inner = 1.5957691216057308 * (x + 0.044715 * x**3)
    out_ref[...] = (x / (1 + jnp.exp(-inner))).astype(out_ref.dtype)


def gelu(x):
    block = pl.BlockSpec(BLOCK, lambda i: (i, 0))
    return pl.pallas_call(
        gelu_kernel,
        jax.ShapeDtypeStruct(x.shape, x.dtype),
        grid=(x.shape[0] // BLOCK[0],),
        in_specs=[block],
        out_specs=block,
        interpret=jax.default_backend() == "cpu",
    )(x)


def textbook_gelu(x):
    return 0.5 * x * (1 + jax.lax.erf(x / jnp.sqrt(2.0)))


class GeluTest(absltest.TestCase):
    def check(self, **options):
        # Interpret mode slows down quadratically with the grid, so `shape` keeps that small.
        return testing.assert_accurate(
            gelu, like=textbook_gelu, dtype="bfloat16", shape=(64, 128), max_ulp=1, **options
        )

    def test_within_one_ulp_except_in_the_tail(self):
        measurement = self.check(atol=6e-4)
        self.assertEqual(measurement.count, 65536)
        # The tolerance is snug: some result uses over half of what it is allowed.
        self.assertGreater(measurement.margin, 0.5)

    def test_the_tail_does_need_the_absolute_tolerance(self):
        with self.assertRaisesRegex(AssertionError, "against a bound of 1"):
            self.check()


if __name__ == "__main__":
    absltest.main()
