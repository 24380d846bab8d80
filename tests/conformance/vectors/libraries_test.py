"""The test files of CORE-MATH, musl, CPython and glibc."""

import dataclasses
from unittest import mock

import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from flint import arb
from jax import lax

from tests.helpers import assert_identical, planted, replace_op, run_cli, scratch, thorough
from xla_ops import catalog, ops
from xla_ops.catalog.library import library
from xla_ops.catalog.record import lossless
from xla_ops.conformance.config import Config
from xla_ops.conformance.vectors import c_names, files, text
from xla_ops.engine.inputs.choices import CHUNK
from xla_ops.numbers import formats
from xla_ops.numbers.reals import Undecided

CORE_MATH = """\
# y,x
0x1.8p1,-0x1p+2 # a remark, with 0x1p0 in it

+0,-inf
-snan, 0xc.8p-3 47
1.5 nan
"""
MUSL = """\
// T(RN, 0x1p+0, 0x1p+9, 0x0p+0, 0)
#if FLT_EVAL_METHOD == 0
T(RN,      0x1p+2,        0x1p+1,  0x0p+0, 0) // exact
T(RU,      0x1p+1, 0x1.6a09e8p+0,  0x1p-1, INEXACT)
#endif
/* T(RN, 0x1p+0, 0x1p+9, 0x0p+0, 0)
*/ T(RN,  0x1p+1f, 0x1.6a09e6p+0f, -0x1p-3, INEXACT|UNDERFLOW)
#if 0
T(RN, 0x1p+0, 0x1p+9, 0x0p+0, 0)
#endif
T(RN,    -FLT_MAX,           nan,  0x0p+0, INVALID)
"""
CPYTHON = """\
-- <id> <function> <input> -> <output> <flags>
------
a1 log2 8.0 -> 3.0
a2 log2 0.0 -> -inf     divide-by-zero
b1 sqrt -4.0 0.0 -> 0.0 2.0
b2 sqrt -inf nan -> nan -inf   ignore-imag-sign
c1 polar 1.0 0.0 -> 1.0 0.0
"""
GLIBC = """\
# Two functions.
hypot 3 4 xfail-rounding:ibm128-libgcc
= hypot downward binary32 0x3p+0 0x4p+0 : 0x5p+0 : inexact-ok
= hypot tonearest binary32 0x3p+0 0x4p+0 : 0x5p+0 :
= hypot tonearest dbl-64 0x3p+0 0x4p+0 : 0x5p+0 : xfail:ibm128-libgcc inexact-ok
= hypot tonearest intel96 0x3p+0L 0x4p+0L : 0x5p+0L : inexact-ok
= hypot tonearest binary32 0xf.fffffp+124 0xf.fffffp+124 : plus_infty : overflow errno-erange
cabs 3 4
= cabs tonearest binary32 0x3p+0 0x4p+0 : 0x5p+0 : inexact-ok
= lgamma tonearest binary32 0x1p+0 : 0x0p+0 1 : inexact-ok
= jn tonearest binary64 (-2147483647-1) 0x0p+0 : 0x0p+0 : inexact-ok
= add tonearest binary32:arg_fmt(0,1,0,1) 0x1p+0 0x1p+0 : 0x2p+0 :
"""
SAMPLES = {
    "atan2f.wc": CORE_MATH,
    "sqrtf.h": MUSL,
    "cmath_testcases.txt": CPYTHON,
    "auto-libm-test-out": GLIBC,
}


class FilesTest(parameterized.TestCase):
    def saved(self, name, content=None):
        (path := scratch(self) / name).write_bytes((content or SAMPLES[name]).encode())
        return path

    def read(self, name, content=None, op=None, dtype=None):
        return files.read(self.saved(name, content), op, dtype and formats.dtype_named(dtype))

    def replay(self, name, content=None, *words):
        return run_cli("replay", self.saved(name, content), *words)

    def summary(self, *args, **options):
        groups = self.read(*args, **options).groups
        return [(rows.op.name, rows.dtype.name, rows.lines.tolist()) for rows in groups]


