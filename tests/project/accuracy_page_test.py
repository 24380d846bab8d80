"""The generator of docs/accuracy.md."""

import runpy

from absl.testing import absltest, parameterized

from tests.helpers import ROOT
from xla_ops.errors import UsageError
from xla_ops.records.results import Result

page = runpy.run_path(str(ROOT / "benchmarks" / "accuracy.py"))


def compared(max_ulp, figure, causes=()):
    result = Result(id="exp", op="exp", dtype="float32", verdict="pass", max_ulp=max_ulp)
    published = {"source": "", "dtypes": ["float32"], "figures": {"exp": [figure]}, "cause": causes}
    return page["comparison"]({("exp", "float32"): result}, published)


class AccuracyPageTest(parameterized.TestCase):
    @parameterized.parameters(
        (0.5, 0.5, "= 0.5"), (1.01, 1.5, "= 1.5"), (3.6, [4, 5.5], "= 4 to 5.5")
    )
    def test_figures_agree_when_rounded_up_to_a_half(self, ours, theirs, cell):
        self.assertIn(f"| exp | {cell} |", compared(ours, theirs))

    @parameterized.parameters((0.500001, 0.5), (1.0, 1.5))
    def test_a_disagreement_needs_a_cause(self, ours, theirs):
        with self.assertRaisesRegex(UsageError, "no cause for\n  exp float32"):
            compared(ours, theirs)

    def test_a_cause_is_shown_only_where_it_is_needed(self):
        causes = [
            {"text": "Unused.", "cases": {"log": ["float32"]}},
            {"text": "Rounds twice.", "cases": {"exp": ["float32"]}},
        ]
        text = compared(0.500001, 0.5, causes)
        self.assertIn("| exp | 0.51 / 0.5 [1] |", text)
        self.assertEndsWith(text, "\n\n1. Rounds twice.")


if __name__ == "__main__":
    absltest.main()
