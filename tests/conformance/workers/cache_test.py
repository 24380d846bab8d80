"""What a check keeps for the next one may spare time, and must change nothing else."""

import dataclasses
import os
import pickle
import zipfile
import zlib
from pathlib import Path
from unittest import mock

import jax.numpy as jnp
from absl.testing import absltest, parameterized
from msgspec import structs

import xla_ops
from tests.helpers import scratch, thorough
from xla_ops import catalog
from xla_ops.conformance.workers import cache, machine


def wrong_at_three(x):
    return jnp.where(x == 3, 20.5, jnp.exp(x))


def checked(folder, config=None):
    with mock.patch.dict(os.environ, {cache.VARIABLE: str(folder)}):
        report = xla_ops.check(["exp", "matmul"], "f16", config=config, workers=1)
    return {r.id: repr(structs.replace(r, seconds=0)) for r in report.results}, report


def members(archive):
    with zipfile.ZipFile(archive) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


@thorough
class SecondRunTest(parameterized.TestCase):
    first = None

    def setUp(self):
        super().setUp()
        self.folder = scratch(self)
        if SecondRunTest.first is None:
            results, _ = checked(self.folder)
            (archive,) = self.folder.iterdir()
            SecondRunTest.first = results, archive.name, archive.read_bytes()
        self.results, name, contents = SecondRunTest.first
        self.archive = self.folder / name
        self.archive.write_bytes(contents)

    def test_it_compiles_and_judges_nothing_anew_and_reports_the_same(self):
        before = members(self.archive)
        self.assertTrue(any(name.startswith("jit") for name in before))
        self.assertEqual(checked(self.folder)[0], self.results)
        self.assertEqual(members(self.archive).keys(), before.keys())

    def test_it_reads_the_tallies(self):
        kept = members(self.archive)
        with zipfile.ZipFile(self.archive, "w") as archive:
            for name in (name for name in kept if not name.startswith("jit")):
                doubled = pickle.loads(zlib.decompress(kept[name])) * 2
                archive.writestr(name, zlib.compress(pickle.dumps(doubled)))
        self.assertEqual(checked(self.folder)[1].results[0].count, 2 << 16)

    def test_one_changed_result_fails(self):
        changed = dataclasses.replace(catalog.ALL["exp"], implementation=wrong_at_three)
        with mock.patch.dict(catalog.ALL, exp=changed):
            result = checked(self.folder)[1].results[0]
        self.assertEqual((result.verdict, result.worst.inputs), ("fail", (3,)))

    def test_a_tighter_bound_fails(self):
        config = self.folder / "tight.toml"
        config.write_text('extends = "cpu"\n[bounds]\nexp = { float16 = 0.25 }\n')
        self.assertEqual(checked(self.folder, config)[1].results[0].verdict, "fail")

    @parameterized.named_parameters(
        ("cut_short", lambda data: data[: len(data) // 2]),
        ("overwritten", lambda data: data[:200] + bytes(8) + data[208:]),
    )
    def test_a_damaged_archive_is_replaced(self, damage):
        names = members(self.archive).keys()
        self.archive.write_bytes(damage(self.archive.read_bytes()))
        self.assertEqual(checked(self.folder)[0], self.results)
        self.assertEqual(members(self.archive).keys(), names)

    def test_a_place_that_cannot_be_written_is_left_alone(self):
        contents = self.archive.read_bytes()
        self.assertEqual(checked(self.archive)[0], self.results)
        self.assertEqual(self.archive.read_bytes(), contents)


class ArchiveTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.folder, self.machine = scratch(self), machine.describe("cpu")[0]
        self.enter_context(mock.patch.dict(os.environ, {cache.VARIABLE: str(self.folder / "kept")}))
        packages = [self.folder / package.name for package in cache._PACKAGES]
        for package in packages:
            package.mkdir()
            (package / "code").write_text("as built")
        self.enter_context(mock.patch.object(cache, "_PACKAGES", packages))

    def finds_entry(self, described):
        """Whether an earlier call left its entry for this machine."""
        opened = cache.Cache()
        opened.unpack(described)
        entry = Path(opened.worker_settings("cpu")["JAX_COMPILATION_CACHE_DIR"], "entry")
        was_there = entry.exists()
        entry.write_text("compiled")
        opened.close()
        return was_there

    @parameterized.parameters("xla_ops", "jaxlib")
    def test_changed_code_of_the_same_version_starts_anew(self, package):
        self.assertEqual([self.finds_entry(self.machine) for _ in range(2)], [False, True])
        (self.folder / package / "code").write_text("re-built")
        self.assertFalse(self.finds_entry(self.machine))

    def test_each_machine_has_its_own_and_only_a_few_are_kept(self):
        (self.folder / "kept").mkdir()
        (theirs := self.folder / "kept" / "check-list.zip").write_text("not ours")
        for number in range(6):
            self.assertFalse(self.finds_entry(structs.replace(self.machine, xla_flags=str(number))))
        self.assertLen([*(self.folder / "kept").iterdir()], 4 + 1)
        self.assertTrue(theirs.exists())

    def test_an_accelerator_compiles_each_time(self):
        self.addCleanup((opened := cache.Cache()).close)
        self.assertNotIn("JAX_COMPILATION_CACHE_DIR", opened.worker_settings("gpu"))

    def test_it_can_be_turned_off(self):
        os.environ[cache.VARIABLE] = " Off"
        self.addCleanup((opened := cache.Cache()).close)
        self.assertEqual(opened.worker_settings("cpu"), {})


if __name__ == "__main__":
    absltest.main()