class ReadingTest(FilesTest):
    def test_core_math(self):
        (rows,) = self.read("atan2f.wc").groups
        self.assertEqual(rows.lines.tolist(), [2, 4, 5, 6])
        assert_identical(rows.operands[0], np.float32([3, 0, np.nan, 1.5]))
        assert_identical(rows.operands[1], np.float32([-4, -np.inf, 1.5625, np.nan]))
        self.assertFalse(rows.has_expected.any())

    def test_core_math_from_a_spreadsheet(self):
        (rows,) = self.read("pow.wc", '"# x","y"\n"1.5","2"\n,\n3;4;\n').groups
        self.assertEqual([x.tolist() for x in rows.operands], [[1.5, 3], [2, 4]])

    def test_musl(self):
        contents = self.read("sqrtf.h")
        (rows,) = contents.groups
        self.assertEqual(rows.lines.tolist(), [3, 7, 11])
        assert_identical(rows.operands[0], np.float32([4, 2, np.finfo(np.float32).min]))
        assert_identical(rows.expected, np.float32([2, np.sqrt(2), np.nan]))
        self.assertEqual(
            [*contents.omissions()], ["1 row in a rounding mode other than to nearest"]
        )

    def test_cpython(self):
        self.assertEqual(
            self.summary("cmath_testcases.txt"),
            [("log2", "float64", [3, 4]), ("sqrt", "complex128", [5, 6])],
        )

    def test_glibc(self):
        self.assertEqual(
            self.summary("auto-libm-test-out"),
            [
                ("hypot", "float32", [4, 7]),
                ("hypot", "float64", [5]),
                ("abs", "complex64", [9]),
                ("lgamma", "float32", [10]),
            ],
        )
        self.assertEqual(
            [*self.read("auto-libm-test-out").omissions()],
            [
                "1 row in a rounding mode other than to nearest",
                "1 row in long double, or another type that is wider than float64",
                "1 row of jn: no op has its meaning",
                "1 row with a result in a narrower type than the operands",
            ],
        )

    @parameterized.parameters(*SAMPLES)
    def test_as_people_save_it(self, name):
        def facts(*args):
            contents = self.read(*args)
            arrays = [a for rows in contents.groups for a in (*rows.operands, rows.expected)]
            return [array.tobytes() for array in arrays], contents.left_out

        clean = SAMPLES[name]
        for content in (
            "\ufeff" + clean.replace("\n", "\r\n"),
            clean.replace("\n", "\r"),
            clean.upper(),
            clean.replace("\n", " \n\n\t\n  ").rstrip(),
            clean.replace(" ", "\t"),
        ):
            self.assertEqual(facts(name.upper(), content), facts(name), content)

    @parameterized.parameters(
        ("hypot", None, [4, 7, 5]),
        ("HYPOTF", None, [4, 7]),
        ("hypot", "f64", [5]),
        ("cabsf", None, [9]),
        ("ComplexAbs", None, [9]),
        (None, "c64", [9]),
    )
    def test_picks_from_a_file_of_several(self, op, dtype, lines):
        contents = self.read("auto-libm-test-out", op=op, dtype=dtype)
        self.assertEqual([line for rows in contents.groups for line in rows.lines], lines)
        self.assertEqual(len(lines) + contents.left_out.total(), 9)

    @parameterized.parameters(
        ("erf.wc", None, None, "erf", "float64"),
        ("erff (2).wc.txt", None, None, "erf", "float32"),
        ("ceil.wc", None, None, "ceil", "float64"),
        ("exp_bf16.wc", None, None, "exp", "bfloat16"),
        ("lgammaf_r.wc", None, None, "lgamma", "float32"),
        ("rintf.wc", None, None, "round_nearest_even", "float32"),
        ("cases.wc", "logf", None, "log", "float32"),
        ("expf.wc", "sigmoid", None, "logistic", "float32"),
        ("exp.wc", None, "f16", "exp", "float16"),
        ("expf.csv", None, None, "exp", "float32"),
        ("fabs.csv", None, None, "abs", "float64"),
        ("cases.csv", "cexpf", None, "exp", "complex64"),
    )
    def test_names(self, name, op, dtype, *right):
        self.assertEqual(self.summary(name, "1\n", op, dtype), [(*right, [1])])

    def test_only_the_same_meaning_counts(self):
        for op in (None, "remainder", "fmod"):
            self.assertEqual(self.summary("fmodf.wc", "5,3", op), [("remainder", "float32", [1])])
        for name in ("remainderf", "drem", "gamma", "frexp", "logb", "modf", "nexttoward"):
            self.assertIsNone(c_names.parse(name).op, name)
        self.assertIsNot(c_names.parse("fmax").op, catalog.find("maximum"))

    def test_follows_the_catalogue(self):
        record = dataclasses.replace(catalog.ALL["lgamma"], listed_as="gamma")
        with mock.patch.dict(catalog.ALL, gamma=record):
            self.assertEqual(self.summary("t", "g1 gamma 4 -> 6"), [("gamma", "float64", [1])])
            self.assertEqual(self.summary("tgammaf.wc", "4"), [("gamma", "float32", [1])])
            del catalog.ALL["gamma"]
            self.assertIn("1 row of tgamma: no op", self.replay("t", "g1 gamma 4 -> 6")[2])

    def test_a_value_that_would_change_is_left_out(self):
        contents = self.read("expf.wc", "1\n0x1p-1022\n0x1.0000001p0\n1e50\n0x1p99999\n0.1")
        assert_identical(contents.groups[0].operands[0], np.float32([1, 0.1]))
        self.assertEqual(
            [*contents.omissions()],
            ["4 rows with a value that its dtype cannot hold, the first in line 2"],
        )

    def test_the_quick_way_to_read_hex_loses_no_bit(self):
        digits = "0123456789abcdef"
        for word in (f"0x{a}.{'f' * 12}{b}p-999" for a in digits for b in digits):
            bits = len(f"{int(word[2:-5].replace('.', ''), 16):b}".rstrip("0"))
            self.assertEqual(text.number(word, formats.FLOAT64) is not None, bits <= 53, word)

    @parameterized.parameters(
        ("neg.wc", [0x7FF4 << 48, 0xFFF4 << 48, 0x7FF8 << 48, 0xFFF8 << 48]),
        ("negf.wc", [0x7FA00000, 0xFFA00000, 0x7FC00000, 0xFFC00000]),
        ("neg.csv", [0x7FA00000, 0xFFA00000, 0x7FC00000, 0xFFC00000]),
        ("negbf16.csv", [0x7FA0, 0xFFA0, 0x7FC0, 0xFFC0]),
    )
    def test_nans(self, name, patterns):
        (rows,) = self.read(name, "sNaN\n-snan\n+qnan\n-nan(0x1)").groups
        self.assertEqual(formats.bits(rows.operands[0]).tolist(), patterns)

    @parameterized.parameters(
        ("exp.wc", "1\n1,5", "line 2: exp of float64 takes 1 number.*has 2"),
        ("exp.wc", "0x1p0 0x1p1", "line 1: exp of float64 takes 1 number"),
        ("pow.wc", "1", "line 1: pow of float64 takes 2 number"),
        ("pow.wc", ",1", "line 1: ',' is not a value"),
        ("exp.wc", "\n0x1.gp0", "line 2: '0x1.gp0' is not a value"),
        ("exp.wc", "# nothing", "no row that can be replayed"),
        ("expl.wc", "1", "1 row in long double"),
        ("j0f.wc", "1", "1 row of j0f: no op has its meaning; .* give --op"),
        ("remainder.h", "T(RN, 5, 3, -1, 0, 0)", "the op `remainder` is C's fmod"),
        ("exp.h", "T(RN, 0, 1, 1, 0, 0)", "line 1: it has 5 values"),
        ("exp.h", "\nT(RN, 0, 1, 0", "line 2: it is not of the form"),
        ("exp.h", "\n/*\nT(RN, 0, 1, 0, 0)", "line 2: its comment or #if 0 never ends"),
        ("t", CPYTHON + "d1 exp 0.0 1.0", "line 8: it is not of the form"),
        ("t", CPYTHON + "d1 exp 0.0 -> 1.0 inexact", "line 8: exp of float64 takes 1"),
        ("t", GLIBC + "exp tonearest binary32 0x0p+0 : 0x1p+0 :", "line 13: it is not of the"),
        ("t", GLIBC + "= exp tonearest binary33 0x0p+0 : 0x1p+0 :", "line 13: 'binary33'"),
    )
    def test_what_cannot_be_read_is_named(self, name, content, message):
        status, out, err = self.replay(name, content)
        self.assertEqual((status, out), (2, ""))
        self.assertRegex(err, f"(?s){name}: .*{message}")

    def test_limits(self):
        with mock.patch.object(files, "MAX_ROWS", 2):
            self.assertIn("limit of 2 rows", self.replay("exp.wc", "1\n2\n3")[2])
        many = "".join(f"a f{number}x 1 -> 1\n" for number in range(100))
        self.assertIn("60 rows of yet other functions", self.replay("t", many)[2])


