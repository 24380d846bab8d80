"""A check of the structural ops finds wrong lowerings, shrinks them, and says how to show them."""

import dataclasses
import functools
import json
import os
import re
import subprocess
import sys
import tomllib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from msgspec import structs

import xla_ops
from tests.conformance.wrong_lowerings import FAULTS, Fault, cases_of, missed, planted
from tests.helpers import (
    ROOT,
    assert_identical,
    check,
    on_cpu,
    replace_op,
    run_cli,
    scratch,
    stored,
    thorough,
)
from xla_ops import catalog
from xla_ops.backends.interpreter import Interpreter
from xla_ops.catalog.layouts import Layout
from xla_ops.conformance import config
from xla_ops.conformance.budget import Budget
from xla_ops.conformance.cases import forms_of, select
from xla_ops.conformance.verdicts import Job
from xla_ops.conformance.workers import machine, pools
from xla_ops.engine.targets.foreign import find_backend
from xla_ops.errors import UsageError

STRUCTURAL = [op.name for op in catalog.ALL.values() if op.has_forms]
COLLECTIVES = [name for name in STRUCTURAL if catalog.ALL[name].is_collective]
ON_ONE_DEVICE = [name for name in STRUCTURAL if name not in COLLECTIVES]
needs_a_cpu = absltest.skipUnless(on_cpu(), "the faults are planted in the CPU's lowerings")


def config_with(test, entries):
    (path := scratch(test) / "mine.toml").write_text(f'extends = "cpu"\n{entries}')
    return path


def form_of(finding):
    return Layout.parse(finding.witness.place.partition(", for ")[2])


@functools.cache
def report_of_a_wrong_iota():
    """XLA counts along the last axis, whichever was asked for."""
    with planted(FAULTS["iota"]):
        return check("iota", "f32")


def interpreted(module, function, *arguments):
    names = {"main": "original", function: "main"}
    return Interpreter().compile(
        re.sub(r"@(\w+)", lambda match: f"@{names.get(match[1], match[1])}", module)
    )(*arguments)


