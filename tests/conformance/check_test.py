import json
import platform
import shlex
import subprocess
import sys
from unittest import mock
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

from tests.helpers import (
    ROOT,
    cases,
    check,
    lacks,
    on_cpu,
    planted,
    replace_op,
    run_cli,
    scratch,
    thorough,
)
from xla_ops import catalog, ops
from xla_ops.conformance import config
from xla_ops.engine.targets import devices
from xla_ops.numbers import formats
from xla_ops.records import serialization


def first_of_each_kind(op):
    preferred = [formats.FLOAT32, np.dtype("int32"), *op.dtypes]
    kinds = {}
    for dtype in preferred:
        if dtype in op.dtypes and dtype not in formats.RARE:
            kinds.setdefault(
                "f" if dtype in formats.FORMATS else dtype.kind.replace("u", "i"), dtype
            )
    return kinds.values()


def deviation(**keys):
    keys = {"ops": ["neg"], "dtypes": ["f16"], "witness": ["3"], "cause": "planted"} | keys
    return "[[deviation]]\n" + "".join(
        f"{key} = {value if key == 'region' else json.dumps(value)}\n"
        for key, value in keys.items()
    )


class CatalogueTest(parameterized.TestCase):
    @parameterized.named_parameters((f"_{name}", name) for name in catalog.ALL)
    @thorough(except_for=["neg"])
    def test_conforms(self, name):
        status, out, _ = run_cli("check", "--op", name)
        self.assertNotIn("ERROR", out)
        op = catalog.ALL[name]
        is_alone = op.is_collective and jax.local_device_count() == 1
        if is_alone or (op.target is not None and lacks(op.target)):
            self.assertRegex(out, r"FAILED: (\d+) cases?, \1 skipped")
            return
        # The models in cpu.toml are those of x86-64's arithmetic and C library.
        if platform.machine().lower() in ("x86_64", "amd64"):
            self.assertEqual(status, 0, out)
            self.assertLessEqual(max(map(len, out.splitlines())), 100)


class WrongOnPurposeTest(parameterized.TestCase):
    """Spoils one result in sixteen of each op, by just more than its bound."""

    @parameterized.named_parameters(
        cases(lambda op, d: d in first_of_each_kind(op) and op.result(d) not in formats.RARE)
    )
    @thorough(
        except_for=["add_int32", "exp_complex64", "exp_float32", "less_float32", "logical_and_bool"]
    )
    def test_is_caught(self, op, dtype):
        steps = 2 * int(config.load("standard").bound(op, dtype) or 0) + 2

        # Their known faults cover nearly all inputs, on some jax, and are that large.
        steps <<= 10 * (op.name in ("gamma", "beta", "hyp2f1"))

        def spoil(result):
            if result.dtype == bool:
                return ~result
            if result.dtype.kind == "c":
                return lax.complex(spoil(result.real), spoil(result.imag))
            patterns = lax.bitcast_convert_type(result, f"uint{8 * result.dtype.itemsize}")
            spoiled = lax.bitcast_convert_type(patterns + steps, result.dtype)
            return jnp.where(
                jnp.isfinite(result) & jnp.isfinite(spoiled) & (result != 0), spoiled, result
            )

        def wrong(*operands):
            result = (op.implementation or op.function)(*operands)
            return jax.tree.map(
                lambda r: jnp.where(jnp.arange(r.size) % 16 == 1, spoil(r), r), result
            )

        replace_op(self, op.name, wrong)
        self.assertEqual(check(op.name, dtype).results[0].verdict, "fail")


class BuiltInDeviationsTest(parameterized.TestCase):
    @absltest.skipUnless(on_cpu(), "the deviation is the CPU's")
    def test_strict_lists_them(self):
        status, out, _ = run_cli("check", "--op", "sqrt", "--dtype", "c64", "--strict")
        self.assertEqual(status, 1)
        self.assertIn("wrong side of the cut", " ".join(out.split()))

    def test_a_dtype_that_the_device_lacks_fails(self):
        refusal = RuntimeError("UNIMPLEMENTED: no F8E5M2 here")
        self.addCleanup(devices.why_unsupported.cache_clear)
        devices.why_unsupported.cache_clear()
        with mock.patch.object(devices, "_reverse", side_effect=refusal):
            report = check("neg", "f8e5m2")
        self.assertEqual((report.results[0].verdict, report.ok), ("fail", False))
        self.assertIn("no F8E5M2 here", report.results[0].reason)


