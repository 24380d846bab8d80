"""What a GPU, a TPU or another host needs, tried on stand-ins."""

import dataclasses
import fnmatch
import os
import re
import tomllib
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from msgspec import structs

import xla_ops
from tests.helpers import check, replace_op, run_cli, scratch, thorough
from xla_ops import catalog
from xla_ops.conformance import config
from xla_ops.conformance.workers import machine, pinning, pools
from xla_ops.engine.targets import accuracy, devices, processor
from xla_ops.engine.targets.probe import probe_accuracy
from xla_ops.numbers import formats
from xla_ops.records.reports import differences

HERE = machine.describe("cpu")[0]
_VISIBLE = ("CUDA", "HIP", "ROCR", "TPU", "JAX_CUDA", "JAX_ROCM")


def accelerator(platform, runtime=""):
    return structs.replace(HERE, platform=platform, runtime=runtime)


class PinningTest(parameterized.TestCase):
    def settings(self, found, count, **variables):
        others = {k: v for k, v in os.environ.items() if not k.startswith(_VISIBLE)}
        with mock.patch.dict(os.environ, others | variables, clear=True):
            return pinning.worker_settings(found, count, count)

    @parameterized.parameters(
        ("cuda 13000", {}, "CUDA", "0 1"),
        ("cuda 13000", {"CUDA_VISIBLE_DEVICES": "5, GPU-ab"}, "CUDA", "5 GPU-ab"),
        ("cuda 13000", {"CUDA_VISIBLE_DEVICES": "5,7,-1,2"}, "CUDA", "5 7"),
        ("rocm 70000", {"HIP_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "0,1"}, "HIP", "2 3"),
        ("rocm 70000", {"CUDA_VISIBLE_DEVICES": "4,6"}, "HIP", "4 6"),
        ("rocm 70000", {"ROCR_VISIBLE_DEVICES": "4,6"}, "HIP", "0 1"),
    )
    def test_each_worker_gets_one_of_the_visible_gpus(self, runtime, variables, key, names):
        settings = self.settings(accelerator("gpu", f"PJRT C API {runtime}"), 2, **variables)
        self.assertEqual([s[f"{key}_VISIBLE_DEVICES"] for s in settings], names.split())
        self.assertEqual(settings[0]["JAX_PLATFORMS"], f"{runtime[:4]},cpu")

    def test_each_worker_gets_one_of_the_visible_chips(self):
        settings = self.settings(accelerator("tpu"), 4, TPU_VISIBLE_CHIPS="2,3")
        self.assertEqual([s["TPU_VISIBLE_CHIPS"] for s in settings], ["2", "3"])

    def set_flag(self, flag, value):
        self.addCleanup(jax.config.update, flag, jax.config.values[flag])
        jax.config.update(flag, value)

    @parameterized.parameters(
        ("cuda", "3,1", {}, "1 3"),
        ("cuda", "1,2", {"CUDA_VISIBLE_DEVICES": "5,GPU-ab,7"}, "GPU-ab 7"),
        ("cuda", "all", {"JAX_CUDA_VISIBLE_DEVICES": "2,3"}, "2 3"),
        ("cuda", "0,1", {"JAX_CUDA_VISIBLE_DEVICES": "2,3"}, "0 1"),
        ("cuda", "all", {"JAX_ROCM_VISIBLE_DEVICES": "2,3"}, "0 1"),
        ("rocm", "0,2", {"HIP_VISIBLE_DEVICES": "4,5,6"}, "4 6"),
    )
    def test_jax_s_flag_chooses_among_the_visible_gpus(self, make, chosen, variables, names):
        self.set_flag(f"jax_{make}_visible_devices", chosen)
        settings = self.settings(accelerator("gpu", make), 2, **variables)
        self.assertEqual([s["CUDA_VISIBLE_DEVICES"] for s in settings], names.split())
        self.assertEqual({s[f"JAX_{make.upper()}_VISIBLE_DEVICES"] for s in settings}, {"all"})

    @thorough
    def test_the_first_worker_has_jax_s_flag(self):
        self.set_flag("jax_rocm_visible_devices", "2,3")
        worker = pools.Worker(pinning.inherited_settings("cpu"))
        self.addCleanup(worker.close)
        self.assertEqual(worker.call(lambda: jax.config.values["jax_rocm_visible_devices"]), "2,3")

    @parameterized.parameters(("0x0076", 2, 8), ("0x0027", 1, 8), ("0x0063", 1, 4))
    def test_a_chip_is_its_first_pci_function(self, tpu, functions, devices):
        tree = {f"0{chip}.{k}": ("0x1ae0", tpu) for chip in range(4) for k in range(functions)}
        # Google's network card, and another vendor's device with a TPU's id.
        tree |= {"08.0": ("0x1ae0", "0x0042"), "09.0": ("0x8086", tpu)}
        root = scratch(self)
        for address, ids in tree.items():
            (folder := root / f"0000:00:{address}").mkdir()
            for name, value in zip(("vendor", "device"), ids, strict=True):
                (folder / name).write_text(f"{value}\n")
        with mock.patch.object(pinning, "_PCI_DEVICES", root):
            settings = self.settings(accelerator("tpu"), devices)
        self.assertEqual([s["TPU_VISIBLE_CHIPS"] for s in settings], ["0", "1", "2", "3"])

    @thorough
    def test_a_cpu_check_starts_no_accelerator(self):
        def seen(x):
            assert os.environ["JAX_PLATFORMS"] == "cpu"
            return -x

        replace_op(self, "neg", seen)
        with mock.patch.dict(os.environ, JAX_PLATFORMS="tpu,cpu"):
            self.assertTrue(xla_ops.check("neg", "i8", platform="cpu", workers=1).ok)

    @thorough
    def test_a_worker_is_not_used_after_an_error(self):
        def poisonous(x):
            os.environ["POISONED"] = "1"
            raise RuntimeError("CUDA_ERROR_ILLEGAL_ADDRESS")

        replace_op(self, "neg", poisonous)
        replace_op(self, "abs", lambda x: abs(x) + int(os.environ.get("POISONED", 0)))
        report = xla_ops.check(["neg", "abs"], "i8", workers=1)
        self.assertEqual([result.verdict for result in report.results], ["error", "pass"])


class DeviceKindTest(absltest.TestCase):
    def test_each_tpu_pattern_matches_a_kind_that_jax_knows(self):
        source = "".join(p.read_text() for p in Path(jax.__file__).parent.rglob("tpu_info.py"))
        kinds = re.findall(r'"(TPU ?v?\d[^"]*)"', source)
        deviations = tomllib.loads(config.BUILT_IN["tpu"].read_text())
        for pattern in {p for each in deviations["deviation"] for p in each["device_kinds"]}:
            self.assertNotEmpty(fnmatch.filter(kinds, pattern), pattern)


class Float64Test(parameterized.TestCase):
    @staticmethod
    def in_two_floats(x):
        high = x.astype(np.float32)
        return high.astype(float) + (x - high).astype(np.float32)

    @parameterized.parameters("float64", "complex128")
    def test_an_emulation_is_a_lack(self, name):
        def emulating(_, op):
            return lambda *operands: self.in_two_floats(np.asarray(op(*operands)))

        why_unsupported, device = devices.why_unsupported.__wrapped__, jax.devices("cpu")[0]
        self.assertIsNone(why_unsupported(device, np.dtype(name)))
        with mock.patch.object(devices, "jit_on", emulating), np.errstate(all="ignore"):
            self.assertIn("only emulates float64", why_unsupported(device, np.dtype(name)))
            self.assertIsNone(why_unsupported(device, np.dtype(np.int64)))


class EnvironmentTest(parameterized.TestCase):
    def test_a_gpu_s_has_its_versions(self):
        client = SimpleNamespace(platform_version="PJRT C API\ncuda 13000")
        device = SimpleNamespace(platform="gpu", device_kind="NVIDIA H100", client=client)
        (driver := scratch(self) / "version").write_text(
            "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build\n"
            "GCC version:  gcc version 12.2.0"
        )
        packages = [
            SimpleNamespace(name=n, version="1.2") for n in ("nvidia_cublas", "libtpu", "x")
        ]
        with (
            mock.patch.multiple(machine, find_device=lambda *_: device, _DRIVER_FILES=[driver]),
            mock.patch.object(machine.metadata, "distributions", return_value=packages),
            mock.patch.object(jax, "local_devices", return_value=[device]),
            mock.patch.dict(os.environ, NVIDIA_TF32_OVERRIDE="0"),
        ):
            found = machine.describe("gpu")[0]
        self.assertEqual(
            (found.runtime, found.driver, found.tf32_override, found.libraries),
            ("PJRT C API cuda 13000", "580.65.06", "0", "libtpu 1.2, nvidia-cublas 1.2"),
        )

    @parameterized.parameters(
        ("gpu", "cpu_model", False),
        ("gpu", "isa", False),
        ("gpu", "driver", True),
        ("gpu", "tf32_override", True),
        ("cpu", "cpu_model", True),
    )
    def test_what_keeps_shards_apart(self, platform, field, matters):
        one = accelerator(platform)
        self.assertEqual(bool(differences(one, structs.replace(one, **{field: "other"}))), matters)


class HostTest(parameterized.TestCase):
    @parameterized.parameters(
        ("x86_64", "sse4_2 avx avx2", "", "AVX2"),
        ("x86_64", "sse4_2 avx avx2", "--a --xla_cpu_max_isa=sse4_2", "SSE4_2"),
        ("x86_64", "sse4_2 avx avx2", "--xla_cpu_max_isa=AVX512", "AVX2"),
        ("aarch64", "asimd sve", "", "SVE"),
        ("arm64", "", "", "NEON"),
    )
    def test_the_instruction_set(self, architecture, flags, xla_flags, isa):
        with (
            mock.patch.object(processor.platform, "machine", return_value=architecture),
            mock.patch.object(processor, "_info", return_value=flags),
            mock.patch.dict(os.environ, XLA_FLAGS=xla_flags),
        ):
            self.assertEqual(processor.isa(), isa)

    @parameterized.parameters(("SSE4_2", True), ("AVX2", False))
    @thorough
    def test_a_deviation_names_one(self, isa, applies):
        found = config.load("cpu").on("0.12.2", "cpu", "xla", "Linux x86_64", isa)
        self.assertEqual(
            bool(found.budget(catalog.ALL["tanh"], formats.FLOAT32).exemptions), applies
        )

    def test_another_host_is_told_where_the_config_was_measured(self):
        with mock.patch.object(processor, "system", return_value="Darwin arm64"):
            out = run_cli("check", "--op", "convert_to_float16", "--dtype", "f64", "--strict")[1]
            found = config.for_device(jax.devices("cpu")[0])
        self.assertIn("were measured on Linux x86_64, and not on Darwin arm64", out)
        self.assertEmpty(found.budget(catalog.ALL["cbrt"], formats.FLOAT64).exemptions)


class AccuracyTest(absltest.TestCase):
    def test_a_check_holds_a_tolerance_to_its_word(self):
        def two_off(x, accuracy=None):
            return lax.sqrt(x) * (1 + 2**-22 * isinstance(accuracy, lax.Tolerance))

        self.assertTrue(check("sqrt", "f32").ok)
        with mock.patch.object(accuracy, "lax", SimpleNamespace(sqrt=two_off)):
            results = check("sqrt", "f32").results
        failed = [(result.context, result.bound) for result in results if result.verdict == "fail"]
        self.assertEqual(failed, [("accuracy_1ulp", 1)])

    def test_the_probe_sees_a_mode_that_changes_results(self):
        def coarse(*_):
            return lambda x: lax.reduce_precision(lax.sqrt(x), 8, 13)

        seen = probe_accuracy("sqrt", "accuracy_default", jax.devices()[0], coarse)
        self.assertTrue(seen.changed)
        self.assertBetween(seen.max_ulp, 500, 513)


class LoweringTest(absltest.TestCase):
    WORDS = "check", "--dtype", "f32", "--op", "div", "--op", "sum", "--op", "matmul"

    @thorough
    def test_programs_lower_without_the_device(self):
        status, out, _ = run_cli(
            *self.WORDS, "--lower-for", "gpu", "--lower-for", "TPU", "--verbose"
        )
        self.assertEqual(status, 0)
        self.assertRegex(
            out, "(?s)sweep/screen: lowered.*for gpu and tpu, 0 failed.*None was compiled"
        )

    @thorough
    def test_an_op_that_only_a_cpu_has_fails(self):
        def on_cpu_only(x, y):
            return lax.linalg.schur(x.reshape(-1, 1, 1))[0].ravel() / y

        broken = dataclasses.replace(catalog.ALL["div"], implementation=on_cpu_only)
        with mock.patch.dict(catalog.ALL, div=broken):
            status, out, _ = run_cli(*self.WORDS[:5], "--lower-for", "tpu")
        self.assertEqual(status, 1)
        self.assertIn("div/float32/jit: ERROR", out)

    def test_it_writes_no_report(self):
        self.assertIn(
            "takes no --report", run_cli("check", "--lower-for", "gpu", "--report", "r")[2]
        )


if __name__ == "__main__":
    absltest.main()
