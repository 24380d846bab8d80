import numpy as np
from absl.testing import absltest, parameterized

from tests.helpers import check, run_cli, thorough
from xla_ops import catalog
from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.metrics.tally import Tally
from xla_ops.engine.metrics.ulps import Ulps
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats


class TallyTest(parameterized.TestCase):
    @parameterized.parameters(1, 7, 64)
    @thorough(except_for=["0"])
    def test_the_tallies_of_parts_add_up_to_that_of_all_results(self, length):
        rng = np.random.default_rng(0)
        x = np.float32(rng.uniform(1, 2, 200))
        got = np.where(rng.random(200) < 0.1, np.nan, np.float32(-x + rng.normal(0, 1e-4, 200)))
        outcome, focus = Outcome([x], got, np.arange(200), (200,)), Focus(leaders=True)
        metric = Ulps(catalog.ALL["neg"].reference([formats.FLOAT32]))
        entire = metric.tally(outcome, focus)
        parts = sum((metric.tally(piece, focus) for piece in outcome.pieces(length)), Tally())
        self.assertEqual((parts.count, str(parts.total)), (200, str(entire.total)))
        np.testing.assert_array_equal(parts.leaders.operands, entire.leaders.operands)

    @thorough
    def test_a_product_s_error_is_not_called_ulps(self):
        self.assertNotIn("ULP", str(check("matmul", "f16").results[0]))
        self.assertRegex(run_cli("check", "--op", "matmul", "--dtype", "f16")[1], r"\dx +1x +pass")


if __name__ == "__main__":
    absltest.main()
