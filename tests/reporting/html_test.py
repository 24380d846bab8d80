"""The HTML report, in headless Chromium."""

import os
import shutil

from absl.testing import absltest
from msgspec import structs
from playwright.sync_api import sync_playwright

from tests.helpers import ROOT, run_cli, scratch, stored
from xla_ops import storage

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
MARKUP = "</pre></script><img src=x onerror='document.title=1'>"


@absltest.skipUnless(CHROMIUM or os.environ.get("CI"), "needs chromium on PATH")
class PageTest(absltest.TestCase):
    def setUp(self):
        report = storage.read_report(ROOT / "tests/data/report-v1.json")
        results = [
            structs.replace(r, reason=MARKUP) if r.verdict == "error" else r for r in report.results
        ]
        report = structs.replace(
            report,
            results=tuple(results),
            environment=structs.replace(report.environment, xla_flags=MARKUP),
        )
        run_cli("show", stored(self, report), "--html", path := scratch(self) / "report.html")
        browser = self.enterContext(sync_playwright()).chromium.launch(
            executable_path=CHROMIUM, args=["--disable-background-networking"]
        )
        self.addCleanup(browser.close)
        self.page, self.problems = browser.new_page(offline=True), []
        self.page.on("pageerror", self.problems.append)
        self.page.on("request", lambda r: r.url == path.as_uri() or self.problems.append(r.url))
        self.page.goto(path.as_uri())

    def tearDown(self):
        self.assertEmpty(self.problems)

    def column(self, index):
        return self.page.locator(f"tr.case:visible td:nth-child({index})").all_inner_texts()

    def test_summary_filter_and_sorting(self):
        self.assertStartsWith(self.page.inner_text("h1"), "FAILED")
        self.assertEqual(self.column(7)[:2], ["error", "fail"])
        self.page.get_by_role("button", name="max error").click()
        errors = [float(text.removesuffix("x") or 0) for text in self.column(5)]
        self.assertEqual(errors, sorted(errors, reverse=True))
        self.page.fill("#filter", "NEG float16")
        self.assertEqual(self.column(1), ["neg"])
        self.page.fill("#filter", "")
        self.page.select_option("#verdict", "known")
        self.assertEqual(set(self.column(7)), {"known"})

    def test_rows_open_to_plots_witnesses_and_commands(self):
        for row in self.page.locator("tr.case").all():
            row.click()
        self.assertRegex(
            self.page.inner_text("tbody[data-verdict=fail]"), "(?s)got +nan.*xla-ops measure neg"
        )
        colours = self.page.locator("canvas").evaluate_all(
            """all => all.map(canvas => new Set(new Uint32Array(
                canvas.getContext("2d").getImageData(130, 60, 1300, 380).data.buffer)).size)"""
        )
        self.assertGreater(min(colours), 2)
        self.assertIn(MARKUP, self.page.inner_text("tbody[data-verdict=error]"))
        self.assertEqual(self.page.locator("img").count(), 0)


if __name__ == "__main__":
    absltest.main()
