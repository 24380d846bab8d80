"""Other backends than XLA."""

import importlib.util
import json
import os
import platform
import sys
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from tests.helpers import (
    ROOT,
    assert_identical,
    check,
    lacks,
    replace_op,
    run_cli,
    scratch,
    thorough,
)
from xla_ops import testing
from xla_ops.backends.interpreter import Interpreter
from xla_ops.conformance.workers import machine
from xla_ops.engine import recording
from xla_ops.engine.targets.devices import x64_for
from xla_ops.engine.targets.elementwise import CONTEXTS
from xla_ops.engine.targets.foreign import find_backend
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.records import storage
from xla_ops.reporting import text

EXAMPLE = f"{ROOT / 'examples/numpy_backend.py'}:NumPy"
needs_iree = absltest.skipUnless(importlib.util.find_spec("iree"), "needs the extra `iree`")


class Altered(Interpreter):
    """The interpreter, with something done to its first result."""

    def __init__(self, change):
        self.change = change

    def compile(self, module):
        run = super().compile(module)
        return lambda *arrays: [self.change(run(*arrays)[0])]


class Unruly(Interpreter):
    def compile(self, module):
        if "stablehlo.negate" in module:
            os.abort()
        if "stablehlo.abs" in module:
            time.sleep(600)
        return super().compile(module)


class InterpreterTest(parameterized.TestCase):
    @parameterized.parameters(dtype.name for dtype in formats.DTYPES)
    def test_every_dtype_comes_back_as_it_went(self, name):
        if lacks(dtype := formats.dtype_named(name)):
            self.skipTest("this jax lacks it")
        x = np.array([[1, 2], [4, 1]]).astype(dtype) * np.ones((), dtype)
        x = (x - 3j if dtype.kind == "c" else x).astype(dtype)
        with x64_for(dtype):
            run = find_backend("stablehlo").jit(lambda x: (x.T, x[0, 1]))
            for got, want in zip(run(x), (x.T, x[0, 1]), strict=True):
                assert_identical(got, want)

    def test_it_keeps_subnormals_and_says_that_it_is_slow(self):
        found = xla_ops.measure("mul", backend="StableHLO")
        self.assertEqual((found.faults, found.count, found.max_ulp), ({}, 4096, 0.5))
        self.assertRegex(str(found), r"on stablehlo(.|\n)*takes at most 4,096 inputs")

    @parameterized.parameters(c for c in CONTEXTS if c != "eager")
    def test_every_context_runs_on_the_backend(self, context):
        options = {"context": context, "inputs": 8}
        self.assertEmpty(xla_ops.measure("mul", backend="stablehlo", **options).faults)
        wrong = Altered(lambda got: np.full_like(got, np.nan))
        with absltest.mock.patch.object(wrong, "max_inputs", 64):
            self.assertIn("nan", xla_ops.measure("mul", backend=wrong, **options).faults)

    def test_a_large_constant_is_part_of_the_module(self):
        table = jnp.arange(4096.0)
        run = find_backend("stablehlo").jit(lambda i: table[i])
        assert_identical(run(np.int32([7, 4000])), np.float32([7, 4000]))

    def test_compare(self):
        arguments = jax.nn.softmax, jax.ShapeDtypeStruct((2, 16), "float32")
        self.assertEqual(xla_ops.compare(*arguments, backend="stablehlo").verdict, "pass")
        with self.assertRaisesRegex(AssertionError, "wrong(.|\n)*tells nothing of"):
            testing.assert_matches(*arguments, backend=Altered(lambda got: got * np.float32(1.01)))

    def test_an_op_that_would_abort_it_is_refused(self):
        with self.assertRaisesRegex(UsageError, "cannot compile it: it has no stablehlo.fft"):
            find_backend("stablehlo").jit(jnp.fft.fft)(np.ones(4, np.complex64))


