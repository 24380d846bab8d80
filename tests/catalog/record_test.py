"""A new primitive is one record."""

import dataclasses
from unittest import mock

import jax.numpy as jnp
import numpy as np
from absl.testing import absltest
from jax.extend import core
from jax.interpreters import mlir

import xla_ops
from tests.helpers import check, run_cli, scratch
from xla_ops import catalog, ops, precision
from xla_ops.catalog.record import Op, smooth
from xla_ops.numbers import balls, enclosures, formats, reals
from xla_ops.program.primitives import PRIMITIVES


def primitive_lowered_as(implementation):
    """A JAX primitive of which the package knows nothing."""
    primitive = core.Primitive("gudermannian")
    primitive.def_impl(implementation)
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, mlir.lower_fun(implementation, multiple_results=False))
    return primitive


SOUND = primitive_lowered_as(lambda x: jnp.arctan(jnp.sinh(x)))
ROUGH = primitive_lowered_as(lambda x: jnp.arctan(jnp.sinh(x)) * 1.001)


def gudermannian(angle, /):
    """atan(sinh(x))."""
    return SOUND.bind(angle)


RECORD = Op(
    gudermannian,
    smooth(
        lambda x: np.arctan(np.sinh(x)),
        lambda x: reals.atan2(
            reals.analytic(lambda b: b.sinh(), limits=(-np.inf, np.inf))(x), reals.lift(1)
        ),
    ),
    takes=(formats.FLOAT16, formats.FLOAT32, formats.FLOAT64),
    slopes=(lambda x: 1 / ops.cosh(x),),
    enclose=enclosures.ODD,
)
BOUND = "bounds.gudermannian = 2"
ROWS = np.random.default_rng(0).normal(size=(4, 32)).astype(np.float32)


def layer(x):
    return gudermannian(x - x.mean(-1, keepdims=True))


def rough_layer(x):
    return ROUGH.bind(x - x.mean(-1, keepdims=True))


class UnknownPrimitiveTest(absltest.TestCase):
    def test_is_refused_without_its_record(self):
        with self.assertRaisesRegex(ValueError, "cannot use `gudermannian`"):
            xla_ops.compare(jnp.tanh, ROWS, like=layer)
        with self.assertRaisesRegex(ValueError, "cannot see inside"):
            precision.audit(layer, ROWS)


class MadeUpPrimitiveTest(absltest.TestCase):
    def setUp(self):
        self.enterContext(mock.patch.dict(catalog.ALL))
        self.enterContext(mock.patch.dict(PRIMITIVES))
        catalog.register(RECORD)

    def test_is_measured(self):
        self.assertLess(xla_ops.measure(gudermannian, inputs=4096).max_ulp, 16)
        self.assertGreater(
            xla_ops.measure(ROUGH.bind, like=gudermannian, inputs=4096).max_ulp, 8000
        )

    def test_is_compared(self):
        self.assertEqual(xla_ops.compare(layer, ROWS).verdict, "pass")
        self.assertEqual(xla_ops.compare(rough_layer, ROWS, like=layer).verdict, "wrong")

    def test_is_explained(self):
        (cause,) = xla_ops.explain(rough_layer, ROWS, like=layer).causes
        self.assertEqual(cause.kind, "inaccurate primitive")
        self.assertStartsWith(cause.step, "gudermannian(")

    def test_hides_no_product_from_an_audit(self):
        self.assertEmpty(precision.audit(layer, ROWS))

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
