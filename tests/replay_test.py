"""Tables of other people's vectors."""

import pathlib

import numpy as np
from absl.testing import absltest, parameterized
from helpers import planted, replace_op, run_cli, scratch

from xla_ops import ops
from xla_ops.conformance import tables

NUMPY_SETS = sorted(
    pathlib.Path(np.__file__).parent.glob("_core/tests/data/umath-validation-set-*.csv")
)
CLEAN = "x,y,expected\n1.5,2,3.5\n-0.25,1e3,999.75\n0x1.8p+1,inf,inf\n"


class ReplayTest(parameterized.TestCase):
    def replay(self, text, *words, name="add.csv"):
        (path := scratch(self) / name).write_bytes(text.encode())
        return run_cli("replay", path, *words)

    @parameterized.named_parameters((f"_{path.stem.split('-')[-1]}", path) for path in NUMPY_SETS)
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
        ("x,y\n", "no row of values"),
        ("1,2,3,4\n", "need a header"),
    )
    def test_a_bad_row_is_named(self, text, message):
        status, out, err = self.replay(text)
        self.assertEqual((status, out), (2, ""))
        self.assertRegex(err, f"add.csv: .*{message}")

    def test_limits(self):
        self.assertIn("limit of 200,000 rows", self.replay("1,2\n" * (tables.MAX_ROWS + 1))[2])
        self.assertIn("limit of 16 MiB", self.replay("#" * (tables.MAX_BYTES + 1))[2])

    def test_a_name_that_is_no_op(self):
        self.assertIn("give --op", self.replay(CLEAN, name="vectors.csv")[2])


if __name__ == "__main__":
    absltest.main()