class IreeTest(absltest.TestCase):
    @needs_iree
    @thorough
    def test_a_check_names_it_and_skips_what_it_lacks(self):
        report = check("add", ["f64", "int4"], backend="iree")
        self.assertEqual([r.verdict for r in report.results], ["pass", "skipped"])
        self.assertEqual(report.environment.backend, "iree")
        self.assertRegex(report.environment.backend_version, r"^\d+\.\d+")

    @needs_iree
    @absltest.skipUnless(platform.machine() == "x86_64", "its config was measured there")
    @thorough
    def test_its_config_describes_its_faults_and_no_others(self):
        report = check(["sin", "segment_sum"], ["f16", "f64"], backend="iree")
        verdicts = [(r.verdict, r.stale) for r in report.results]
        self.assertEqual(verdicts, [("known", ()), ("skipped", ()), ("skipped", ())])
        self.assertFalse(check("sin", "f16", backend="iree", strict=True).ok)
        replace_op(self, "sin", lambda x: jnp.sin(x) * 1.01)
        self.assertFalse(check("sin", "f16", backend="iree").ok)

    @needs_iree
    def test_a_refusal_has_its_compiler_s_words(self):
        with self.assertRaisesRegex(NotImplementedError, "no_such_op"):
            find_backend("iree").backend.compile("func.func @main() { stablehlo.no_such_op }")


