"""Every result that was computed is judged, and only those with a right answer count."""

import re
import shlex

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax.experimental import pallas as pl

import xla_ops
from tests.helpers import check, replace_op, run_cli, scratch, thorough
from xla_ops import derivative, testing
from xla_ops.engine.measure import prepare


def wrong_at(index, function=jnp.negative):
    return lambda *operands: function(*operands).at[index].set(np.nan)


def command_in(text):
    return shlex.split(next(line for line in text.splitlines() if "xla-ops measure" in line))[1:]


class PlacesTest(parameterized.TestCase):
    @parameterized.parameters(
        ({"dtype": "f16"}, (65535,)),
        ({"dtype": "f16", "context": "eager"}, (65535,)),
        ({"dtype": "f16", "context": "constant", "shape": 2000}, (1999,)),
        ({"dtype": "f16", "shape": (40, 50)}, (39, 49)),
        ({"inputs": (np.float32([1, 2, 1.5]),), "shape": 5}, (4,)),
        ({"inputs": (np.float32([1]),), "shape": 6, "context": "constant"}, (5,)),
        ({"inputs": 10}, (65535,)),
        ({"inputs": "all"}, (2**21 - 1,)),
        ({"inputs": "all", "like": lambda x: -x}, (2**21 - 1,)),
    )
    def test_the_padding_is_judged(self, arguments, index):
        domain = (1, 2) if arguments.get("inputs") != "all" else (1, 1.02)
        m = xla_ops.measure(wrong_at(index), **{"like": "neg", "domain": domain} | arguments)
        self.assertEqual(m.faults["nan"].witness.index, index)

    @parameterized.parameters("literal", "broadcast")
    def test_beside_a_scalar(self, context):
        m = xla_ops.measure(
            wrong_at(1000, jnp.add), like="add", context=context, inputs=8, domain=(1, 2)
        )
        self.assertEqual((m.count, m.faults["nan"].witness.index), (8, (1000,)))

    @thorough
    def test_at_the_largest_size(self):
        def fn(x):
            return wrong_at(20000)(x) if x.shape == (32769,) else -x

        m = xla_ops.measure(fn, like="neg", context="sizes", inputs=3, domain=(1, 2))
        self.assertEqual((m.count, m.faults["nan"].witness.index), (3, (20000,)))

    @thorough
    def test_a_grid_that_covers_a_quarter_and_the_arguments_that_show_it_again(self):
        def kernel(x, out):
            out[...] = -x[...]

        def fn(x):
            block, out = pl.BlockSpec((128, 512), lambda i: (i, 0)), jax.typeof(x)
            out = jax.ShapeDtypeStruct(out.shape, out.dtype)
            return pl.pallas_call(
                kernel, out, grid=(1,), in_specs=[block], out_specs=block, interpret=True
            )(x)

        arguments = {"like": "neg", "dtype": "bf16", "shape": (512, 512), "max_ulp": 0}
        with self.assertRaisesRegex(AssertionError, r"index \[128, \d+\]") as raised:
            testing.assert_accurate(fn, **arguments)
        again = eval(f"dict({re.search('again with (.*)', str(raised.exception))[1]})")
        self.assertRaises(AssertionError, testing.assert_accurate, fn, **arguments, **again)

    @parameterized.parameters(
        ("jnp.where(jnp.arange(x.size) == 70000, 7, -x)", "--inputs all --domain 1 2", "--shape"),
        ("jnp.where(jnp.arange(x.size) == 40001, 7, -x)", "--dtype f16", "--at"),
        ("-jnp.roll(x, 128)", "--dtype f16", "--inputs"),
    )
    @thorough(except_for=["0"])
    def test_a_reproducer_fails_too(self, body, words, flag):
        (path := scratch(self) / "mine.py").write_text(
            f"import jax.numpy as jnp\nf = lambda x: {body}"
        )
        out = run_cli("measure", f"{path}:f", "--like", "neg", "--max-ulp", 0, *words.split())[1]
        self.assertIn(flag, command_in(out))
        self.assertEqual(run_cli(*command_in(out))[0], 1)

    def test_a_check_s_reproducer_where_results_come_from_other_places(self):
        replace_op(self, "neg", lambda x: -jnp.roll(x, 2))
        for finding in check("neg", "f16").results[0].findings:
            self.assertEqual(run_cli(*command_in(finding.command))[0], 1)

    @parameterized.parameters("int8", "f8e5m2")
    def test_a_kernel_that_reads_the_first_block_each_time(self, dtype):
        with self.assertRaises(AssertionError):
            testing.assert_accurate(
                lambda x: -jnp.resize(x[:1024], x.shape), like="neg", dtype=dtype, max_ulp=0
            )

    def test_replay(self):
        replace_op(self, "neg", wrong_at(1001))
        (path := scratch(self) / "neg.csv").write_text("1\n2\n")
        self.assertIn("device nan", run_cli("replay", path)[1])


class NoDerivativeTest(parameterized.TestCase):
    def test_is_counted_apart(self):
        m = xla_ops.measure(derivative("log"), dtype="f16", domain=(-2, 2))
        self.assertEqual((m.count, m.no_derivative), (2**14, 2**14 + 2))
        self.assertIn("16,386 more, where there is no derivative", str(m))

    @parameterized.parameters(derivative("log"), jnp.ones_like, lambda x: x * np.nan)
    def test_a_sweep_counts_the_same(self, fn):
        experiment = prepare(fn, like=derivative("log"), inputs="all", domain=(-1e-40, 1e-40))
        for m in (experiment.measure(), experiment.measure(host_only=True)):
            self.assertEqual((m.count, m.no_derivative), (71362, 71364))

    @parameterized.parameters((np.nan, 1.0, "nan"), (np.nan, np.nan, "flushed"))
    def test_flushing_explains_only_the_result_at_zero(self, value, at_zero, kind):
        def slope(x):
            is_zero = jax.lax.bitcast_convert_type(x, np.uint32) == 0
            return jnp.where(is_zero, at_zero, jnp.where(x < 1e-30, value, 1.0))

        m = xla_ops.measure(slope, like=derivative("abs"), inputs=(np.float32([1e-40, 1]),))
        self.assertEqual(list(m.faults), [kind])

    @parameterized.parameters((lambda g: g, True), (jnp.ones_like, False), (jnp.abs, False))
    def test_a_rule_must_use_its_cotangent(self, use, passes):
        sine = jax.custom_vjp(lambda x: jnp.sin(x))
        sine.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (use(g) * jnp.cos(x),))
        m = xla_ops.measure(derivative(sine), like=derivative("sin"), dtype="f16")
        self.assertEqual(m.max_ulp < 1, passes)

    def test_nothing_judged_is_no_pass(self):
        with self.assertRaisesRegex(AssertionError, "nothing was judged"):
            testing.assert_accurate(
                lambda x: x * 0 + 7, like=derivative("log"), domain=(-2, -1), max_ulp=0.5
            )


class LimitsTest(parameterized.TestCase):
    @parameterized.parameters(
        ({"inputs": 10**15}, r"limit is 2\^36"),
        ({"inputs": "all", "context": "literal"}, "at most 1,024, not 65,536"),
        ({"inputs": 2**30, "context": "broadcast"}, r"at most 2\^24"),
    )
    def test_is_refused_before_anything_runs(self, arguments, message):
        with self.assertRaisesRegex(ValueError, message):
            xla_ops.measure(self.fail, like="add", dtype="f16", **arguments)


if __name__ == "__main__":
    absltest.main()