class JudgingTest(FilesTest):
    @parameterized.parameters(*SAMPLES)
    def test_a_sound_file(self, name):
        status, out, err = self.replay(name)
        self.assertEqual((status, err), (0, ""), out)
        self.assertEqual("left out: 1 row" in out, name != "atan2f.wc")

    @parameterized.parameters(
        ("sqrtf.h", "0x1.6a09e6p+0f", "0x1.6a09e8p+0f", 7),
        ("cmath_testcases.txt", "ignore-imag-sign", "ignore-real-sign", None),
        ("cmath_testcases.txt", "0.0 2.0", "-0.0 2.0", 5),
        ("cmath_testcases.txt", "0.0 2.0", "-0.0 2.0 ignore-real-sign", None),
        ("cmath_testcases.txt", "0.0 2.0", "-0.0 2.0 ignore-imag-sign", 5),
        ("cmath_testcases.txt", "-inf     divide-by-zero", "inf", 4),
        ("cmath_testcases.txt", "-inf     divide-by-zero", "inf ignore-sign", None),
        ("auto-libm-test-out", "plus_infty :", "minus_infty :", 7),
        ("auto-libm-test-out", "plus_infty :", "minus_infty : ignore-zero-inf-sign", None),
        ("auto-libm-test-out", "0x5p+0 :\n", "-0x5p+0 : ignore-zero-inf-sign\n", 4),
    )
    @thorough(except_for=["0", "1", "2"])
    def test_a_wrong_file(self, name, old, new, line):
        status, out, _ = self.replay(name, SAMPLES[name].replace(old, new))
        self.assertEqual(status, int(line is not None), out)
        if line:
            self.assertIn(f"the file is wrong on 1\n    line {line}: ", out)

    @thorough
    def test_a_wrong_device_beyond_the_first_chunk(self):
        replace_op(self, "floor", planted(ops.floor, 2, 7))
        status, out, _ = self.replay("floorf.wc", "0x0p0\n" * CHUNK + "1\n2\n")
        self.assertEqual(status, 1)
        self.assertIn(f"wrong on 1\n    line {CHUNK + 2}: at 2.0: device 7.0, right 2.0\n", out)

    def test_only_a_signalling_nan_may_give_nan(self):
        replace_op(self, "pow", lambda x, y: x + y)
        _, out, _ = self.replay("powf.h", "T(RN, snan, 0, nan, 0, 0)\nT(RN, nan, 0, nan, 0, 0)")
        self.assertIn("the device is wrong on 1\n    line 2: ", out)
        self.assertIn("the file is wrong on 1\n    line 2: ", out)

    def test_the_device_gets_a_signalling_nan(self):
        def tells(x):
            return jnp.where(lax.bitcast_convert_type(x, np.uint32) == 0x7FA00000, 7, -x)

        replace_op(self, "neg", tells)
        self.assertIn(
            "on 1\n    line 2: at snan: device 7.0", self.replay("negf.wc", "nan\nsnan")[1]
        )

    def test_an_operand_that_counts(self):
        real = lossless(np.ldexp, lambda x, n: x * arb(2) ** n)
        record = library("jnp.ldexp", "x * 2^n.", arity=2, counts=(1,), real=real)
        self.enterContext(mock.patch.dict(catalog.ALL, ldexp=record))
        self.enterContext(mock.patch.object(Config, "bound", return_value=0.5))
        rows = "T(RN, 0x1.8p+0, -2, 0x1.8p-2, 0, 0)\nT(RN, 1, 2147483648LL, inf, 0, OVERFLOW)"
        for name, content in (("scalblnf.h", rows), ("ldexp.csv", "x,n,result\n1.5,-2,0.375")):
            status, out, err = self.replay(name, content)
            self.assertEqual((status, err), (0, ""))
            self.assertRegex(out, "(?s)ldexp, float32: 1 rows.*the file is wrong on 0")

    def test_not_knowing_is_no_pass(self):
        def never(_):
            raise Undecided

        record = dataclasses.replace(catalog.ALL["neg"], real=lossless(np.negative, never))
        self.enterContext(mock.patch.dict(catalog.ALL, neg=record))
        status, out, _ = self.replay("neg.csv", "1,-1")
        self.assertEqual(status, 1)
        self.assertIn("the file is wrong on 0\n  the reference cannot decide 1\n", out)


if __name__ == "__main__":
    absltest.main()
