"""The HTML report, in headless Chromium."""

import os
import shutil

import jax
import jax.numpy as jnp
from absl.testing import absltest, parameterized
from msgspec import structs
from playwright.sync_api import sync_playwright

from tests.conformance.forms_test import report_of_a_wrong_iota
from tests.helpers import ROOT, check, run_cli, scratch, stored, thorough
from tests.reporting.drift_test import ROWS, explained
from xla_ops import testing
from xla_ops.conformance.workers import machine
from xla_ops.engine import recording
from xla_ops.records import storage
from xla_ops.records.drift import ScopeDrift
from xla_ops.records.reports import Shard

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
        run_cli("diff" if reports[1:] else "show", *sources, "--html", path)
        self.visit(path.as_uri(), width)

    def column(self, index):
        return self.page.locator(f"tr.case td:nth-child({index})").all_text_contents()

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
        errors = [float(text.removesuffix("x") or 0) for text in self.column(5)]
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
                canvas.getContext("2d").getImageData(130, 60, 500, 380).data.buffer)).size)"""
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
        self.assertEqual(self.page.inner_text("h1"), "1 worse")
        self.open_all()
        old, new = self.page.locator("td.details .sides > div").all()
        self.assertIn("softmax: pass", old.inner_text())
        self.assertIn("The top cause is", new.inner_text())
        self.assertGreater(old.locator("meter").count(), 3)
        self.assertEqual(old.bounding_box()["y"] == new.bounding_box()["y"], width > 700)
        self.assert_fits(width)


if __name__ == "__main__":
    absltest.main()
