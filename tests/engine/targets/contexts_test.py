import shlex

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import xla_ops
from tests.helpers import on_cpu, planted, replace_op, run_cli, scratch, thorough
from xla_ops import derivative, ops, testing
from xla_ops.engine.inputs import choices
from xla_ops.engine.targets import elementwise


class ContextsTest(parameterized.TestCase):
    @parameterized.product(
        context=elementwise.CONTEXTS, case=[("neg", "c64"), ("left_shift", "i8")]
    )
    @thorough(except_for=["0", "10"])
    def test_results_stay_with_their_inputs(self, context, case):
        m = xla_ops.measure(case[0], dtype=case[1], context=context, inputs=200)
        self.assertEqual((m.context, m.max_ulp, m.faults), (context, 0, {}))

    @parameterized.parameters(
        ("jit", (65536,), (65536,), True),
        ("eager", (65536,), (65536,), False),
        ("vmap", (), (), True),
        ("broadcast", (1024,), (), True),
        ("literal", (1024,), (), True),
    )
    @thorough(except_for=["0", "1", "2"])
    def test_what_the_function_is_given(self, context, x_shape, y_shape, traced):
        seen = set()

        def fn(x, y):
            seen.add((x.shape, y.shape, isinstance(x, jax.core.Tracer)))
            return x + y

        xla_ops.measure(fn, like="add", context=context, inputs=64)
        # It is also traced once, for the dtype that it gives.
        probe = {(x_shape and (65536,), y_shape, True)}
        self.assertEqual(seen | probe, {(x_shape, y_shape, traced)} | probe)
        self.assertIn((x_shape, y_shape, traced), seen)

    def test_constants_reach_xla_as_constants(self):
        lowered = jax.jit(
            lambda: jnp.exp(elementwise._embedded(np.arange(4096, dtype=np.float32)))
        ).lower()
        self.assertIn("@main()", lowered.as_text())

    @parameterized.parameters("jit", "eager", "constant")
    def test_a_reproducer_finds_a_fault_that_depends_on_the_place(self, context):
        replace_op(
            self, "neg", lambda x: jnp.where(jnp.arange(x.size).reshape(x.shape) == 40, x, -x)
        )
        status, out, _ = run_cli(
            "measure", "neg", "--at", "3", "--context", context, "--max-ulp", "0"
        )
        self.assertEqual(status, 1)
        self.assertIn("at 3.0: got 3.0, want -3.0", out)

    def test_a_lone_constant_is_not_one_repeated_value(self):
        def fn(x):
            return jnp.where(x.min() == x.max(), -x, x)

        lone = choices.Given([np.float32([3])], repeat_to=64)
        self.assertGreater(
            xla_ops.measure(fn, like="neg", context="constant", inputs=lone).max_ulp, 0
        )

    @parameterized.parameters(1, 9, 17, 4097)
    @thorough
    def test_a_fault_in_the_tail_at_one_size(self, size):
        def fn(x):
            return (
                (-x).at[-1].set(jnp.where(jnp.isinf(x[-1]), 0, -x[-1]))
                if x.shape == (size,)
                else -x
            )

        m = xla_ops.measure(fn, like="neg", context="sizes", inputs=400)
        self.assertEqual(
            (m.count, m.faults["inf"].count, m.faults["inf"].witness.size), (400, 2, size)
        )
        self.assertIn(f"size {size:,}", str(m))

    @thorough
    def test_a_quick_check_tries_contexts_and_its_command_reproduces(self):
        replace_op(self, "erf", lambda x: ops.erf(x) * (0.5 if x.shape == (33,) else 1))
        status, out, _ = run_cli("check", "--op", "erf", "--dtype", "f32")
        self.assertEqual((status, out.count("FAIL erf")), (1, 1))
        self.assertIn("the sizes context, size 33", out)
        command = next(line for line in out.splitlines() if "xla-ops measure" in line)
        self.assertEqual(run_cli(*shlex.split(command)[1:])[0], 1)

    def test_too_many_literals_are_refused(self):
        with self.assertRaisesRegex(ValueError, "at most 1,024"):
            xla_ops.measure("exp", dtype="f16", inputs="all", context="literal")


class ShapeTest(parameterized.TestCase):
    @parameterized.parameters(("auto",), ("all",), ((np.float32([1, 1.01]),),))
    def test_a_kernel_of_one_shape(self, inputs):
        def kernel(x):
            self.assertEqual(x.shape, (8, 128))
            return planted(ops.exp, 1, np.nan)(x)

        m = xla_ops.measure(kernel, like="exp", shape=(8, 128), inputs=inputs, domain=(1, 1.02))
        self.assertEqual(m.faults["nan"].witness.inputs, (1,))


