"""Holds the fast form, the exact form and mpmath against each other."""

from math import inf, nan, pi

import mpmath
import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from tests.helpers import assert_identical, cases, thorough
from tests.numbers.second_opinion import MPMATH
from xla_ops import catalog
from xla_ops.engine.inputs.choices import Sample
from xla_ops.engine.inputs.spaces import Space
from xla_ops.engine.references.answers import answer
from xla_ops.numbers import formats, notation


def sample(op, dtype, size):
    domains = (op.arity > 1 and op.domains(dtype)) or [None] * op.arity
    spaces = [*map(Space, op.operands(dtype), domains)]
    return next(Sample(spaces, size // 8 if op.path else size, op.hard_inputs(dtype), 1).chunks())


def reference_of(op, dtype):
    return answer(op.name, op.operands(dtype)).reference


def has_float_result(op, dtype):
    return formats.is_inexact(op.result(dtype))


class FormsAgreeTest(parameterized.TestCase):
    @parameterized.named_parameters(cases(lambda op, dtype: not formats.needs_x64(dtype)))
    @thorough(except_for=["add_bfloat16", "add_float4_e2m1fn", "add_float8_e4m3"])
    def test_fast_and_exact(self, op, dtype):
        operands, reference, result = (
            sample(op, dtype, 4000),
            reference_of(op, dtype),
            op.result(dtype),
        )
        assert_identical(
            reference.rounded(operands, result), reference.rounded_exactly(operands, result)
        )

    @parameterized.named_parameters(
        cases(lambda op, d: d == formats.FLOAT32 and has_float_result(op, d))
    )
    @thorough(except_for=["add_float32", "exp_float32"])
    def test_the_fast_form_is_within_its_margin(self, op, dtype):
        operands, reference, result = (
            sample(op, dtype, 8000),
            reference_of(op, dtype),
            op.result(dtype),
        )
        fast, exact = reference.estimate(operands, result), reference.settle(operands, result)
        sure = np.isfinite(exact.units) & np.isfinite(fast.units) & (fast.margin < 1)
        sure &= ~fast.binade_in_doubt(formats.format_of(result))
        np.testing.assert_array_equal(fast.ulp[sure], exact.ulp[sure])
        gap = np.abs((fast.units[sure] - exact.units[sure]) + (fast.residue - exact.residue)[sure])
        self.assertTrue((gap <= 2 * fast.margin[sure] + 2.0**-27).all(), gap.max())

    @parameterized.named_parameters(
        cases(lambda op, d: d == formats.FLOAT32 and op.real and op.reference([d]).native)
    )
    @thorough(except_for=["add_float32"])
    def test_the_native_form(self, op, dtype):
        operands, reference = sample(op, dtype, 8000), op.reference([dtype])
        with np.errstate(all="ignore"):
            assert_identical(
                reference.native(*operands), reference.rounded(operands, op.result(dtype))
            )

    @parameterized.named_parameters(
        cases(
            lambda op, dtype: (
                dtype in formats.FLOATS
                and op.result(dtype) == dtype
                and op.name in MPMATH
                and not op.path
            )
        )
    )
    @thorough(except_for=["add_bfloat16", "exp_float16", "pow_float32"])
    def test_mpmath(self, op, dtype):
        """No neighbour of the reference is nearer to mpmath's value."""
        operands = [operand[300:] for operand in sample(op, dtype, 600)]
        want = xla_ops.reference(op.name, *operands)
        fmt = formats.FORMATS[dtype]
        columns = [*operands, want, *(fmt.unrank(fmt.rank(want) + step) for step in (-1, 1))]
        table = np.stack([formats.widen(column) for column in columns], axis=1)
        table = table[np.isfinite(table).all(axis=1) & (table[:, : op.arity + 1] != 0).all(axis=1)]
        self.assertGreater(len(table), 5)
        with mpmath.workprec(300):
            for *inputs, best, below, above in table.tolist():
                exact = MPMATH[op.name](*map(mpmath.mpf, inputs))
                if exact is None:
                    continue
                self.assertLessEqual(
                    abs(exact - best), min(abs(exact - below), abs(exact - above)), inputs
                )


class ValuesTest(parameterized.TestCase):
    @parameterized.parameters(
        ("exp", [-inf], 0.0), ("exp", [-1e4], 0.0), ("exp", [6e4], inf), ("log", [-0.0], -inf),
        ("log", [-1], nan), ("log", [1], 0.0), ("sin", [-0.0], -0.0), ("sin", [inf], nan),
        ("tanh", [-inf], -1), ("erf", [-0.0], -0.0), ("sign", [-0.0], -0.0), ("ceil", [-0.5], -0.0),
        ("round", [2.5], 3), ("round", [-0.25], -0.0), ("add", [-0.0, -0.0], -0.0), ("sub", [1, 1], 0.0),
        ("mul", [inf, 0], nan), ("div", [1, -0.0], -inf), ("maximum", [-0.0, 0.0], 0.0),
        ("minimum", [0.0, -0.0], -0.0), ("maximum", [nan, 1], nan), ("pow", [nan, 0], 1),
        ("pow", [1, nan], 1), ("pow", [-1, inf], 1), ("pow", [-0.0, -3], -inf), ("pow", [-8, 0.5], nan),
        ("pow", [-inf, 0.5], inf), ("atan2", [-0.0, -0.0], -pi), ("atan2", [inf, -inf], 3 * pi / 4),
    )  # fmt: skip
    def test_special_values(self, name, inputs, want):
        for dtype in formats.FLOATS:
            got = xla_ops.reference(name, *(np.array(value, dtype) for value in inputs))
            assert_identical(got, formats.rounded(want, dtype))

    @parameterized.parameters(
        ("add", "f64", [1, 2.0**-53], 1),
        ("add", "f64", [1, 2.0**-53 + 2.0**-105], 1 + 2.0**-52),
        ("pow", "f16", [169, 1.5], 2196),  # 2197 is a tie, which Arb never lands on exactly.
        ("pow", "f32", [2, -150], 0),
        ("mul", "f64", [5e-324, 1.5], 1e-323),
        ("cos", "f64", [6381956970095103 * 2.0**797], -4.687165924254628e-19),
    )
    def test_hard_roundings(self, name, dtype, inputs, want):
        dtype = formats.dtype_named(dtype)
        got = xla_ops.reference(name, *(np.array(value, dtype) for value in inputs))
        assert_identical(got, np.array(want, dtype))

    @parameterized.parameters(
        ("log1p", "f64", ["-0x1.a82136b16cf4fp-2"], "-0x1.11cbdaa6f412fp-1"),
        ("zeta", "f64", ["2", "-9.5"], "0x1.38a14790917e2p+3"),
        ("erf", "f32", ["0x1.dfb4ep+1"], "0x1.fffffcp-1"),
        ("digamma", "f32", ["0"], "-inf"),
        ("floor_mod", "f32", ["-6", "3"], "0"),
        ("log", "f32", ["0x1p-140"], "-0x1.842994p+6"),
        ("pow", "i8", ["2", "64"], "0"),
        ("abs", "c64", ["inf+nanj"], "inf"),
        ("convert_to_bfloat16", "f64", ["0x1.0100000001p+0"], "0x1.02p+0"),
        ("div", "f32", ["1e8", "1e9"], "0x1.99999ap-4"),
        ("div", "f32", ["41", "41"], "1"),
    )
    def test_inputs_from_public_bug_reports(self, name, dtype, inputs, want):
        self.assert_gives(name, dtype, inputs, want)

    @parameterized.parameters(
        ("digamma", ["-0"], "inf"), ("digamma", ["-2"], "nan"), ("lgamma", ["-2"], "inf"),
        ("lgamma", ["-inf"], "inf"), ("lgamma", ["2"], "0"), ("zeta", ["2", "-3"], "inf"),
        ("zeta", ["3", "-3"], "nan"), ("zeta", ["2.5", "-0.5"], "nan"), ("zeta", ["0.5", "1"], "nan"),
        ("rsqrt", ["-0"], "-inf"), ("atanh", ["-1"], "-inf"), ("erf_inv", ["1"], "inf"),
        ("log1p", ["-1"], "-inf"), ("hypot", ["nan", "-inf"], "inf"), ("remainder", ["-6", "3"], "-0"),
        ("floor_mod", ["6", "-3"], "-0"), ("floor_mod", ["-1", "inf"], "inf"), ("floor_div", ["1", "0.1"], "10"),
        ("nextafter", ["0", "-0"], "-0"), ("round_nearest_even", ["2.5"], "2"), ("expm1", ["-0"], "-0"),
    )  # fmt: skip
    def test_poles_and_signed_zeros(self, name, inputs, want):
        for dtype in ("f32", "f64"):
            self.assert_gives(name, dtype, inputs, want)

    @parameterized.parameters(
        ("sqrt", ["-4-0j"], "0-2j"), ("sqrt", ["-4+0j"], "0+2j"), ("sqrt", ["nan+infj"], "inf+infj"),
        ("sqrt", ["-inf-1j"], "0-infj"), ("log", ["-0-0j"], f"-inf-{pi}j"), ("log", ["nan+infj"], "inf+nanj"),
        ("exp", ["nan-0j"], "nan-0j"), ("exp", ["-inf+2j"], "-0+0j"), ("exp", ["1+infj"], "nan+nanj"),
        ("mul", ["inf+infj", "1+0j"], "inf+infj"), ("div", ["1-1j", "0+0j"], "inf-infj"),
        ("div", ["inf+nanj", "1+1j"], "inf-infj"), ("div", ["1+1j", "inf+nanj"], "0+0j"),
    )  # fmt: skip
    def test_annex_g(self, name, inputs, want):
        for dtype in ("c64", "c128"):
            self.assert_gives(name, dtype, inputs, want)

    @parameterized.parameters("mul", "div", "exp", "log", "sqrt", "abs")
    def test_complex_values_against_mpmath(self, name):
        op = catalog.ALL[name]
        operands = np.random.default_rng(0).normal(0, 3, (op.arity, 100, 2)).view(complex)[..., 0]
        with mpmath.workprec(300):
            want = [complex(MPMATH[name](*map(mpmath.mpc, point))) for point in operands.T.tolist()]
        np.testing.assert_array_equal(xla_ops.reference(name, *operands), want)

    def assert_gives(self, name, dtype, inputs, want):
        got = xla_ops.reference(
            name, *(notation.parse(word, formats.dtype_named(dtype)) for word in inputs)
        )
        assert_identical(got, notation.parse(want, got.dtype))

    def test_broadcasts_and_takes_scalars(self):
        got = xla_ops.reference("AddV2", np.float16([[1], [2]]), 0.5)
        assert_identical(got, np.float16([[1.5], [2.5]]))
        self.assertEqual(xla_ops.reference("exp", np.zeros((2, 0))).shape, (2, 0))


if __name__ == "__main__":
    absltest.main()
