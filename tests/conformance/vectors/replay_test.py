"""Tables of other people's vectors."""

import pathlib

import numpy as np
from absl.testing import absltest, parameterized

from tests.helpers import assert_identical, planted, replace_op, run_cli, scratch, thorough
from xla_ops import catalog, ops
from xla_ops.conformance.vectors import tables
from xla_ops.numbers import formats, notation

NUMPY_SETS = sorted(
    pathlib.Path(np.__file__).parent.glob("_core/tests/data/umath-validation-set-*.csv")
)
CLEAN = "x,y,expected\n1.5,2,3.5\n-0.25,1e3,999.75\n0x1.8p+1,inf,inf\n"


class ReplayTest(parameterized.TestCase):
    def replay(self, text, *words, name="add.csv"):
        (path := scratch(self) / name).write_bytes(text.encode())
        return run_cli("replay", path, *words)

    @parameterized.named_parameters((f"_{path.stem.split('-')[-1]}", path) for path in NUMPY_SETS)
    @thorough(except_for=["exp"])
    def test_numpys_own(self, path):
        _, out, err = run_cli("replay", path)
        self.assertEqual(err, "")
        self.assertRegex(out, r"(?s)float32: [\d,]+ rows.*float64: [\d,]+ rows")
        self.assertNotRegex(out, "is wrong on [1-9]")

    def test_tells_a_wrong_device_from_a_wrong_file(self):
        replace_op(self, "neg", planted(ops.neg, 2, 7))
        status, out, _ = self.replay("x,expected\n1,-1\n2,-2\n3,-3.5\n", "--op", "neg")
        self.assertEqual(status, 1)
        self.assertIn(
            "the device is wrong on 1\n    line 3: at 2.0: device 7.0, right -2.0, file -2.0\n", out
        )
        self.assertIn(
            "the file is wrong on 1\n    line 4: at 3.0: device -3.0, right -3.0, file -3.5\n", out
        )

    def test_inputs_alone(self):
        status, out, _ = self.replay("1\n2\n", "--dtype", "i8", name="neg.csv")
        self.assertEqual((status, out), (0, "neg, int8: 2 rows\n  the device is wrong on 0\n"))

    def test_a_value_is_as_exact_as_its_digits(self):
        for expected, status in (("2.718282", 0), ("2.718283", 1), ("2.718281828459045", 0)):
            self.assertEqual(
                self.replay(f"1,{expected}", "--dtype", "f64", name="exp.csv")[0], status
            )

    @parameterized.parameters(
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").upper(),
        CLEAN.replace(",", " , "),
        "# from 2 runs, in all\n#TODO! more\n" + CLEAN,
        CLEAN.partition("\n")[2],
        "My vectors,,\n,,\n" + CLEAN.replace("\n", "\n,,\n"),
        "sep=;\nx;y;expected\n1,5;2;3,5\n-0,25;1E+03;999,75\n0x1.8p+1;inf;inf\n",
        'Result,"Y",note,X\n3.5,2,"a, b",1.5\n999.75,1000,,\u22120.25\ninf,inf,c,3',
    )
    @thorough(except_for=["0", "1"])
    def test_as_people_save_it(self, text):
        self.assertEqual(self.replay(text), self.replay(CLEAN))
        self.assertIn("3 rows", self.replay(text)[1])

    @parameterized.parameters(
        (CLEAN + "1,two,3\n", "line 5: 'two' is not a value of float32"),
        (CLEAN + "#DIV/0!,2,3\n", "line 5: '#DIV/0!' is not a value"),
        ("x;y\n#N/A;#N/A\n1;2\n", "line 2: '#N/A' is not a value"),
        (CLEAN + "1\n", "line 5: it has no value for y"),
        (CLEAN + "1,2,3,4\n", "line 5: it has 4 values"),
        (CLEAN + "0x3f800000,1,2\n", "line 5: .*bit pattern or a number"),
        ("x;y\n1,500;2\n", "line 2: the comma in '1,500' could be"),
        ("x,,y\n1,99,2\n", "column 2 has values, such as 99, but a blank header"),
        (",x,y\n99,1,2\n", "column 1 has values"),
        ("x,y,,want\n1,2,99,3\n", "column 3 has values"),
        ("x,y,\n1,2,99\n", "line 2: it has 3 values"),
        ("want,x,y\nNA,NA,NA\n3,1,2\n", "line 2: 'NA' is not a value"),
        ("\r# note\r,,\r1,2\r\r1,two\r", "line 6: 'two'"),
        ("x,y\n", "no row of values"),
        ("1,2,3,4\n", "need a header"),
    )
    def test_a_bad_row_is_named(self, text, message):
        status, out, err = self.replay(text)
        self.assertEqual((status, out), (2, ""))
        self.assertRegex(err, f"add.csv: .*{message}")

    @parameterized.parameters(
        ("f32", "1e50,inf", "'1e50' is too large for float32"),
        ("f32", "-inf,1e50", "too large"),
        ("f64", "1e999999999999999999999", "too large"),
        ("f16", "65520.0", "too large"),
        ("f8e4m3fn", "inf", "too large for float8_e4m3fn, and would be read as nan"),
        ("f32", "-1e-50", "too small for float32, and would be read as -0.0"),
        ("f32", "0,1e-50", "too small"),
        ("f64", "1e-400", "too small"),
        ("f64", "0x1p-99999999999", "too small"),
        ("f32", "0x1.0000000000001p+0", "too many bits for float32, and would be read as 1.0"),
        ("f32", "-1,0x1.0000000000001p+0", "too many bits"),
        ("f32", "0x1.8p-149", "too many bits"),
        ("f64", "0x1.00000000000001p+0", "too many bits"),
        ("f32", "16777217", "too many digits for float32"),
        ("f64", "9007199254740993", "too many digits"),
        ("c64", "1+1e50j", "too large"),
        ("c64", "(1e-50+1j)", "too small"),
        ("c64", "1+0x1.0000001p+0j", "too many bits"),
        ("c64", "1-16777217j", "too many digits"),
        ("c64", "0x3f800000", "bit pattern or a number"),
        ("i8", "128", "not a value of int8"),
        ("u8", "1,-1", "not a value of uint8"),
        ("f32", "1,5,1e400", "too large"),
    )
    def test_a_value_that_would_change_is_refused(self, dtype, row, message):
        status, out, err = self.replay(f"x,want,tol\n{row}\n", "--op", "neg", "--dtype", dtype)
        self.assertEqual((status, out), (2, ""))
        self.assertRegex(err, f"line 2: .*{message}")

    @parameterized.parameters(
        ("3.141592653589793", np.pi),
        ("100000000000", 1e11),
        ("4294967296", 2.0**32),
        ("3.4028235e38", np.finfo(np.float32).max),
        ("1e-45", 2.0**-149),
        ("-0.0E-999", -0.0),
        ("-0x0.0p+0", -0.0),
        ("-0X1.FFFFFE0000000P+1", -(4 - 2.0**-22)),
        ("-Infinity", -np.inf),
    )
    def test_a_value_that_fits_is_read(self, text, value):
        (rows,) = tables.read(text, catalog.find("neg"), None)
        assert_identical(rows.operands[0], np.float32([value]))

    @parameterized.parameters(
        ("100,2.6881171e43", 0), ("-200,1.3838965e-87", 0), ("100,1e50", 2), ("-200,1e-50", 2)
    )
    def test_a_result_beyond_the_dtype_must_be_the_true_one(self, row, status):
        self.assertEqual(self.replay(row, name="exp.csv")[0], status)

    def test_elsewhere_a_value_is_rounded_and_only_once(self):
        for text, value in (("1e50", np.inf), ("0x1.00000100000000001p0", 1 + 2.0**-23)):
            assert_identical(notation.parse(text, formats.FLOAT32), np.float32(value))

    @parameterized.parameters(
        ",x,y\n0,1,2\n1,3,4\n", ",x,y,want\n7,1,2,3\n4,3,4,7\n", "x,,y\n1,,2\n3,,4\n"
    )
    def test_row_labels_and_gaps_need_no_header(self, text):
        status, out, _ = self.replay(text)
        self.assertEqual((status, out.partition(", max")[0]), (0, "add, float32: 2 rows"))

    def test_limits(self):
        self.assertIn("limit of 20,000 characters", self.replay("1," * 10_001)[2])
        self.assertIn("limit of 1,000 columns", self.replay("1," * 1_001)[2])
        self.assertIn("in its first 1,000 lines", self.replay("text\n" * 1_000 + "1,2")[2])
        self.assertIn("limit of 200,000 rows", self.replay("1,2\n" * (tables.MAX_ROWS + 1))[2])
        self.assertIn("limit of 16 MiB", self.replay("#" * (tables.MAX_BYTES + 1))[2])

    def test_a_name_that_is_no_op(self):
        self.assertIn("give --op", self.replay(CLEAN, name="vectors.csv")[2])


if __name__ == "__main__":
    absltest.main()