class OwnBackendTest(parameterized.TestCase):
    @thorough
    def test_the_example_is_short_and_is_checked(self):
        self.assertLess(len((ROOT / "examples/numpy_backend.py").read_text().splitlines()), 30)
        path = scratch(self) / "r.json"
        words = "--op", "add", "--op", "sqrt", "--op", "floor", "--dtype", "f16", "--report", path
        status, out, _ = run_cli("check", "--backend", EXAMPLE, *words)
        report = storage.read_report(path)
        self.assertEqual((status, report.environment.backend), (1, EXAMPLE))
        self.assertEqual([r.verdict for r in report.results], ["pass", "pass", "fail"])
        self.assertIn("it has no floor", out)

    def test_a_sweep_runs_on_it(self):
        options = {"inputs": "all", "domain": (0, 1e-39), "backend": EXAMPLE}
        found = xla_ops.measure("sqrt", **options)
        self.assertEqual((found.exhaustive, found.faults), (True, {}))
        self.assertGreater(found.count, 1 << 19)

    @thorough
    def test_a_failure_s_command_names_it_and_a_config_extends_for_it(self):
        folder = scratch(self)
        (folder / "b.py").write_text(
            "from tests.engine.targets.foreign_test import Altered, np\n"
            "backend = Altered(lambda got: np.where(got == 3, got + 1, got))"
        )
        words = "check", "--op", "neg", "--dtype", "i8", "--backend", f"{folder}/b.py:backend"
        status, out, _ = run_cli(*words, "--suggest-config", path := folder / "b.toml")
        command = next(line for line in out.splitlines() if "xla-ops measure" in line).split()
        self.assertEqual((status, run_cli(*command[command.index("measure") :])[0]), (1, 1))
        path.write_text(path.read_text().replace('cause = ""', 'cause = "planted"'))
        self.assertIn("1 known", run_cli(*words, "--config", path)[1])
        other = Altered(lambda got: np.where(got == 3, got + 1, got))
        self.assertFalse(check("neg", "i8", config=path, backend=other).ok)

    @parameterized.parameters(
        (lambda got: got.astype(np.float32), r"gave \(float32\[\d+\]\) where the module gives"),
        (lambda got: got[1:], "where the module gives"),
        (lambda got: 1 / 0, "failed: ZeroDivisionError"),
        (lambda got: sys.exit(0), "failed: SystemExit"),
    )
    @thorough
    def test_a_broken_run_is_an_error(self, change, reason):
        (result,) = check("neg", "f16", backend=Altered(change)).results
        self.assertEqual(result.verdict, "error")
        self.assertRegex(result.reason, reason)

    @parameterized.parameters(
        *((NameError("typo"), "error"), (SystemExit(0), "error")),
        *((RuntimeError("no"), "fail"), (KeyError(), "fail")),
    )
    @thorough
    def test_a_refusal_fails_and_a_broken_backend_is_an_error(self, error, verdict):
        backend = Interpreter()
        backend.compile = absltest.mock.Mock(side_effect=error)
        report = check("neg", "f16", backend=backend)
        self.assertEqual((report.results[0].verdict, report.ok), (verdict, False))

    @thorough
    def test_a_late_refusal_hides_no_result(self):
        class Once(Interpreter):
            def compile(self, module):
                self.compile = absltest.mock.Mock(side_effect=NotImplementedError)
                return super().compile(module)

        self.assertEqual(check("sum", "f32", backend=Once).results[0].verdict, "error")

    @thorough
    def test_a_crash_and_a_hang_cost_one_case_each(self):
        report = xla_ops.check(["neg", "abs", "add"], "i8", backend=Unruly, workers=1, timeout=15)
        self.assertEqual([r.verdict for r in report.results], ["error", "error", "pass"])

    @parameterized.parameters(
        (("measure", "exp", "--backend", "ireee"), "did you mean iree"),
        (("measure", "exp", "--backend", "os:sep"), "needs a method `compile"),
        (("measure", "exp", "--backend", "stablehlo", "--context", "eager"), "no eager context"),
        (("check", "--backend", "stablehlo", "--platform", "gpu"), "cannot go with another"),
        (("measure", "exp", "--platform", "iree"), "is a backend, not a platform"),
    )
    def test_a_mistake_is_named(self, words, message):
        status, _, err = run_cli(*words)
        self.assertEqual(status, 2)
        self.assertIn(message, err)

    def test_a_function_that_exits_does_not_pass(self):
        (path := scratch(self) / "f.py").write_text("import sys\ndef f(x): sys.exit(0)")
        status, _, err = run_cli("measure", f"{path}:f", "--like", "exp")
        self.assertEqual((status, "called exit(0)" in err), (2, True))

    @thorough
    def test_a_backend_that_cannot_reach_the_workers(self):
        with self.assertRaisesRegex(UsageError, "cannot be pickled"):
            xla_ops.check("neg", "i8", backend=Altered(threading.Lock()), workers=1)

    @thorough
    def test_an_edited_backend_is_not_resumed(self):
        path = scratch(self) / "b.py"
        path.write_text("from tests.engine.targets.foreign_test import Altered\nb = Altered(abs)")
        words = "check", "--op", "abs", "--dtype", "i8", "--backend", f"{path}:b", "--resume"
        words += "--report", path.with_suffix(".json")
        self.assertEqual([run_cli(*words)[0] for _ in range(2)], [0, 0])
        path.write_text(path.read_text().replace("(abs)", "(lambda got: -got)"))
        self.assertIn("backend_digest", run_cli(*words)[2])

    def test_measurements_on_two_backends_are_compared(self):
        paths = [scratch(self) / name for name in ("stablehlo", "xla")]
        for path in paths:
            run_cli("measure", "neg", "--dtype", "i8", "--backend", path.name, "--report", path)
        self.assertEqual(run_cli("diff", *paths, "--same-bits")[0], 0)

    def test_a_report_of_several_backends_names_each(self):
        with recording.into(recording.Recording(lambda: ("t", None))) as kept:
            for backend in ("stablehlo", "xla"):
                xla_ops.measure("neg", dtype="i8", backend=backend)
        report = machine.report_of(kept)
        self.assertEqual(report.environment.backend, "xla")
        self.assertEqual(
            [*map(text.name, report.results)], ["t: neg int8 on stablehlo", "t: neg int8"]
        )

    @thorough
    def test_reports_of_two_backends_do_not_merge(self):
        folder = scratch(self)
        for op, backend in (("neg", "xla"), ("abs", "stablehlo")):
            run_cli(
                "check", "--op", op, "--dtype", "i8", "--backend", backend, "--report", folder / op
            )
        self.assertEqual(
            json.loads((folder / "abs").read_text())["results"][0]["backend"], "stablehlo"
        )
        self.assertIn(
            "backend 'xla' -> 'stablehlo'", run_cli("merge", folder / "neg", folder / "abs")[2]
        )


if __name__ == "__main__":
    absltest.main()