@needs_a_cpu
class WrongLoweringTest(parameterized.TestCase):
    def test_each_op_has_a_fault(self):
        # A token has no value that could be wrong.
        self.assertCountEqual([*FAULTS, "after_all"], STRUCTURAL)

    @thorough
    def test_a_quick_check_finds_them(self):
        self.assertEmpty(missed(FAULTS.keys() - COLLECTIVES))

    @thorough
    def test_collectives_pass_on_four_devices_unless_they_are_wrong(self):
        script = f"""
from tests.conformance.wrong_lowerings import missed
from tests.helpers import check
coverage = check({COLLECTIVES}, "f32").coverage
print([coverage[name] for name in {COLLECTIVES}], missed({COLLECTIVES}))"""
        flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
        done = subprocess.run(
            [sys.executable, "-c", script],
            env=os.environ | flags,
            cwd=ROOT,
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(done.stdout.strip(), f"{['passed'] * len(COLLECTIVES)} []", done.stderr)

    @parameterized.named_parameters(
        ("pad", FAULTS["pad"], lambda x: lax.pad(x, x[0], [(1, 1, 1)]), "float32"),
        ("popcnt", FAULTS["popcnt"], lax.population_count, "int8"),
        ("clz", Fault(lax.clz_p, operand=(0, lambda x: x | 8)), lax.clz, "int8"),
        (
            "gather",
            Fault(lax.gather_p, operand=(1, jnp.flip)),
            lambda x: x[np.array([5, 0, 2])],
            "float32",
        ),
        (
            "scatter",
            Fault(lax.scatter_add_p, operand=(1, jnp.flip)),
            lambda x: x.at[np.array([5, 0, 2])].add(x[:3]),
            "float32",
        ),
    )
    @thorough
    def test_the_reference_of_compare_owes_nothing_to_them(self, fault, function, dtype):
        x = np.arange(-3, 5).astype(dtype)
        self.assertEqual(
            xla_ops.compare(function, x, like=function, inputs="given").verdict, "pass"
        )
        jax.clear_caches()
        with planted(fault):
            found = xla_ops.compare(function, x, like=function, inputs="given")
        self.assertEqual(found.verdict, "wrong")

    @parameterized.parameters(
        ("reduce_window", "jit", ["base_dilation"]),
        ("dynamic_slice", "literal", ["index_dtype=uint8"]),
    )
    @absltest.skipUnless(jax.__version__ == "0.10.2", "they are miscompiles of that version")
    def test_real_miscompiles_are_found(self, name, context, attributes):
        (case,) = (case for case in cases_of(name, "f32") if case.context == context)
        # Other forms of reduce_window abort this process.
        crashing = '[[unsupported]]\nops = ["reduce_window"]\nattributes = ["single_element"]'
        (path := scratch(self) / "standard.toml").write_text(f'{crashing}\nreason = "It aborts."')
        findings = Job(case, config.load(path), "cpu", None).run().findings
        self.assertTrue(any(form_of(finding).has(attributes) for finding in findings), findings)


@needs_a_cpu
class FailureTest(absltest.TestCase):
    def test_it_is_shrunk_to_the_attribute_that_it_needs(self):
        (result,) = report_of_a_wrong_iota().results
        (finding,) = result.findings
        self.assertEqual(form_of(finding).attributes, ("dimension",))
        self.assertEqual(np.prod(form_of(finding).shapes[0]), 2)

    @thorough
    def test_its_module_gives_the_expected_results_in_the_interpreter(self):
        with planted(FAULTS["pad"]):
            results = check("pad", "f32").results
        self.assertEqual([result.verdict for result in results], ["fail"] * 3)
        for result in results:
            module = result.findings[0].module
            got = interpreted(module, "main", *interpreted(module, "inputs"))
            (want,) = interpreted(module, "expected")
            assert_identical(got[0], want)
            self.assertIn(result.findings[0].witness.want, want)

    def test_modules_are_written_and_replace_no_file(self):
        report, folder = report_of_a_wrong_iota(), scratch(self) / "new" / "modules"
        module, words = report.results[0].findings[0].module, ["show", stored(self, report)]
        self.assertIn("--modules DIR writes", run_cli(*words)[1])
        for _ in range(2):
            status, _, err = run_cli(*words, "--modules", folder)
        (path,) = folder.iterdir()
        self.assertEqual((status, path.read_text(), err), (1, module, f"wrote {path}\n"))
        path.write_text(f"{module}// my notes")
        run_cli(*words, "--modules", folder)
        texts = [each.read_text() for each in folder.iterdir()]
        self.assertCountEqual(texts, [module, f"{module}// my notes"])
        status, _, err = run_cli("check", "--op", "iota", "--modules", path)
        self.assertEqual((status, "cannot write in the folder" in err), (2, True))

    def test_a_stored_name_stays_inside_the_folder(self):
        report, folder = report_of_a_wrong_iota(), scratch(self)
        results = (structs.replace(report.results[0], op="../outside"),)
        source = stored(self, structs.replace(report, results=results))
        run_cli("show", source, "--modules", folder / "modules")
        self.assertEqual([path.parent.name for path in folder.rglob("*.mlir")], ["modules"])

    @thorough
    def test_a_draft_loads_once_it_has_a_cause(self):
        draft, words = scratch(self) / "draft.toml", ["check", "--op", "iota", "--dtype", "f32"]
        with planted(FAULTS["iota"]):
            run_cli(*words, "--suggest-config", draft)
            self.assertEqual(run_cli(*words, "--config", draft)[0], 2)
            draft.write_text(draft.read_text().replace('cause = ""', 'cause = "planted"'))
            self.assertIn("OK: 1 case, 1 known", run_cli(*words, "--config", draft)[1])
        with planted(Fault(lax.iota_p, result=(0, jnp.flip))):
            self.assertEqual(run_cli(*words, "--config", draft)[0], 1)
        self.assertIn("STALE", run_cli(*words, "--config", draft)[1])

    @thorough
    def test_a_crash_names_its_form(self):
        def crashing(choices):
            form = catalog.ALL["iota"].function(choices)
            if choices.chosen["dimension"]:
                return form
            return dataclasses.replace(form, function=lambda: os._exit(3), want=lambda: [])

        replace_op(self, "iota", crashing)
        (result,) = xla_ops.check("iota", "f32", workers=1).results
        self.assertRegex(result.reason, r"crashed.*, for \[[\d,]+\] dimension=0")


class WithoutFirstAxis(Interpreter):
    def compile(self, module):
        if re.search(r"iota dim = 0 : tensor<\d+x\d", module):
            raise NotImplementedError("it counts only along later axes")
        return super().compile(module)


class RefusalTest(parameterized.TestCase):
    @thorough
    def test_from_a_refused_attribute_to_its_entry(self):
        draft, backend = scratch(self) / "draft.toml", f"{__name__}:WithoutFirstAxis"
        words = ["check", "--op", "iota", "--dtype", "f32", "--backend", backend]
        status, out, _ = run_cli(*words, "--suggest-config", draft)
        self.assertEqual(status, 1)
        self.assertRegex(out, "dimension=0: .* only along later axes")
        (entry,) = tomllib.loads(draft.read_text())["unsupported"]
        self.assertEqual(entry["attributes"], ["dimension"])
        (result,) = check("iota", "f32", config=draft, backend=backend).results
        self.assertEqual(result.verdict, "pass")
        self.assertIn("not supported with dimension", result.note)

    def test_an_entry_for_the_whole_case_does_not_hide_its_other_forms(self):
        path = config_with(self, '[[unsupported]]\nops = ["iota"]\nreason = "planted"')
        (result,) = check("iota", "f32", config=path, backend=WithoutFirstAxis).results
        self.assertEqual((result.verdict, result.stale), ("pass", ()))
        self.assertIn("of its forms are unsupported: planted", result.note)

    def test_a_wrong_form_fails_beside_refused_ones(self):
        class AlsoWrong(WithoutFirstAxis):
            def compile(self, module):
                run = super().compile(module)
                return lambda: [x + 1 for x in run()]

        path = config_with(self, '[[unsupported]]\nops = ["iota"]\nreason = "planted"')
        (result,) = check("iota", "f32", config=path, backend=AlsoWrong()).results
        self.assertEqual((result.verdict, result.findings[0].kind), ("fail", "wrong"))

    def test_an_empty_axis_can_be_named(self):
        self.assertTrue(Layout.parse("[3,0]").has(["size=0"]))
        self.assertFalse(Layout.parse("[3,1]").has(["size=0"]))

    @parameterized.parameters(
        ("exp", "low", "only an entry for structural ops"),
        ("pad", "low>0", "name=value"),
        ("pad", "", "name=value"),
    )
    def test_bad_attributes_are_named(self, op, attribute, words):
        keys = f'ops = ["{op}"]\nattributes = {json.dumps([attribute])}\nreason = "planted"'
        with self.assertRaisesRegex(UsageError, words):
            config.load(config_with(self, f"[[unsupported]]\n{keys}"))


class LayoutTest(parameterized.TestCase):
    FORM = "[5,7] low=(0, -1) padding=((1, 2), (0, 3)) mode=fill empty=True k=-3"

    def test_a_form_comes_back_from_its_text(self):
        for text in (self.FORM, "[]", "[0] batch=()"):
            self.assertEqual(str(Layout.parse(text)), text)

    @parameterized.parameters(
        *(
            (text, True)
            for text in ("low", "low<0", "k < 0", "mode=fill", "low=(0,-1)", "not high")
        ),
        *(
            (text, False)
            for text in ("high", "high<0", "padding<0", "mode<0", "mode=clip", "not low")
        ),
    )
    def test_what_it_has(self, attribute, holds):
        self.assertEqual(Layout.parse(self.FORM).has(["empty", attribute]), holds)

    @parameterized.parameters(
        "", "5,7", "[5,-7]", "[5] low", "[5] low=(0,", "[5] low=((1)", "[5] k=1x", "[5] k=Maybe"
    )
    def test_other_text_is_refused(self, text):
        with self.assertRaisesRegex(UsageError, "give a form"):
            Layout.parse(text)


class ReferenceTest(parameterized.TestCase):
    LACKING = "after_all rng rng_bit_generator fft triangular_solve cholesky lu qr eigh svd"

    @parameterized.named_parameters(
        (f"_{name}", name) for name in sorted({*ON_ONE_DEVICE} - {*LACKING.split()})
    )
    @thorough(except_for=["reverse"])
    def test_it_agrees_with_the_interpreter(self, name):
        (case, *_) = cases_of(name, "f32" if "float32" in catalog.ALL[name].dtypes else "i32")
        forms = forms_of(case, catalog.ALL[name].function, find_backend("stablehlo"), seed=0)
        # The interpreter aborts on some empty arrays, and has no order for NaN.
        forms = dataclasses.replace(forms, left_out=[["keys=special"]] if name == "sort" else [])
        trials = [t for t in forms.trials() if all(x.size for x in (*t.arguments, *t.metric.want))]
        self.assertNotEmpty(trials)
        for trial in trials:
            self.assertEmpty(Budget(max_ulp=0).hold(forms.experiment_of(trial))[1])

    def test_a_gather_may_have_batch_axes_and_no_indexed_one(self):
        (case, *_) = cases_of("gather", "f32")
        forms = forms_of(case, catalog.ALL["gather"].function, find_backend("stablehlo"), seed=0)
        trial = forms.named(Layout.parse("[2] start_index_map=() batching=True"))
        self.assertEmpty(Budget(max_ulp=0).hold(forms.experiment_of(trial))[1])

    def test_only_a_check_takes_a_structural_op(self):
        for call in (xla_ops.measure, lambda op: xla_ops.reference(op, np.ones(3))):
            with self.assertRaisesRegex(UsageError, "structural op.*xla-ops check --op pad"):
                call("pad")


class CollectivesTest(absltest.TestCase):
    def test_on_one_device_they_are_skipped(self):
        if jax.local_device_count() > 1:
            self.skipTest("there are several")
        report = check(COLLECTIVES, "f32")
        self.assertEqual({r.reason for r in report.results}, {"a collective needs several devices"})
        self.assertFalse(report.ok)

    def test_one_worker_with_all_accelerators_runs_them_after_the_others_have_ended(self):
        gpu = structs.replace(machine.describe("cpu")[0], platform="gpu", runtime="cuda")
        alive = []

        class StandIn:
            def __init__(self, environment):
                self.visible = environment.get("CUDA_VISIBLE_DEVICES", "all")
                alive.append(self)

            def call(self, *_):
                return gpu, 2

            def run(self, job, _):
                return job.case.op, self.visible, len(alive)

            def close(self):
                alive.remove(self)

        cases = select(["all_reduce", "iota", "all_gather"], "f32", "quick")
        jobs = [Job(case, None, "gpu", None) for case in cases]
        with (
            mock.patch.object(pools, "Worker", StandIn),
            mock.patch.dict(os.environ, clear=True),
        ):
            pool = pools.Processes(None)
            pool.describe("gpu", "xla")
            first, *rest = pool.run(jobs, 1)
        self.assertEqual(first, ("iota", "0", 2))
        self.assertCountEqual(rest, [("all_reduce", "all", 1), ("all_gather", "all", 1)])


if __name__ == "__main__":
    absltest.main()
