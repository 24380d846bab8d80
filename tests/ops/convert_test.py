"""Conversions, and the check's handling of the rare dtypes."""

import math
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from tests.helpers import assert_identical, check, replace_op, scratch
from tests.numbers import slow_rounding
from xla_ops import catalog, ops, testing
from xla_ops.conformance import cases, config
from xla_ops.engine.inputs.spaces import Space
from xla_ops.engine.metrics.judge import judge
from xla_ops.engine.targets import devices
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.records import serialization

F4, INT4, E8M0 = map(formats.dtype_named, ("f4e2m1fn", "i4", "f8e8m0fnu"))
EDGES = np.float32([math.nan, math.inf, -math.inf, 1e9, -1e9, 2.5, 3.5, -0.75])


class MeaningTest(parameterized.TestCase):
    @parameterized.product(
        target=[*formats.FLOAT8S, formats.BFLOAT16, *formats.ALL_INTEGERS],
        verb=["convert", "saturate"],
    )
    def test_both_forms_agree_with_the_slow_twin(self, target, verb):
        op, rng = catalog.ALL[f"{verb}_to_{target}"], np.random.default_rng(0)
        twin = slow_rounding.to_float if target in formats.FORMATS else slow_rounding.to_integer
        for source in {formats.FLOAT64, INT4, np.dtype("i8"), np.dtype("u8")} - {target}:
            x = np.concatenate([Space(source).specials(), Space(source).draw(40, rng)])
            if source == formats.FLOAT64:
                x = np.append(x, [2.0**63, -(2.0**63), 2.0**64, 127.5, -128.5, -0.9, 255.9, 464])
            want = [twin(v, target, verb == "saturate") for v in formats.widen(x).tolist()]
            held = np.array([1 if w is None else w for w in want], object)
            wide = float if target in formats.FORMATS else "i8" if held.min() < 0 else "u8"
            for exact in (False, True):
                judged = judge(
                    op.reference([source]), [x], held.astype(wide).astype(target), exact=exact
                )
                self.assertEqual(judged.unspecified.tolist(), [w is None for w in want])
                self.assertEmpty(judged.faults)
                self.assertLessEqual(judged.error.max(), 0.5)

    @parameterized.parameters(
        ("f8e4m3fn", [math.nan, 448, -448, 448, -448, 2.5, 3.5, -0.75]),
        ("f8e5m2", [math.nan, 57344, -57344, 57344, -57344, 2.5, 3.5, -0.75]),
        ("f8e8m0fnu", [math.nan, 2.0**127, 2.0**-127, 2**30, 2.0**-127, 2, 4, 2.0**-127]),
        ("i4", [0, 7, -8, 7, -8, 2, 4, -1]),
        ("u8", [0, 255, 0, 255, 0, 2, 4, 0]),
    )
    def test_saturation(self, name, values):
        want = np.array(values).astype(formats.dtype_named(name))
        assert_identical(ops.convert(EDGES, name, saturate=True), want)
        assert_identical(xla_ops.reference("saturate", EDGES, name), want)

    def test_a_python_int_may_be_large_for_a_float(self):
        assert_identical(ops.convert(2**40, "f32"), np.float32(2**40))

    @parameterized.parameters(("i8", 128), ("u8", -1), ("f4e2m1fn", math.nan))
    def test_the_reference_invents_no_result(self, dtype, value):
        with self.assertRaisesRegex(UsageError, "cannot hold the result"):
            xla_ops.reference("convert", np.float32(value), dtype)

    @parameterized.parameters((INT4, 8), (F4, math.nan), (E8M0, 0))
    def test_a_scalar_that_the_dtype_lacks_is_refused(self, dtype, scalar):
        self.assertRaisesRegex(ValueError, "does not fit", ops.add, np.ones(1, dtype), scalar)


