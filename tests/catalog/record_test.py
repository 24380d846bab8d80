"""An op is a function, a record and a bound."""

import dataclasses
from unittest import mock

import jax.numpy as jnp
import numpy as np
from absl.testing import absltest

import xla_ops
from tests.helpers import check, run_cli, scratch
from xla_ops import catalog, ops
from xla_ops.catalog.record import Op, smooth
from xla_ops.numbers import balls, enclosures, formats, reals
from xla_ops.ops._operands import op


@op(formats.FLOAT16, formats.FLOAT64, formats.FLOAT32)
def gudermannian(angle, /):
    """atan(sinh(x))."""
    return jnp.arctan(jnp.sinh(angle))


RECORD = Op(
    gudermannian,
    smooth(
        lambda x: np.arctan(np.sinh(x)),
        lambda x: reals.atan2(
            reals.analytic(lambda b: b.sinh(), limits=(-np.inf, np.inf))(x), reals.lift(1)
        ),
    ),
    slopes=(lambda x: 1 / ops.cosh(x),),
    enclose=enclosures.ODD,
)
BOUND = "bounds.gudermannian = 2"


class MadeUpOpTest(absltest.TestCase):
    def setUp(self):
        self.enterContext(mock.patch.dict(catalog.ALL, gudermannian=RECORD))

    def test_is_listed(self):
        self.assertRegex(
            run_cli("list", "gudermannian")[1],
            r"gudermannian\n +atan\(sinh\(x\)\).\n +dtypes: float16",
        )

    def test_is_checked(self):
        (path := scratch(self) / "mine.toml").write_text(BOUND)
        self.assertTrue(check("gudermannian", "f16", config=path).ok)
        catalog.ALL["gudermannian"] = dataclasses.replace(RECORD, implementation=jnp.arctan)
        self.assertFalse(check("gudermannian", "f16", config=path).ok)

    def test_is_differentiated(self):
        slope = xla_ops.derivative(lambda x: gudermannian(2 * x))
        self.assertAlmostEqual(xla_ops.reference(slope, np.float64(0.5)), 2 / np.cosh(1), places=14)

    def test_is_fast_inside_a_formula(self):
        def formula(x):
            return x * gudermannian(x / 3)

        with mock.patch.object(balls, "evaluate", wraps=balls.evaluate) as exact:
            m = xla_ops.measure(formula, like=formula, inputs="all", domain=(1, 1.1))
        self.assertLess(sum(call.args[1][0].size for call in exact.call_args_list), m.count / 1000)

    def test_a_record_that_would_be_slow_is_refused(self):
        with self.assertRaisesRegex(ValueError, "needs a `Curve`"):
            dataclasses.replace(RECORD, enclose=enclosures.at_points)


if __name__ == "__main__":
    absltest.main()
