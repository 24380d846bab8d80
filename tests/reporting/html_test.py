"""The HTML report, in headless Chromium."""

import contextlib
import functools
import os
import shutil

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from msgspec import structs
from playwright.sync_api import sync_playwright

import xla_ops
from tests.conformance.forms_test import report_of_a_wrong_iota
from tests.helpers import ROOT, check, run_cli, scratch, stored, thorough
from tests.reporting.drift_test import ROWS, explained
from tests.reporting.recording_test import recorded
from xla_ops import testing
from xla_ops.conformance import selectors
from xla_ops.conformance.workers import machine
from xla_ops.engine import recording
from xla_ops.engine.inputs import recipes
from xla_ops.errors import UsageError
from xla_ops.records import storage
from xla_ops.records.drift import ScopeDrift
from xla_ops.records.error_grid import ErrorGrid
from xla_ops.records.reports import Shard
from xla_ops.reporting import glossary, text

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
MARKUP = "</pre></script><img src=x onerror='document.title=1'>"
WIDTHS = (390, 1200)


def sample():
    report = storage.read_report(ROOT / "tests/data/report-v1.json")
    results = [
        structs.replace(r, reason=MARKUP, op=MARKUP) if r.verdict == "error" else r
        for r in report.results
    ]
    environment = structs.replace(report.environment, xla_flags=MARKUP)
    return structs.replace(report, results=tuple(results), environment=environment)


def negation(x, *, scale=1.0, nan_above=np.inf):
    return jnp.where(x > nan_above, jnp.nan, -x * scale)


def crashing(x):
    raise ValueError("bad block size")


def assert_negates(fn, **arguments):
    testing.assert_accurate(fn, like="neg", dtype="f16", **arguments)


@functools.cache
def runs():
    """Reports of four tests before and after a change. Only the first still passes after it."""
    tests = {
        "a_drifts": (functools.partial(negation, scale=1.002), {"max_ulp": 9, "domain": (1, 2)}),
        "b_tolerance": (functools.partial(negation, scale=1.03), {"rtol": 1e-3, "domain": (1, 2)}),
        "c_nan": (functools.partial(negation, nan_above=20), {"max_ulp": 0}),
        "d_crash": (crashing, {"max_ulp": 0}),
    }
    reports = []
    for is_new in (False, True):
        results = []
        for test, (changed, arguments) in tests.items():

            def kernel(x, fn=changed if is_new else negation):
                return fn(x)

            origin = functools.partial(tuple, (test, f"pytest {test}"))
            with (
                recording.into(recording.Recording(origin)) as kept,
                contextlib.suppress(AssertionError, UsageError),
            ):
                assert_negates(kernel, **arguments)
            results += kept.results
        reports.append(structs.replace(machine.report_of(kept), results=tuple(results)))
    return reports


class GlossaryTest(absltest.TestCase):
    def test_it_has_each_context_and_each_kind_of_input(self):
        contexts = [*selectors.VALUE_CONTEXTS, *selectors.GRADIENTS]
        self.assertContainsSubset({name.split("_")[0] for name in contexts}, glossary.CONTEXTS)
        families = [*recipes.TOGETHER, *recipes.ALSO_TOGETHER, *recipes.LARGE, *recipes.SPECIAL]
        self.assertContainsSubset([*families, *recipes.ALSO_SPECIAL], glossary.FAMILIES)


