"""The audit follows each array on its own through operations that only move or repack it."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

from xla_ops import precision

MATRIX = np.ones((4, 4), np.float32)


def is_reduced(prepare, exported):
    def product(x):
        return jnp.dot(prepare(x).astype(jnp.float32), x, precision="highest")

    fn = jax.export.export(jax.jit(product))(MATRIX).call if exported else product
    (found,) = precision.audit(fn, MATRIX)
    return found.reduced


class MovedValuesTest(parameterized.TestCase):
    @parameterized.product(
        move=(lax.optimization_barrier, lax.sort, jax.device_put), exported=(False, True)
    )
    def test_a_cast_is_held_against_its_own_array_only(self, move, exported):
        self.assertTrue(is_reduced(lambda x: move((x.astype(jnp.bfloat16), x))[0], exported))
        self.assertFalse(is_reduced(lambda x: move((x.astype(jnp.bfloat16), x))[1], exported))

    @parameterized.parameters(False, True)
    def test_a_cast_is_followed_through_integers_that_hold_its_bits(self, exported):
        def widened_by_hand(x):
            bits = x.astype(jnp.bfloat16).view(jnp.uint16)
            return (bits.astype(jnp.uint32) << 16).view(jnp.float32)

        def packed(x, dtype):
            return x.astype(dtype).view(jnp.uint32).T.T.view(dtype)

        self.assertTrue(is_reduced(widened_by_hand, exported))
        self.assertTrue(is_reduced(lambda x: packed(x, jnp.bfloat16), exported))
        self.assertFalse(is_reduced(lambda x: packed(x, jnp.float32), exported))

    def test_a_barrier_keeps_widened_float8_from_the_float8_unit(self):
        def product(x):
            wide = lax.optimization_barrier(x.astype(jnp.bfloat16))
            return wide @ wide

        (found,) = precision.audit(product, MATRIX.astype(jnp.float8_e4m3fn))
        self.assertFalse(found.reduced)


if __name__ == "__main__":
    absltest.main()
