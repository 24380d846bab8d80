"""The rounded ops as users call them: operands, shapes, and JAX's transformations."""

import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from tests.helpers import assert_identical, thorough
from xla_ops import ops, precision, rounded
from xla_ops.rounded._elementwise import UNARY

F32 = np.float32
SHARDED = """
import jax, numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
from xla_ops import rounded
jax.config.update("jax_num_cpu_devices", 4)
x, w = np.random.default_rng(0).normal(size=(2, 8, 8)).astype("f")
def layer(w, x): return rounded.pow(2.0, rounded.add(rounded.matmul(x, w), w))
slope = jax.jit(jax.grad(lambda w, x: rounded.sum(layer(w, x))))
mesh = jax.make_mesh((4,), ("d",), (AxisType.Explicit,), devices=jax.devices("cpu"))
rows = jax.device_put(x, NamedSharding(mesh, P("d")))
want, scaled = np.asarray(slope(w, x)), np.asarray(rounded.mul(x, w[0]))
assert np.array_equal(rounded.mul(rows, w[0]), scaled)
wide = np.tile(np.float32([2.0**60, 1, 2.0**-24, 2.0**-90, -(2.0**60), 0, 0, 0]), (8, 1))
ones, above_tie = np.ones((8, 8), "f"), np.full((8, 8), 1 + 2.0**-23)
auto = jax.make_mesh((4,), ("d",), (AxisType.Auto,), devices=jax.devices("cpu"))
for spec in (P("d"), P(None, "d")):
    product = jax.jit(rounded.matmul)(jax.device_put(wide, NamedSharding(auto, spec)), ones)
    assert np.array_equal(product, above_tie)
# The power of these two is too near a tie for float64.
bases, exponents = np.tile(np.abs([x, w]), (8, 9))
bases[5, 6], exponents[5, 6] = np.uint32([0x402C99DE, 0x42AFF7E9]).view("f")
powers = np.asarray(rounded.pow(bases, exponents))
spec = P(None, "d")
pair = jax.device_put((bases, exponents), NamedSharding(auto, spec))
for power in (rounded.pow, jax.shard_map(rounded.pow, mesh=auto, in_specs=spec, out_specs=spec)):
    program = jax.jit(power).lower(*pair).compile()
    assert np.array_equal(program(*pair), powers) and "all-gather" not in program.as_text()
    assert ("f64[" in program.as_text()) == (power is not rounded.pow)
with jax.set_mesh(mesh):
    shards = jax.device_put(wide, NamedSharding(mesh, P("d")))
    by_rows = jax.shard_map(rounded.matmul, in_specs=(P("d"), P()), out_specs=P("d"))
    for multiply in (rounded.matmul, by_rows):
        assert np.array_equal(jax.jit(multiply)(shards, ones), above_tie)
    assert np.array_equal(slope(w, rows), want)
    each = jax.shard_map(rounded.mul, in_specs=(P("d"), P()), out_specs=P("d"))
    assert np.array_equal(jax.jit(each)(rows, w[0]), scaled)
"""


