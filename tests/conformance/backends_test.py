"""What a backend's owner uses: configs, drafts, stale deviations and the generated suite."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

from tests.helpers import check, planted, replace_op, run_cli, scratch, thorough
from xla_ops import catalog, ops
from xla_ops.conformance import config
from xla_ops.numbers import formats


@thorough
class BuiltInTest(parameterized.TestCase):
    @parameterized.parameters(
        ("gpu", "NVIDIA H100 80GB HBM3", "tanh", [5.5]),
        ("gpu", "AMD Instinct MI300X", "tanh", []),
        ("tpu", "TPU v4", "log", [4030.5]),
        ("tpu", "TPU v5 lite", "log", [4030.5]),
        ("tpu", "TPU v5", "log", [62]),
        ("tpu", "TPU v6 lite", "log", []),
        ("tpu", "TPU7x", "exp", [65]),
    )
    def test_entries_go_by_device_kind(self, platform, kind, name, sizes):
        budget = (
            config.for_platform(platform)
            .on("0.12.0", kind)
            .budget(catalog.ALL[name], formats.FLOAT32)
        )
        published = [e for e in budget.exemptions if "Published, not measured" in e.cause]
        self.assertEqual([exemption.max_ulp for exemption in published], sizes)

    @parameterized.parameters("cpu", "gpu", "tpu", "stablehlo", "iree", "a_plugin")
    def test_every_platform_has_the_faults_of_jax_s_own_rules(self, platform):
        found = config.for_platform(platform).on("0.12.2", "any")
        (known,) = found.budget(catalog.ALL["tanh"], formats.FLOAT32, "grad_x").exemptions
        self.assertIn("1 - tanh(x)^2", known.cause)

    @parameterized.parameters(("0.12.0", 69), ("0.12.2", 0))
    def test_a_published_figure_ends_with_its_lowering(self, version, size):
        found = config.load("gpu").on(version, "NVIDIA H100")
        exemptions = found.budget(catalog.ALL["exp2"], formats.FLOAT32).exemptions
        self.assertEqual(sum(e.max_ulp for e in exemptions if "Published" in e.cause), size)

    def test_a_config_extends_any_of_them(self):
        (path := scratch(self) / "mine.toml").write_text('extends = "TPU"\nbounds.exp = 9')
        mine = config.load(path)
        self.assertEqual(mine.bound(catalog.ALL["exp"], formats.FLOAT32), 9)
        self.assertLen(mine.deviations, len(config.load("tpu").deviations))


@thorough
class DraftTest(absltest.TestCase):
    def test_from_a_failure_to_a_known_deviation_to_a_stale_one(self):
        def wrong_within(low, high):
            return planted(lambda x: jnp.where((low < x) & (x < high), 1 - x, -x), -300, np.nan)

        replace_op(self, "neg", wrong_within(4, 5))
        path, selection = scratch(self) / "mine.toml", ("check", "--op", "neg", "--dtype", "f16")
        self.assertEqual(run_cli(*selection, "--suggest-config", path)[0], 1)
        self.assertIn("exists", run_cli(*selection, "--suggest-config", path)[2])
        self.assertIn("cause: say why", run_cli(*selection, "--config", path)[2])

        path.write_text(path.read_text().replace('cause = ""', 'cause = "planted"'))
        (result,) = check("neg", "f16", config=path).results
        self.assertEqual((result.verdict, result.stale), ("known", ()))
        replace_op(self, "neg", wrong_within(4, 6))
        self.assertFalse(check("neg", "f16", config=path).ok)

        replace_op(self, "neg", ops.neg)
        status, out, _ = run_cli(*selection, "--config", path)
        self.assertEqual((status, out.count("STALE neg float16")), (0, 2))


@thorough
class CatalogueSuiteTest(absltest.TestCase):
    def test_three_lines_give_named_tests_with_shards_and_xml(self):
        folder = scratch(self)
        (folder / "strict_test.py").write_text(
            "from absl.testing import absltest; from xla_ops import testing\n"
            "Test = testing.catalogue_suite('add', ['f16', 'bf16', 'f32'], config='standard', platform='cpu')\n"
            "absltest.main()\n"
        )
        failed = {}
        for index in "01":
            subprocess.run(
                [sys.executable, "strict_test.py", f"--xml_output_file={index}.xml"],
                cwd=folder,
                env=os.environ | {"TEST_SHARD_INDEX": index, "TEST_TOTAL_SHARDS": "2"},
                capture_output=True,
            )
            for case in ElementTree.parse(folder / f"{index}.xml").iter("testcase"):
                self.assertNotIn(case.get("name"), failed)
                failed[case.get("name")] = case.find("failure") is not None
        # The standard keeps subnormals, and XLA's CPU backend flushes those of the wider range.
        self.assertEqual(
            failed,
            {"test_add_float16": False, "test_add_bfloat16": True, "test_add_float32": True},
        )


if __name__ == "__main__":
    absltest.main()
