import contextlib

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax, nn

import xla_ops
from tests.helpers import thorough
from xla_ops import ops
from xla_ops.domains.symbolic.expressions import operand
from xla_ops.engine.references.formulas.formula import ScalarFormula
from xla_ops.numbers import formats

NARROW = ("float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32")


def graph(formula, dtype):
    return ScalarFormula(formula, [formats.dtype_named(dtype)]).graph([operand(0)])


class DtypeTest(parameterized.TestCase):
    @parameterized.parameters("float16", "bfloat16", "float32", "float64")
    def test_a_formula_sees_the_true_dtype(self, name):
        dtype = formats.dtype_named(name)
        info = jnp.finfo(dtype)
        for formula, x, want in [
            (lambda x: jnp.minimum(x, jnp.finfo(x.dtype).max), np.inf, info.max),
            (jnp.nan_to_num, -np.inf, info.min),
            (lambda x: jnp.nan_to_num(x * np.sqrt(2)), np.inf, None),
            (lambda x: x + jnp.finfo(x.dtype).eps, 0, info.eps),
            (lambda x: jnp.maximum(x, jnp.finfo(x.dtype).tiny), 0, info.tiny),
            (lambda x: -x if x.dtype == dtype else x + 1, 2, -2),
        ]:
            if want is not None or name == "float32":
                got = xla_ops.reference(formula, np.array(x, dtype))
                self.assertEqual(float(got), float(want or info.max))

    @parameterized.product(
        formula=[
            lambda x: x * 0.1 + 1.001 * x - 1e-30 + 1e30 + 70001,
            lambda x: lax.mul(x, 0.1) / jnp.sqrt(2.0),
            lambda x: ops.add(x * np.sqrt(2), x),
            lambda x: ops.erf(x) * 0.3,
            lambda x: jnp.where(x > 0.1, 0.3, 0.7) * jnp.asarray(0.1, x.dtype),
            lambda x: (x * 0.1).astype(x.dtype).astype(np.float64),
            lambda x: jnp.hypot(x, 0.1) + jnp.log2(x) + jnp.log10(x) + jnp.round(x, 2),
            *(nn.gelu, nn.selu, nn.mish, nn.hard_swish, nn.leaky_relu, jnp.sinc, jnp.deg2rad),
            jax.scipy.special.log_ndtr,
        ],
        dtype=NARROW,
    )
    @thorough(except_for=["0", "13", "18"])
    def test_literals_stay_as_written(self, formula, dtype):
        self.assertIs(graph(formula, dtype), graph(formula, "float64"))

    @parameterized.parameters(
        (lambda x: x + (1e-3 if x.dtype == jnp.bfloat16 else 1e-6), lambda x: x + 1e-3),
        (lambda x: x * 0.1 if x.dtype == jnp.bfloat16 else jnp.exp(x), lambda x: x * 0.1),
        (lambda x: x * 0.1 + jnp.finfo(x.dtype).eps, lambda x: x * 0.1 + 2.0**-7),
        (lambda x: (x.astype(np.float32) * 0.1).astype(x.dtype), lambda x: x * 0.1),
        (lambda x: nn.gelu(x.astype(np.float32)).astype(x.dtype), nn.gelu),
    )
    def test_so_do_those_that_float64_never_sees(self, formula, plain):
        self.assertIs(graph(formula, "bfloat16"), graph(plain, "float64"))

    @parameterized.parameters(
        (lambda x: x * (0.1001 if x.dtype == jnp.bfloat16 else 0.1), "could be 0.1 or 0.1001"),
        (lambda x: lax.add(x, np.float64(1)) + jnp.finfo(x.dtype).eps, "cannot be traced"),
        (lambda x: x.astype(np.float16) * 2, "narrowing"),
    )
    def test_refuses_what_cannot_be_told(self, formula, message):
        self.assertRaisesRegex(ValueError, message, graph, formula, "bfloat16")


def with_jvp(fn):
    wrapped = jax.custom_jvp(lambda x, y: fn(x, y))
    wrapped.defjvp(lambda primals, tangents: (fn(*primals), tangents[0]))
    return wrapped


def with_vjp(fn):
    wrapped = jax.custom_vjp(lambda x, y: fn(x, y))
    wrapped.defvjp(lambda x, y: (fn(x, y), None), lambda _, g: (g, g))
    return wrapped


WRAPPERS = (
    jax.jit,
    jax.checkpoint,
    jax.named_call,
    with_jvp,
    with_vjp,
    lambda fn: lambda x, y: jax.vmap(with_vjp(fn))(x[None], y[None])[0],
    lambda fn: lambda x, y: fn(x.astype(x.dtype), lax.stop_gradient(y)),
)


class WrappersTest(parameterized.TestCase):
    @parameterized.product(wrap=WRAPPERS, flags=[(), ("jax_remat3", "jax_custom_vjp3")])
    def test_change_nothing(self, wrap, flags):
        with contextlib.ExitStack() as stack:
            for flag in flags:
                stack.callback(jax.config.update, flag, getattr(jax.config, flag))
                jax.config.update(flag, True)
            for formula, want in [
                (lambda x, y: ops.floor_div(x, y), 10),
                (lambda x, y: ops.floor_div(x, y) * 1.0, 9),
            ]:
                self.assertEqual(xla_ops.reference(wrap(formula), *np.float32([1, 0.1])), want)


if __name__ == "__main__":
    absltest.main()