def normal(*shape, dtype=F32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


class OperandsTest(parameterized.TestCase):
    @parameterized.product(
        function=[
            rounded.exp,
            rounded.sum,
            lambda x: rounded.matmul(x, x),
            lambda x: rounded.convert(x, "f32"),
        ],
        dtype=["float64", "int32", "complex64", "float8_e5m2"],
    )
    def test_other_dtypes_are_refused(self, function, dtype):
        with self.assertRaisesRegex(TypeError, f"takes bfloat16, float16, float32; got {dtype}"):
            function(np.ones(2, jnp.dtype(dtype)))

    @parameterized.parameters(
        (lambda: rounded.add(F32(1), np.float16(1)), TypeError, "one dtype"),
        (lambda: rounded.convert(F32(1), "int8"), TypeError, "not int8"),
        (lambda: rounded.add(normal(2), normal(3)), ValueError, "do not broadcast"),
        (lambda: rounded.matmul(normal(2, 3), normal(2, 3)), ValueError, "cannot be multiplied"),
        (lambda: rounded.sum(normal(2), axis=1), ValueError, "rounded.sum: axis 1"),
        (
            lambda: jax.eval_shape(rounded.sum, jax.ShapeDtypeStruct((1 << 16, 1 << 16), F32)),
            ValueError,
            "at most",
        ),
    )
    def test_mistakes_are_named(self, call, error, message):
        self.assertRaisesRegex(error, message, call)

    def test_a_python_scalar_is_rounded_once(self):
        assert_identical(rounded.convert(1 + 2.0**-11 + 2.0**-40, "f16"), np.float16(1 + 2.0**-10))
        assert_identical(rounded.mul(F32(2), 1e-45), F32(3e-45))
        for sign in (1, -1):
            long = sign * (2**60 + 2**36 + 1)
            assert_identical(rounded.add(F32(0), long), F32(sign * (2.0**60 + 2.0**37)))

    @parameterized.parameters(rounded.exp, rounded.sum, jax.vmap(rounded.softmax))
    def test_a_symbolic_shape_is_refused(self, function):
        x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 3"), F32)
        self.assertRaisesRegex(TypeError, "symbolic", jax.export.export(jax.jit(function)), x)

    def test_debug_nans_names_the_op(self):
        with jax.debug_nans(True), self.assertRaisesRegex(FloatingPointError, "rounded_log"):
            rounded.log(-np.ones(7, F32))

    def test_the_compiler_cannot_rewrite_a_formula(self):
        x = normal(64)
        short = jax.jit(lambda x: rounded.convert(rounded.convert(x, "bf16"), "f32"))
        assert_identical(short(x), x.astype(jnp.bfloat16).astype(F32))
        assert_identical(
            jax.jit(lambda x: rounded.sub(rounded.add(x, 1e6), 1e6))(x), x + F32(1e6) - F32(1e6)
        )

    @thorough
    def test_jax_s_settings_change_nothing(self):
        x = normal(3, 5)
        want = np.asarray(rounded.matmul(x, x.T))
        with (
            jax.enable_x64(True),
            jax.numpy_dtype_promotion("strict"),
            jax.numpy_rank_promotion("raise"),
        ):
            assert_identical(rounded.matmul(x, x.T), want)
        assert_identical(precision.emulate(rounded.matmul)(x, x.T), want)
        self.assertFalse(jax.config.values["jax_enable_x64"])


class ShapesTest(parameterized.TestCase):
    @parameterized.parameters((None, False), (0, True), ((-1, 0), False), ((), True))
    @thorough(except_for=["0"])
    def test_axes(self, axis, keepdims):
        x = np.rint(9 * normal(2, 4, 8))
        for name in ("sum", "mean"):
            want = getattr(np, name)(x, axis, keepdims=keepdims)
            np.testing.assert_array_equal(
                getattr(rounded, name)(x, axis, keepdims=keepdims), want, strict=True
            )

    @thorough
    def test_no_terms(self):
        x = np.zeros((2, 0), F32)
        found = [f(x, -1)[0] for f in (rounded.sum, rounded.mean, rounded.logsumexp)]
        assert_identical(found, F32([0, np.nan, -np.inf]))
        assert_identical(rounded.matmul(x, x.T), np.zeros((2, 2), F32))

    def test_the_smallest_term_breaks_a_tie_of_a_mean(self):
        rows = F32([[2, 2, 2.0**-22, 2.0**-power] for power in range(30, 150)])
        assert_identical(rounded.mean(rows, -1), np.full(120, 1 + 2.0**-23, F32))

    @thorough
    def test_a_sum_of_many_of_the_largest_terms(self):
        x = np.full(3 << 20, np.finfo(F32).max)
        assert_identical(rounded.mean(x), x[0])
        assert_identical(rounded.sum(np.concatenate([x, F32([1e-45]), -x])), F32(1e-45))

    @parameterized.parameters(
        ((4,), (4,)), ((4,), (2, 4, 3)), ((3, 1, 2, 4), (5, 4, 6)), ((1, 2, 4), (1, 4, 1))
    )
    @thorough
    def test_products_broadcast(self, left, right):
        a, b = np.rint(9 * normal(*left)), np.rint(9 * normal(*right))
        assert_identical(rounded.matmul(a, b), a @ b + 0)


class GradientTest(parameterized.TestCase):
    @parameterized.named_parameters(
        (f"_{name}", name) for name in (*UNARY, "add", "sub", "mul", "div", "fma", "pow")
    )
    @thorough(except_for=["div"])
    def test_a_slope_is_near_the_true_one(self, name):
        arity = 1 if name in UNARY else 3 if name == "fma" else 2
        for argnum in range(arity):
            slope = xla_ops.derivative(getattr(rounded, name), argnum)
            found = xla_ops.measure(slope, domain=(0.25, 2), inputs=2048)
            self.assertLess(found.max_ulp, 5)
            self.assertEmpty(found.faults)

    def test_a_16_bit_slope_is_rounded_from_float32(self):
        found = xla_ops.measure(xla_ops.derivative(rounded.tanh), dtype="f16")
        self.assertLess(found.max_ulp, 0.501)

    @thorough
    def test_pow_at_zero(self):
        with jax.debug_nans(True):
            slopes = jax.vmap(jax.grad(rounded.pow, (0, 1)))(F32([0, 0]), F32([0, 2]))
        np.testing.assert_array_equal(slopes, np.zeros((2, 2)))

    @parameterized.parameters("sum", "mean", "softmax", "logsumexp")
    @thorough
    def test_on_arrays_both_ways(self, name):
        ours, theirs = (partial(getattr(module, name), axis=0) for module in (rounded, ops))
        x = normal(3, 2)
        for jacobian in (jax.jacfwd, jax.jacrev):
            np.testing.assert_allclose(jacobian(ours)(x), jacobian(theirs)(x), 1e-5, 1e-7)

    @thorough
    def test_a_product_both_ways(self):
        a, b = np.rint(9 * normal(2, 1, 3, 4)), np.rint(9 * normal(2, 4, 2))
        for jacobian in (jax.jacfwd, jax.jacrev):
            found, want = (jacobian(f, (0, 1))(a, b) for f in (rounded.matmul, jnp.matmul))
            jax.tree.map(np.testing.assert_array_equal, found, want)

    @parameterized.parameters("tanh", "mean", "logsumexp")
    @thorough(except_for=["0", "1"])
    def test_python_floats_are_differentiated(self, name):
        function = getattr(rounded, name)
        want = jax.grad(function)(F32(2))
        assert_identical(jax.grad(function)(2.0), want)
        assert_identical(jax.jvp(function, (2.0,), (1.0,))[1], want)
        assert_identical(jax.vjp(function, 2.0)[1](1.0)[0], want)

    @thorough
    def test_second_derivatives(self):
        assert_identical(jax.grad(jax.grad(rounded.tanh))(1e-10), F32(-2e-10))
        self.assertEqual(jax.grad(jax.grad(rounded.pow), 1)(2.0, 0.0), 0.5)
        self.assertEqual(jax.grad(jax.grad(rounded.pow, 1), 1)(0.0, 2.0), 0)
        assert_identical(jax.grad(jax.grad(rounded.sin))(F32(1)), -rounded.sin(F32(1)))

    @thorough
    def test_the_gradient_of_a_broadcast_is_an_exact_sum(self):
        x = F32([1e30, 1e-40, -1e30])
        for scaled in (rounded.mul, jax.vmap(rounded.mul, (None, 0))):
            assert_identical(jax.grad(lambda c, f=scaled: rounded.sum(f(c, x)))(F32(2)), x[1])

    @thorough
    def test_softmax_keeps_a_subnormal_gradient(self):
        slope = jax.grad(lambda x: rounded.softmax(x)[1])(F32([0, -100]))
        tiny = xla_ops.reference("exp", F32(-100))
        assert_identical(slope, F32([-tiny, tiny]))


@thorough
class TransformationTest(parameterized.TestCase):
    @parameterized.parameters((1, None), (None, 2), (2, 0))
    def test_vmap_over_any_axes(self, *axes):
        def function(a, b):
            return rounded.sum(rounded.sub(rounded.matmul(a, b), b[0]), 0, keepdims=True)

        operands = [normal(3, 3, 3) if axis is not None else normal(3, 3) for axis in axes]
        slices = [
            [x if axis is None else x.take(i, axis) for x, axis in zip(operands, axes, strict=True)]
            for i in range(3)
        ]
        assert_identical(
            jax.vmap(function, axes)(*operands), np.stack([function(*s) for s in slices])
        )

    def test_explicit_sharding_and_shard_map(self):
        run = subprocess.run([sys.executable, "-c", SHARDED], capture_output=True, text=True)
        self.assertEqual(run.returncode, 0, run.stderr[-2000:])


class HarnessTest(absltest.TestCase):
    def test_it_is_a_formula(self):
        x = normal(99)
        assert_identical(
            xla_ops.reference(lambda x: rounded.sub(rounded.exp(x), 1.0), x), rounded.expm1(x)
        )

        def like(x):
            return rounded.mean(rounded.softmax(rounded.matmul(x, x)), 0)

        x = normal(4, 4)
        self.assertTrue(
            xla_ops.compare(
                lambda x: jax.nn.softmax(ops.matmul(x, x, "highest")).mean(0),
                x,
                like=like,
                inputs="given",
            )
        )
        self.assertFalse(
            xla_ops.compare(lambda x: jax.nn.softmax(x @ x).mean(1), x, like=like, inputs="given")
        )

    def test_a_softmax_is_a_formula_for_a_gradient(self):
        options = {"like": rounded.softmax, "grad": True, "inputs": "given"}
        self.assertTrue(xla_ops.compare(jax.nn.softmax, normal(2, 5), **options))
        self.assertFalse(
            xla_ops.compare(
                lambda x: jax.lax.stop_gradient(jax.nn.softmax(x)), normal(2, 5), **options
            )
        )

    def test_explain_names_the_cure_and_it_cures(self):
        x = F32([5.126039])
        if xla_ops.measure("tanh", inputs=(x,)).max_ulp < 3:
            self.skipTest("this backend's tanh is accurate there")
        (cause, *_) = xla_ops.explain(lambda x: jnp.tanh(x) ** 64, x).causes
        self.assertEqual(cause.kind, "inaccurate primitive")
        self.assertIn("xla_ops.rounded.tanh", cause.cure)
        after = xla_ops.explain(lambda x: rounded.tanh(x) ** 64, x).causes
        self.assertNotIn("inaccurate primitive", [cause.kind for cause in after])


if __name__ == "__main__":
    absltest.main()