@absltest.skipUnless(CHROMIUM or os.environ.get("CI"), "needs chromium on PATH")
class PageTest(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.browser = cls.enterClassContext(sync_playwright()).chromium.launch(
            executable_path=CHROMIUM, args=["--disable-background-networking"]
        )
        cls.addClassCleanup(cls.browser.close)
        cls.logs = check(["log", "log1p", "logistic", "atan2"], ["f16", "bf16"])

    def visit(self, url, width=1200):
        context = self.browser.new_context(offline=True, viewport={"width": width, "height": 800})
        self.addCleanup(context.close)
        self.page, problems = context.new_page(), []
        self.addCleanup(self.assertEmpty, problems)
        self.page.on("pageerror", problems.append)
        self.page.on("request", lambda r: r.url.startswith("file:") or problems.append(r.url))
        self.page.goto(url)

    def show(self, *reports, width=1200):
        path, sources = scratch(self) / "page.html", [stored(self, report) for report in reports]
        *_, errors = run_cli("diff" if reports[1:] else "show", *sources, "--html", path)
        self.assertTrue(path.exists(), errors)
        self.visit(path.as_uri(), width)

    def column(self, index):
        return self.page.locator(f"tr.case td:nth-child({index})").all_inner_texts()

    def open_all(self):
        for button in self.page.locator("tr.case button").all():
            button.click()

    def assert_fits(self, width):
        self.assertLessEqual(self.page.evaluate("document.documentElement.scrollWidth"), width)

    @parameterized.parameters(*WIDTHS)
    @thorough
    def test_the_coverage_and_a_module(self, width):
        report = report_of_a_wrong_iota()
        module = report.results[0].findings[0].module
        self.show(report, width=width)
        self.page.get_by_text("StableHLO's 121 ops: 1 failed").click()
        self.assertEqual(self.page.locator(".coverage dd").first.inner_text(), "iota")
        self.open_all()
        self.page.locator(".module summary").click()
        self.assertEqual(self.page.locator(".module pre").text_content(), module)
        with self.page.expect_download() as download:
            self.page.get_by_text("Download").click()
        self.assertEqual(download.value.suggested_filename, "iota-float32-jit.mlir")
        self.assertEqual(download.value.path().read_text(), module)
        self.assert_fits(width)

    def test_the_headline_and_the_glossary(self):
        shard = Shard(index=1, count=4, selection="")
        self.show(structs.replace(self.logs, strict=True, shard=shard))
        self.assertEndsWith(self.page.inner_text("h1"), "(strict, only shard 1/4)")
        self.assertIn(f"{self.logs.date:%Y-%m-%d %H:%M} UTC", self.page.inner_text("header"))
        self.page.click("#glossary summary")
        terms = self.page.locator("#glossary dt").all_inner_texts()
        self.assertContainsSubset(["ULP", "coverage", "flushed", "known"], terms)

    def test_sorting_and_the_choice_of_a_verdict(self):
        self.show(sample())
        self.assertStartsWith(self.page.inner_text("h1"), "FAILED")
        self.assertEqual(self.column(7)[:2], ["error", "fail"])
        self.page.get_by_role("button", name="max error").click()
        errors = [float(cell.removesuffix("x") or 0) for cell in self.column(5)]
        self.assertEqual(errors, sorted(errors, reverse=True))
        self.page.select_option("#verdict", "known")
        self.assertEqual(set(self.column(7)), {"known"})

    @parameterized.parameters(*WIDTHS)
    def test_the_filter_takes_whole_words_and_outlasts_back(self, width):
        self.show(self.logs, width=width)
        for words, count in (
            ("log*", 6),
            ("logi", 2),
            ("log f16", 1),
            ("(", 0),
            ("log, float16:", 1),
            ("LOG float16", 1),
        ):
            self.page.fill("#filter", words)
            self.assertLen(self.column(1), count, words)
        self.page.goto("about:blank")
        self.page.go_back()
        self.assertEqual(self.page.input_value("#filter"), "LOG float16")
        self.assertEqual(self.column(1) + self.column(2), ["log", "float16"])

    @parameterized.parameters(*WIDTHS)
    def test_rows_open_to_plots_witnesses_and_commands(self, width):
        self.show(sample(), width=width)
        self.open_all()
        self.assertRegex(
            self.page.inner_text("tbody[data-verdict=fail]"), "(?s)got +nan.*xla-ops measure neg"
        )
        colours = self.page.locator("canvas").evaluate_all(
            """all => all.map(canvas => new Set(new Uint32Array(
                canvas.getContext("2d").getImageData(130, 60, canvas.width - 200, 380).data.buffer)).size)"""
        )
        self.assertGreater(min(colours), 2)
        self.assertIn(MARKUP, self.page.inner_text("tbody[data-verdict=error]"))
        self.assertEqual(self.page.locator("img").count(), 0)
        self.page.click("header summary")
        self.assert_fits(width)

    @parameterized.parameters(*WIDTHS)
    def test_a_passing_case_shows_its_explanation_and_its_drift(self, width):
        hostile = ScopeDrift(scope=MARKUP * 3, depth=40, error=1.0, share=0.0)
        self.show(explained([*ROWS, hostile]), width=width)
        self.open_all()
        self.assertIn("The head loses most.", self.page.inner_text("tbody[data-verdict=pass]"))
        self.assertEqual(self.page.inner_text("tr.case").count("explain"), 1)
        rows = self.page.locator(".drift tbody tr")
        self.assertEqual(rows.nth(2).inner_text().split(), ["h0/attn", "1.2e-05", "5.0%"])
        self.assertEqual(rows.last.locator("th").inner_text(), hostile.scope)
        self.assertEqual(self.page.locator("img").count(), 0)
        bars = [bar.bounding_box()["width"] for bar in self.page.locator(".bar").all()]
        self.assertAlmostEqual(bars[3] / bars[1], ROWS[3].share / ROWS[1].share, delta=0.1)
        self.assert_fits(width)

    @thorough
    def test_a_command_is_copied(self):
        self.show(sample())
        self.page.click("tbody[data-verdict=fail] button")
        command = self.page.inner_text(".command pre")
        self.page.locator(".command button").first.click()
        self.page.get_by_text("Copied").wait_for()
        self.page.focus("#filter")
        self.page.keyboard.press("Control+V")
        self.assertEqual(self.page.input_value("#filter"), command)

    @parameterized.parameters(*WIDTHS)
    def test_the_keyboard_leads_from_the_overview_to_a_case_and_its_link(self, width):
        self.show(self.logs, width=width)
        self.page.focus("#overview summary")
        for key in ("Tab", "ArrowDown", "ArrowRight"):
            self.page.keyboard.press(key)
        op, dtype, *_ = self.page.evaluate("document.activeElement.title").split()
        self.assertEqual(dtype, "bfloat16:")
        self.page.keyboard.press("Enter")
        link = self.page.get_by_text("Link to this case").evaluate("link => link.href")
        self.visit(link, width)
        self.assertIn(f"{op}, bfloat16", self.page.inner_text("td.details"))
        self.assertBetween(self.page.locator("td.details").bounding_box()["y"], 0, 800)
        self.assert_fits(width)

    def painted_labels(self):
        """For each plot, the text that it paints, with its left end and its width."""
        return self.page.locator("canvas").evaluate_all(
            """all => all.map(canvas => {
                const pen = canvas.getContext("2d"), labels = {};
                pen.fillText = (text, x) => labels[text] = [x, pen.measureText(text).width];
                canvas.paint();
                return labels;
            })"""
        )

    def test_plots_on_a_phone_are_labelled_uncut_and_on_one_scale(self):
        old = next(result for result in self.logs.results if result.op == "log")
        profile = old.profile
        errors, faults = profile.grids()
        errors[-1] = 1e16
        new = structs.replace(
            old, max_ulp=1e16, bound=1e16, profile=ErrorGrid.of(profile.axes, errors, faults)
        )
        self.show(*(structs.replace(self.logs, results=(r,)) for r in (old, new)), width=390)
        self.open_all()
        width = self.page.locator("canvas").first.bounding_box()["width"]
        plots = self.painted_labels()
        self.assertLen(plots, 2)
        for labels in plots:
            title = "x (logarithmic, squeezed at both extremes)"
            self.assertContainsSubset(["-100", "-1", "100", "1e16", title], labels)
            for left, length in labels.values():
                self.assertBetween(left, 0, width - length + 1)

    def test_a_failed_test_reads_as_in_the_terminal_and_its_code_runs(self):
        report = runs()[1]
        self.show(report)
        cells = self.page.locator("#grid a").evaluate_all("all => all.map(a => a.style.background)")
        self.assertNotEqual(cells[1], cells[2])
        tests = self.page.locator("tr.case .test").all_inner_texts()
        self.assertEqual(tests, ["d_crash", "c_nan", "b_tolerance", "a_drifts"])
        self.page.fill("#filter", "b_tolerance")
        self.open_all()
        headline = text.details(report.results[1], strict=False).splitlines()[0]
        self.assertIn("times the allowance", headline)
        self.assertIn(headline, self.page.inner_text("td.details"))
        self.assertNotIn("against a bound", self.page.inner_text("td.details"))
        self.assertIn("allowance", self.page.locator("td .words dt").all_text_contents())
        shell, python = self.page.locator(".command pre").all_text_contents()
        self.assertEqual(shell, "pytest b_tolerance")
        exec(python, names := {})
        with self.assertRaisesRegex(AssertionError, "times the allowance"):
            assert_negates(functools.partial(negation, scale=1.03), rtol=1e-3, **names["again"])

    def test_a_diff_on_a_phone_starts_with_the_newly_failing(self):
        self.show(*runs(), width=390)
        tests = self.page.locator("tr.case .test").all_inner_texts()
        self.assertEqual(tests, ["c_nan", "d_crash", "b_tolerance", "a_drifts"])
        self.assertRegex(self.page.inner_text("tr.case"), r"(?s)no fault → nan.*newly failing")
        self.assertGreaterEqual(self.page.locator("#grid a").first.bounding_box()["height"], 44)
        for status, count in (("newly failing", 3), ("worse", 4)):
            self.page.select_option("#verdict", status)
            self.assertLen(self.column(1), count)
        self.page.fill("#filter", "fail")
        self.assertLen(self.column(1), 3)

    def test_a_diff_of_failing_cases_is_not_green(self):
        old, new = runs()
        smaller = structs.replace(new.results[1], margin=2.0, outputs_digest="other")
        self.show(new, structs.replace(new, results=(old.results[0], smaller, *new.results[2:])))
        self.assertEndsWith(self.page.inner_text("h1.known"), "; 3 still failing")
        self.assertEqual(self.column(6), [*["still failing"] * 3, "better"])
        self.assertEqual(self.page.locator("td.fail").count(), 3)

    def test_a_known_case_fails_on_a_strict_page(self):
        report = sample()
        verdicts = [result.verdict for result in report.results]
        for strict in (False, True):
            self.show(structs.replace(report, strict=strict))
            self.page.fill("#filter", "fail")
            failing = {"error", "fail", "known"} if strict else {"error", "fail"}
            self.assertCountEqual(self.column(7), [each for each in verdicts if each in failing])
            self.assertLen(self.column(7), self.page.locator("td.fail").count())

    def test_a_row_says_why_it_fails_within_its_bound(self):
        def run():
            with contextlib.suppress(AssertionError):
                testing.assert_accurate(jnp.exp, dtype="f16", max_ulp=9, properties=["odd"])
            xla_ops.measure(lambda x: x + 1, like="neg", dtype="i8")

        self.show(recorded(run))
        self.assertEqual(self.column(8), ["odd broken", "wrong value"])
        self.open_all()
        terms = self.page.locator("td .words dt").all_text_contents()
        self.assertContainsSubset(["broken", "wrong value"], terms)

    def test_plots_over_other_domains_share_their_axis(self):
        def run(domain):
            return recorded(lambda: xla_ops.measure(jnp.exp, dtype="f16", domain=domain))

        self.show(run((0, 1)), run((3, 4)))
        self.open_all()
        old, new = self.painted_labels()
        self.assertEqual([old[tick] for tick in "024"], [new[tick] for tick in "024"])
        has_ink = self.page.locator("canvas").evaluate_all(
            """all => all.map(canvas => [0.25, 0.55, 0.9].map(share =>
                canvas.getContext("2d").getImageData(share * canvas.width, 250, 1, 1).data[3] > 0))"""
        )
        self.assertEqual(has_ink, [[True, False, False], [False, False, True]])

    def test_the_focus_stays_in_sight_and_links_keep_the_order(self):
        first = self.logs.results[0]
        results = (structs.replace(first, id=f"c{i}", op=f"op{i}") for i in range(32))
        self.show(structs.replace(self.logs, results=tuple(results)))
        self.page.set_viewport_size({"width": 1200, "height": 400})
        self.page.get_by_role("button", name="dtype").press("Enter")
        self.assertEqual(self.page.evaluate("document.activeElement.textContent"), "dtype")
        is_uncovered = """() => {
            const {x, y} = document.activeElement.getBoundingClientRect();
            return document.elementFromPoint(x + 4, y + 2) == document.activeElement;
        }"""
        for start, key in (("tr.case button", "Shift+Tab"), ("#grid a", "ArrowUp")):
            self.page.locator(start).last.focus()
            for _ in range(18):
                self.page.keyboard.press(key)
                self.assertTrue(self.page.evaluate(is_uncovered), key)
        self.page.keyboard.press("Enter")
        self.page.wait_for_selector("td.details")
        self.assertIn("sort=dtype", self.page.url)
        self.page.evaluate("location.hash = 'case=absent'")
        self.assertEndsWith(self.page.get_by_role("alert").inner_text(), "does not have: absent")

    @thorough
    def test_many_cases_are_drawn_only_as_they_are_needed(self):
        first = self.logs.results[0]
        results = (structs.replace(first, id=f"c{i}", op=f"op{i}") for i in range(5000))
        self.show(structs.replace(self.logs, results=tuple(results)))
        self.assertLess(self.page.locator("*").count(), 5000)
        self.page.goto(f"{self.page.url}#case=c4999")
        self.assertIn("op4999", self.page.inner_text("td.details"))
        self.page.click("#more")
        self.assertLen(self.column(1), 1200)

    @parameterized.parameters(*WIDTHS)
    @thorough
    def test_a_comparison_and_a_diff(self, width):
        def softmax(x):
            return jnp.exp(x) / jnp.exp(x).sum()

        reports = []
        for fn in (jax.nn.softmax, softmax):
            with recording.into(recording.Recording(lambda: ("my_test", "pytest"))) as kept:
                try:
                    testing.assert_matches(fn, jnp.ones(16), like=jax.nn.softmax)
                except AssertionError:
                    self.assertIs(fn, softmax)
            reports.append(machine.report_of(kept))
        self.show(*reports, width=width)
        self.assertEqual(self.page.inner_text("h1"), "1 worse; 1 newly failing")
        self.assertIn("no fault → nan", self.page.inner_text("tr.case"))
        self.open_all()
        old, new = self.page.locator("td.details .sides > div").all()
        self.assertIn("softmax: pass", old.inner_text())
        self.assertIn("The top cause is", new.inner_text())
        self.assertGreater(old.locator("meter").count(), 3)
        self.assertEqual(old.bounding_box()["y"] == new.bounding_box()["y"], width > 700)
        self.assert_fits(width)


if __name__ == "__main__":
    absltest.main()