class VerdictTest(parameterized.TestCase):
    @parameterized.parameters(
        ("", -2, "fail"),
        ("[bounds]\nneg = 512", -2, "pass"),
        ("[bounds]\nNeg = { F16 = 511, default = 999 }", -2, "fail"),
        (deviation(region="{ x = [3, 3] }", max_ulp=512), -2, "known"),
        (deviation(region='{ "|want|" = [3, 4] }', max_ulp=512), -2, "known"),
        (deviation(region="{ x = [3, 3] }", max_ulp=511), -2, "fail"),
        (deviation(region="{ x = [3.001, 9] }", max_ulp=512), -2, "fail"),
        (deviation(max_ulp=512, jax="<0.1"), -2, "fail"),
        (deviation(max_ulp=512, dtypes=["bf16"]), -2, "fail"),
        (deviation(max_ulp=512), np.nan, "fail"),
        (deviation(faults=["inf"]), np.nan, "fail"),
        (deviation(faults=["nan"]), np.nan, "known"),
    )
    @thorough(except_for=["0", "1", "10"])
    def test_a_deviation_is_as_narrow_as_it_says(self, text, value, verdict):
        replace_op(self, "neg", planted(ops.neg, 3, value))
        (path := scratch(self) / "mine.toml").write_text(text)
        report = check("neg", "f16", config=path)
        self.assertEqual((report.results[0].verdict, report.ok), (verdict, verdict != "fail"))
        self.assertEqual(check("neg", "f16", config=path, strict=True).ok, verdict == "pass")

    @parameterized.parameters(('flush = ["f16"]', "pass"), ('flush = ["f32"]', "fail"))
    def test_flushing_is_stated_per_dtype_and_still_counted(self, text, verdict):
        replace_op(self, "neg", planted(ops.neg, 1e-6, 0))
        (path := scratch(self) / "mine.toml").write_text(text)
        (result,) = check("neg", "f16", config=path).results
        self.assertEqual((result.verdict, result.faults["flushed"].count), (verdict, 1))

    def test_an_op_that_raises_is_an_error(self):
        replace_op(self, "neg", lambda x: 1 / 0)
        status, out, _ = run_cli("check", "--op", "neg", "--dtype", "f16")
        self.assertEqual(status, 1)
        self.assertRegex(out, "(?s)ERROR neg float16.*ZeroDivisionError")


class ConfigMistakesTest(parameterized.TestCase):
    @parameterized.parameters(
        ("bounds = [", "mine.toml: .*end of document"),
        ("flsuh = []", "mine.toml: .*`flsuh`"),
        ('flush = ["f17"]', "mine.toml: flush: unknown dtype"),
        ('extends = "nowhere.toml"', "mine.toml: extends: .*nowhere.toml: No such file"),
        ('extends = "mine.toml"', "mine.toml extends itself"),
        ("[bounds]\ntnah = 1", "mine.toml: bounds.tnah: .*did you mean tanh"),
        ('[bounds]\nexp = "3"', "mine.toml: bounds.exp: a bound must be"),
        ("[bounds]\nexp = nan", "mine.toml: bounds.exp: a bound must be"),
        (deviation(), r"deviation\[0\].max_ulp: say how bad"),
        (deviation(max_ulp=1, cause=" "), r"deviation\[0\].cause"),
        (deviation(max_ulp=1, jax="0.10"), r"deviation\[0\].jax"),
        (deviation(faults=["nans"]), r"deviation\[0\].faults: .*did you mean nan"),
        (
            deviation(max_ulp=1, region="{ y = [0, 1] }"),
            r"deviation\[0\].region: there is no operand y",
        ),
        (deviation(max_ulp=1, region="{ x = [1, 0] }"), r"deviation\[0\].region: .*\[low, high\]"),
        (deviation(max_ulp=1, witness=["three"]), r"deviation\[0\].witness"),
    )
    def test_names_the_file_and_the_key(self, text, message):
        (path := scratch(self) / "mine.toml").write_text(text)
        status, out, err = run_cli("check", "--config", path)
        self.assertEqual((status, out), (2, ""))
        self.assertRegex(err, message)

    def test_a_huge_config_is_refused(self):
        (path := scratch(self) / "mine.toml").write_text("#" * 2**21)
        self.assertIn("limit of 1 MiB", run_cli("check", "--config", path)[2])

    def test_as_windows_saves_it(self):
        (path := scratch(self) / "mine.toml").write_bytes(
            b"\xef\xbb\xbf\r\n[bounds]\r\nEXP = 7\r\n"
        )
        self.assertEqual(check("exp", "f16", config=path).results[0].bound, 7)