class AtolTest(parameterized.TestCase):
    @parameterized.parameters("auto", "all")
    def test_errors_below_it_pass_and_are_still_reported(self, inputs):
        def cut_off(x):
            return jnp.exp(x) * jnp.where(x < -20, 1.001, 1)

        arguments = {"like": "exp", "max_ulp": 3, "domain": (-21, -19), "inputs": inputs}
        self.assertGreater(
            testing.assert_accurate(cut_off, atol=2.1e-12, **arguments).max_ulp, 8000
        )
        self.assertRaises(AssertionError, testing.assert_accurate, cut_off, atol=2e-12, **arguments)

    def test_it_never_excuses_a_nan(self):
        with self.assertRaisesRegex(AssertionError, "nan fault"):
            testing.assert_accurate(
                planted(ops.exp, -30, np.nan), like="exp", dtype="f16", max_ulp=2, atol=1e9
            )


class SearchTest(parameterized.TestCase):
    @parameterized.product(start=[-99.9, -37.21, 0.62, 71.005], seed=[0, 1])
    def test_finds_a_narrow_band_in_float64(self, start, seed):
        def fn(x):
            return jnp.where((x > start) & (x < start + 0.1), -x * (1 + 1e-13), -x)

        m = xla_ops.measure(fn, like="neg", dtype="f64", seed=seed)
        self.assertBetween(m.worst.inputs[0], start, start + 0.1)
        self.assertIn("lower bound", str(m))

    def test_climbs_to_a_narrow_peak(self):
        def fn(x):
            return -x * (1 + 1e-15 / (1e-6 + abs(x - 41.7)))

        self.assertAlmostEqual(
            xla_ops.measure(fn, like="neg", dtype="f64", domain=(1, 100)).worst.inputs[0],
            41.7,
            delta=1e-4,
        )

    def test_finds_the_zero_of_a_formula(self):
        def formula(x):
            return jnp.cos(x) - x

        m = xla_ops.measure(formula, like=formula, dtype="f64")
        self.assertAlmostEqual(m.worst.inputs[0], 0.7390851332151607, delta=1e-14)


def zeta_2(q):
    return lax.zeta(jnp.full_like(q, 2), q)


@absltest.skipUnless(
    on_cpu() and jax.__version__ == "0.10.2", "they were reported against this version"
)
@thorough
class ReportedFaultsTest(parameterized.TestCase):
    """Faults from public reports, found with no hint of where to look."""

    @parameterized.parameters(
        (jnp.log1p, "log1p", "f64", "jit", 30),
        (zeta_2, zeta_2, "f64", "jit", 1e15),
        (lax.erf, "erf", "f32", "jit", "range"),
        (lax.digamma, "digamma", "f32", "jit", "nan"),
        (jnp.remainder, "floor_mod", "f32", "jit", "zero_sign"),
        (jnp.log, "log", "f32", "jit", "flushed"),
        (jnp.power, "pow", "i8", "jit", "wrong"),
        (jnp.abs, "abs", "c64", "jit", "nan"),
        (lambda x: x.astype(jnp.bfloat16), "convert_to_bfloat16", "f64", "jit", 0.5),
        (lambda x: x / 1e9, lambda x: x / 1e9, "f32", "jit", 0.6),
        (jnp.divide, "div", "f32", "literal", 0.6),
        (jnp.divide, "div", "f32", "broadcast", 0.6),
        (derivative(jax.nn.sigmoid), derivative(jax.nn.sigmoid), "f64", "jit", 1e15),
    )
    def test_shows(self, fn, like, dtype, context, sign):
        m = xla_ops.measure(fn, like=like, dtype=dtype, context=context)
        if isinstance(sign, str):
            self.assertIn(sign, m.faults)
        else:
            self.assertGreater(m.max_ulp, sign)


class PlotTest(parameterized.TestCase):
    def test_the_curve_peaks_where_the_error_is_and_marks_the_bound_and_the_faults(self):
        fn = planted(planted(ops.neg, 3, -3.01), 1, np.nan)
        m = testing.assert_accurate(
            fn, like="neg", dtype="f16", domain=(0, 4), max_ulp=7, allow=["nan"]
        )
        (axes,) = m.plot().axes
        self.assertAlmostEqual(
            max(axes.patches, key=lambda bar: np.nan_to_num(bar.get_height())).get_x(), 0.75
        )
        self.assertContainsSubset(
            ["bound: 7", "nan: 1", "worst, at 3.0"], axes.get_legend_handles_labels()[1]
        )

    @parameterized.parameters(("atan2", "f32"), ("sqrt", "c64"), ("is_nan", "f8e4m3fn"))
    @thorough
    def test_the_command_line_writes_a_picture(self, name, dtype):
        path = scratch(self) / "plot.png"
        self.assertEqual(
            run_cli("measure", name, "--dtype", dtype, "--inputs", 999, "--plot", path)[0], 0
        )
        self.assertStartsWith(path.read_bytes(), b"\x89PNG")


if __name__ == "__main__":
    absltest.main()
