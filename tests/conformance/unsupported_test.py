"""A case that a backend refuses fails, unless the config lists it as unsupported."""

import tomllib
import unittest

from absl.testing import absltest, parameterized

from tests.helpers import check, run_cli, scratch, thorough
from xla_ops import catalog, testing
from xla_ops.backends.interpreter import Interpreter
from xla_ops.conformance import config
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.records import storage


class Picky(Interpreter):
    """It has no int16, and can neither negate nor take an absolute value."""

    max_inputs = 64

    def compile(self, module):
        if any(word in module for word in ("xi16>", "stablehlo.negate", "stablehlo.abs")):
            raise NotImplementedError('no "such" thing')
        return super().compile(module)


PICKY = "tests.conformance.unsupported_test:Picky"


class UnsupportedTest(parameterized.TestCase):
    def listing(self, keys):
        path = scratch(self) / "mine.toml"
        path.write_text(f'extends = "base"\n[[unsupported]]\n{keys}\nreason = "planted"')
        return path

    @thorough
    def test_from_a_refusal_to_a_listing(self):
        draft, report = scratch(self) / "draft.toml", scratch(self) / "report.json"
        words = ["check", "--backend", PICKY, "--dtype=i8", "--dtype=i16", "--dtype=i32"]
        words += ["--op=add", "--op=neg", "--op=abs"]
        status, out, _ = run_cli(*words, "--suggest-config", draft, "--report", report)
        self.assertEqual(status, 1)
        self.assertIn("2 pass, 7 fail", out)
        self.assertFalse(storage.read_report(report).ok)
        whole_dtype, some_ops = tomllib.loads(draft.read_text())["unsupported"]
        self.assertEqual((whole_dtype.get("ops"), whole_dtype["dtypes"]), (None, ["int16"]))
        self.assertEqual((some_ops["ops"], some_ops["dtypes"]), (["neg", "abs"], ["int8", "int32"]))
        status, out, _ = run_cli(*words, "--config", draft)
        self.assertEqual((status, "STALE" in out), (0, False))
        self.assertIn("2 pass, 7 skipped", out)

    @parameterized.parameters(
        ('ops = ["neg"]', "skipped"),
        ('dtypes = ["int8"]', "skipped"),
        ('ops = ["add"]', "fail"),
        ('ops = ["neg"]\ndtypes = ["int32"]', "fail"),
        ('ops = ["neg"]\ncontexts = ["literal"]', "fail"),
        ('ops = ["neg"]\nbackends = ["iree"]', "fail"),
        ('ops = ["neg"]\njax = "<0.1"', "fail"),
    )
    @thorough
    def test_an_entry_covers_only_what_it_selects(self, keys, verdict):
        (result,) = check("neg", "i8", config=self.listing(keys), backend=Picky).results
        self.assertEqual(result.verdict, verdict)

    @thorough
    def test_a_dtype_alone_covers_conversions_to_it(self):
        op = catalog.ALL["convert_to_int16"]
        for keys, covers in (("", True), ('ops = ["convert"]', False)):
            loaded = config.load(self.listing(f'dtypes = ["int16"]\n{keys}'))
            self.assertEqual(bool(loaded.listing(op, formats.FLOAT32)), covers)

    @thorough
    def test_what_compiles_is_judged_and_its_entry_is_stale(self):
        (result,) = check("add", "i8", config=self.listing('ops = ["add"]'), backend=Picky).results
        self.assertEqual(result.verdict, "pass")
        self.assertRegex(result.stale[0], "now compiles.*planted")

    @thorough
    def test_what_crashes_is_not_run(self):
        backend = Interpreter()
        backend.compile = absltest.mock.Mock()
        path = self.listing('ops = ["add"]\nrun = false')
        (result,) = check("add", "i8", config=path, backend=backend).results
        self.assertEqual((result.verdict, backend.compile.called), ("skipped", False))
        self.assertIn("not run: planted", result.reason)

    def test_a_refused_rounded_op_fails(self):
        backend = Interpreter()
        backend.compile = absltest.mock.Mock(side_effect=NotImplementedError)
        report = check("sqrt", "f16", backend=backend, rounded=True)
        self.assertEqual({result.verdict for result in report.results}, {"fail"})

    @thorough
    def test_the_catalogue_suite_fails_too(self):
        path = self.listing('ops = ["abs"]')
        suite = testing.catalogue_suite(["neg", "abs"], "i8", config=path, backend=Picky)
        unittest.defaultTestLoader.loadTestsFromTestCase(suite).run(ran := unittest.TestResult())
        self.assertEqual((len(ran.failures), len(ran.skipped), ran.errors), (1, 1, []))

    @parameterized.parameters(
        ("", "name the ops"),
        ("ops = []", "empty list"),
        ('ops = ["nge"]', r"unsupported\[0\].ops"),
        ('contexts = ["jet"]', "context"),
    )
    @thorough
    def test_a_bad_entry_is_named(self, keys, words):
        with self.assertRaisesRegex(UsageError, words):
            config.load(self.listing(keys))


if __name__ == "__main__":
    absltest.main()