class MeasureTest(parameterized.TestCase):
    def test_reports_what_is_not_judged(self):
        def cast(x):
            return jnp.where(jnp.abs(x.astype(np.float32) + 0.5) < 8.5, x, 5).astype(INT4)

        found = xla_ops.measure(cast, like="convert_to_int4", dtype="f8e5m2")
        inside = int(
            (np.abs(slow_rounding.every_value(np.dtype(jnp.float8_e5m2)) + 0.5) < 8.5).sum()
        )
        self.assertEqual((found.count, found.unspecified.count), (inside, 256 - inside))
        self.assertEqual([int(example.got) for example in found.unspecified.examples], [5])
        self.assertEmpty(found.faults)

    @parameterized.parameters(
        ("saturate_to_int8", lambda x: jnp.clip(x, -128, 127).astype(np.int8), "wrong"),
        ("saturate_to_int8", lambda x: jnp.clip(jnp.round(x), -127, 127).astype(np.int8), "wrong"),
        ("saturate_to_float8_e4m3fn", lambda x: x.astype(jnp.float8_e4m3fn), "nan"),
        ("convert_to_int32", lambda x: jnp.floor(x).astype(np.int32), "wrong"),
    )
    def test_finds_a_wrong_quantiser(self, like, fn, kind):
        self.assertIn(kind, xla_ops.measure(fn, like=like).faults)

    def test_finds_an_integer_that_is_rounded_twice(self):
        def twice(x):
            return jax.lax.reduce_precision(x.astype(np.float32), 8, 23).astype(jnp.bfloat16)

        self.assertGreater(
            xla_ops.measure(twice, like="convert_to_bfloat16", dtype="i32").max_ulp, 0.5
        )

    def test_compare_refuses_a_result_that_may_have_no_value(self):
        with self.assertRaisesRegex(UsageError, "cannot hold every result"):
            xla_ops.compare(lambda x: x.astype(E8M0), np.ones(4, np.float32), like=lambda x: x)

    @parameterized.parameters(F4, E8M0)
    def test_is_stored_and_plotted(self, dtype):
        found = xla_ops.measure(lambda x: x, like="sqrt", dtype=dtype)
        self.assertGreater(found.max_ulp, 0.5)
        self.assertEqual(
            str(serialization.from_json(serialization.to_json(found), type(found))), str(found)
        )
        found.plot(path := scratch(self) / "plot.png")
        self.assertTrue(path.exists())


class CheckTest(parameterized.TestCase):
    def test_a_quick_check_tries_every_conversion_and_every_dtype(self):
        quick = cases.select(None, None, "quick")
        self.assertEqual({case.op for case in quick}, set(catalog.ALL))
        self.assertEqual({case.dtype for case in quick}, set(formats.DTYPES))

    def test_a_rare_case_runs_if_it_is_named_or_at_full_depth(self):
        for dtypes, depth, runs in (
            (None, "quick", False),
            (F4, "quick", True),
            (None, "full", True),
        ):
            self.assertEqual(F4 in {c.dtype for c in cases.select("tan", dtypes, depth)}, runs)

    def test_what_the_compiler_refuses_fails(self):
        def refused(x):
            return jax.ffi.ffi_call("no_such_kernel", x)(x)

        replace_op(self, "neg", refused)
        (result,) = check("neg", F4).results
        self.assertEqual(result.verdict, "fail")
        self.assertRegex(result.reason, "cannot compile it: .*no_such_kernel")

    def test_any_other_failure_is_an_error(self):
        replace_op(self, "neg", mock.Mock(side_effect=ValueError("mine")))
        self.assertEqual(check("neg", F4).results[0].verdict, "error")

    def test_a_device_keeps_the_subnormals_that_it_can_multiply(self):
        self.assertFalse(devices.flushes(jax.devices("cpu")[0], F4))

    def test_a_group_in_a_deviation_excuses_no_rare_dtype(self):
        entry = '[[deviation]]\nmax_ulp = 3\nwitness = ["1"]\ncause = "planted"\n'
        (path := scratch(self) / "mine.toml").write_text(
            f'bounds.neg = {{ narrow = 7 }}\n{entry}ops = ["neg"]\ndtypes = ["narrow"]\n'
            f'{entry}ops = ["convert"]\ndtypes = ["float64"]\n'
        )
        mine = config.load(path)
        narrow, convert = mine.deviations
        self.assertEqual(
            [*map(str, narrow.exemptions)], ["float8_e4m3fn", "float8_e5m2", "float16", "bfloat16"]
        )
        self.assertCountEqual(convert.ops, [f"convert_to_{d}" for d in formats.COMMON_FLOATS])
        self.assertEqual(mine.bound(catalog.ALL["neg"], F4), 7)


class AssertionsTest(testing.TestCase):
    @parameterized.parameters((F4, 6, 100.0), (F4, 0, math.nan), (E8M0, 2.0**-127, 1e-60))
    def test_a_python_float_is_not_clamped_into_a_match(self, dtype, got, want):
        self.assertAllEqual(np.array([got], dtype), float(got))
        self.assertRaises(AssertionError, self.assertAllEqual, np.array([got], dtype), want)


if __name__ == "__main__":
    absltest.main()
