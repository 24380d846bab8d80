"""The number of CPU devices is fixed once JAX has started, so the model runs in its own process."""

import subprocess
import sys
from pathlib import Path

from absl.testing import absltest


class ReproducibleModelTest(absltest.TestCase):
    def test_the_bits_are_the_same(self):
        script = Path(__file__).with_name("reproducible_model.py")
        lines = subprocess.check_output([sys.executable, script], text=True).splitlines()
        self.assertEqual([line.rpartition(": ")[2] for line in lines], ["True"] * 4, lines)


if __name__ == "__main__":
    absltest.main()
