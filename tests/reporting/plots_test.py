"""The matplotlib plots show large errors at their size, or say that they do not."""

import io

import numpy as np
from absl.testing import absltest, parameterized

from xla_ops.records.error_grid import Axis, ErrorGrid
from xla_ops.records.plots import Plot


class LargeErrorTest(parameterized.TestCase):
    @parameterized.product(operands=[1, 2], peak=[1e16, 1e300])
    def test_the_scale_reaches_it_or_is_labelled_as_cut(self, operands, peak):
        axes = [Axis(name="x", low=0, high=1, cells=2, exponents=None)] * operands
        errors = np.full([2] * operands, peak)
        grid = ErrorGrid.of(axes, errors, np.zeros(errors.shape, np.uint8))
        figure = Plot(grid, peak, worst=(), bound=None, counts={}).draw("f", None)
        figure.savefig(io.BytesIO())
        scale = figure.axes[-1]  # On a map, this is the colour bar.
        # The grid holds only the leading bits of an error.
        self.assertEqual(scale.get_ylim()[1] > 0.9 * peak, peak == 1e16)
        self.assertEqual("cut off" in scale.get_ylabel(), peak == 1e300)


if __name__ == "__main__":
    absltest.main()