class CommandLineTest(parameterized.TestCase):
    def test_a_failure_shows_a_command_that_reproduces_it(self):
        replace_op(self, "neg", planted(ops.neg, -1e-4, 1.1e-4))
        status, out, _ = run_cli("check", "--op", "neg", "--dtype", "f16")
        self.assertEqual(status, 1)
        self.assertRegex(
            out, r"x +-0.0001 +-0x1.a38p-14\n +got +0.00011 +0x1.cd4p-14\n +want +0.0001 "
        )
        command = next(line for line in out.splitlines() if "xla-ops measure" in line)
        status, again, _ = run_cli(*shlex.split(command)[1:])
        self.assertEqual(status, 1)
        self.assertIn("got 0.00011, want 0.0001", again)

    def test_the_report_is_strict_json_with_exact_bits(self):
        nan = np.uint16(0xFE01).view(np.float16)
        replace_op(self, "neg", planted(ops.neg, nan, np.inf))
        run_cli(
            "check", "--op", "neg", "--dtype", "f16", "--report", path := scratch(self) / "r.json"
        )
        stored = json.loads(path.read_text(), parse_constant=self.fail)
        self.assertEqual(stored["format_version"], 3)
        self.assertEqual(
            stored["results"][0]["faults"]["nan"]["witness"]["inputs"][0]["bits"], "0xfe01"
        )
        self.assertEqual(
            serialization.to_json(serialization.report_from_json(path.read_bytes())),
            path.read_bytes(),
        )

    @parameterized.parameters(
        ("check --op expp", "did you mean exp"),
        ("check --dtype flaot16", "did you mean float16"),
        ("check --op tanh --dtype int8", "matches no case"),
        ("check --platform abacus", "not available"),
        ("check --report /no/such/folder/r.json", "cannot write"),
        ("measure add --inputs all", r"2\^36"),
        ("measure exp --inputs some", "inputs must be"),
        ("measure add --at 1", "per operand"),
        ("measure nowhere.py:f --like exp", "cannot load nowhere.py"),
        ("measure jax.numpy:expp --like exp", "did you mean exp"),
    )
    def test_a_wrong_call_exits_2(self, words, message):
        status, out, err = run_cli(*words.split())
        self.assertEqual((status, out), (2, ""))
        self.assertRegex(err, message)

    def test_measures_a_function_in_a_file(self):
        (path := scratch(self) / "mine.py").write_text("def taylor(x):\n    return 1 + x\n")
        words = [
            "measure",
            f"{path}:taylor",
            "--like",
            "exp",
            "--dtype",
            "F16",
            "--max-ulp",
            1,
            "--json",
        ]
        status, out, _ = run_cli(*words, "--domain", "-1e-3", "1e-3")
        self.assertEqual((status, json.loads(out)["exhaustive"]), (0, True))
        self.assertEqual(run_cli(*words, "--domain", "-inf", "1")[0], 1)

    def test_the_page_of_ops_is_current(self):
        self.assertEqual(run_cli("list", "--markdown")[1], (ROOT / "docs/ops.md").read_text())

    def test_list(self):
        out = run_cli("list", "add")[1]
        self.assertRegex(
            out, r"^add\n +x \+ y.\n +dtypes: .*integers\n +bound: 0.5 .*\n +also named: AddV2"
        )

    @thorough
    def test_a_test_file_runs_alone_and_writes_xml(self):
        xml = scratch(self) / "out.xml"
        words = ["-m", "tests.ops.half_test", "UnaryPredicateTest", f"--xml_output_file={xml}"]
        subprocess.run([sys.executable, *words], cwd=ROOT, check=True, capture_output=True)
        self.assertEqual(
            [case.get("name") for case in ElementTree.parse(xml).iter("testcase")],
            ["test_is_finite"],
        )


if __name__ == "__main__":
    absltest.main()
