"""A fast float32 exp, held to its promise on every input of its domain."""

import jax.numpy as jnp
from absl.testing import absltest
from jax import lax

from xla_ops import testing


def fast_exp(x):
    """exp(x) for |x| <= 87, as 2^n times a Taylor polynomial of what is left."""
    n = jnp.round(x * 1.442695)
    # ln 2 in two pieces, of which the first is short enough to make its product exact.
    r = x - n * 0.693359375 + n * 2.12194440e-4
    taylor = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120)))))
    return taylor * lax.bitcast_convert_type((n.astype(jnp.int32) + 127) << 23, jnp.float32)


class FastExpTest(absltest.TestCase):
    def test_every_input(self):
        # The first term left out, (ln 2 / 2)^6 / 720, is 40.4 ULP. Rounding adds up to 2.
        measurement = testing.assert_accurate(
            fast_exp, like="exp", inputs="all", domain=(-87, 87), max_ulp=43
        )
        self.assertGreater(measurement.count, 2_000_000_000)
        self.assertLess(measurement.max_rel, 4e-6)


if __name__ == "__main__":
    absltest.main()
