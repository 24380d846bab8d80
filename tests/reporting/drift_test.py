"""The views of the drift by scope: its table, its plot, and reports that hold it."""

import itertools
import json
from xml.etree import ElementTree

from absl.testing import absltest, parameterized
from msgspec import structs

from tests.helpers import ROOT, run_cli, scratch, stored
from xla_ops.errors import UsageError
from xla_ops.records import drift, serialization, storage
from xla_ops.records.drift import ScopeDrift

COMPARISONS = ROOT / "tests/data/report-v2-comparisons.json"
ROWS = (
    ScopeDrift(scope="embed", depth=0, error=0.0, share=0.0),
    ScopeDrift(scope="h0", depth=0, error=3.4e-3, share=0.25),
    ScopeDrift(scope="h0/attn", depth=1, error=1.2e-5, share=0.05),
    ScopeDrift(scope="", depth=0, error=None, share=0.75),
)


def explained(rows, verdict="pass"):
    """A report whose one case is a call of `explain`."""
    report = storage.read_report(COMPARISONS)
    case = structs.replace(
        next(result for result in report.results if result.verdict == verdict),
        id="a_test::model/float32/explain",
        op="model",
        context="explain",
        explanation="The head loses most.",
        drift=tuple(rows),
    )
    return structs.replace(report, results=(case,))


def layers(count):
    """Rows for a model in which the layer h1 makes most of the error."""
    rows = []
    for layer in range(count // 4):
        share = 0.6 if layer == 1 else 0.4 / (count // 4 - 1)
        error = (layer + 1) * (1e-3 if layer else 1e-6)
        rows.append(ScopeDrift(scope=f"h{layer}", depth=0, error=error, share=share))
        for name, part in (("norm", 0.1), ("attn", 0.6), ("mlp", 0.3)):
            scope = f"h{layer}/{name}"
            rows.append(ScopeDrift(scope=scope, depth=1, error=error * part, share=share * part))
    return rows


class TableTest(absltest.TestCase):
    def test_the_text(self):
        self.assertEqual(
            drift.table(ROWS),
            [
                "scope       relative error  share of the final error",
                "embed                    0    0.0%",
                "h0                 3.4e-03   25.0% #####",
                "  h0/attn          1.2e-05    5.0% #",
                "(no scope)      not finite   75.0% ###############",
            ],
        )
        self.assertEmpty(drift.table([]))

    def test_odd_names_keep_to_their_line_and_column(self):
        names = "a\n\x1b[2J", "block/" * 50 + "end", "注意"
        _, control, long, wide = drift.table([structs.replace(ROWS[1], scope=n) for n in names])
        self.assertStartsWith(control, r"a\n\x1b[2J ")
        self.assertRegex(long, r"^\.\.\..*block/end ")
        self.assertLessEqual(len(long), 100)
        # Each of the two wide characters takes two columns.
        self.assertEqual({len(control), len(long)}, {len(wide) + 2})


class PlotTest(parameterized.TestCase):
    def test_every_row_is_drawn(self):
        errors, shares = drift.draw(ROWS, "model").axes
        self.assertEqual(errors.get_xscale(), "log")
        self.assertEqual(errors.collections[0].get_offsets().tolist(), [[3.4e-3, 1], [1.2e-5, 2]])
        at_edges = {line.get_label(): list(line.get_ydata()) for line in errors.lines}
        self.assertEqual(at_edges, {"exact": [0], "not finite": [3]})
        self.assertEqual([bar.get_width() for bar in shares.patches], [0, 25, 5, 75])

    @parameterized.parameters(40, 300)
    def test_names_do_not_overlap_and_include_the_largest_share(self, count):
        figure = drift.draw(layers(count), "model")
        figure.draw_without_rendering()
        labels = figure.axes[0].get_yticklabels()
        self.assertIn("h1", [label.get_text() for label in labels])
        self.assertGreater(len(labels), 20)
        for above, below in itertools.pairwise(label.get_window_extent() for label in labels):
            self.assertFalse(above.overlaps(below))

    @parameterized.parameters("png", "svg")
    def test_it_replaces_only_a_plot(self, suffix):
        path = scratch(self) / f"drift.{suffix}"
        rows = [ScopeDrift(scope=r"$\oops$", depth=0, error=0.0, share=0.0)]
        for _ in range(2):
            drift.draw(rows, r"$\oops$", path)
        path.write_text("notes")
        with self.assertRaises(UsageError):
            drift.draw(rows, "model", path)
        self.assertEqual(path.read_text(), "notes")

    def test_no_rows_are_refused(self):
        with self.assertRaisesRegex(UsageError, "no drift to plot"):
            drift.draw([], "model")


class ReportTest(parameterized.TestCase):
    def test_the_rows_come_back_from_json(self):
        data = serialization.to_json(explained(ROWS))
        self.assertEqual(serialization.report_from_json(data).results[0].drift, ROWS)
        last = json.loads(data)["results"][0]["drift"][-1]
        self.assertEqual(last, {"scope": "", "depth": 0, "error": None, "share": 0.75})

    @parameterized.parameters("pass", "fail")
    def test_the_terminal_and_junit_take_a_call_of_explain(self, verdict):
        path = scratch(self) / "junit.xml"
        report = stored(self, explained(ROWS, verdict))
        run_cli("show", report, "--junit", path)
        _, out, _ = run_cli("show", report)
        self.assertRegex(out, f"model explain .* {verdict}")
        case = ElementTree.parse(path).find(".//testcase")
        self.assertEqual(case.get("name"), "model/float32/explain")
        for shown in (out, case.findtext("failure", "")):
            self.assertEqual("The head loses most." in shown, verdict == "fail")

    def test_a_merge_keeps_the_rows(self):
        path = scratch(self) / "merged.json"
        run_cli("merge", COMPARISONS, stored(self, explained(ROWS)), "--report", path)
        self.assertEqual([r.drift for r in storage.read_report(path).results], [()] * 4 + [ROWS])

    def test_a_diff_goes_by_the_verdict_and_not_by_the_rows(self):
        old = stored(self, explained(ROWS))
        self.assertIn("1 same", run_cli("diff", old, stored(self, explained(ROWS[:2])))[1])
        self.assertIn("1 worse", run_cli("diff", old, stored(self, explained(ROWS, "fail")))[1])


if __name__ == "__main__":
    absltest.main()
