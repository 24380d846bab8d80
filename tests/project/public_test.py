"""What has been released keeps working."""

from absl.testing import absltest

from tests.helpers import ROOT, thorough
from tests.project.surface import surface
from xla_ops.conformance import config


class ReleasedTest(absltest.TestCase):
    @thorough
    def test_every_name_argument_and_flag_is_still_there(self):
        released = (ROOT / "tests/data/public.txt").read_text().splitlines()
        self.assertGreater(len(released), 500)
        self.assertContainsSubset(released, surface())

    def test_a_config_of_the_first_format_loads_whole(self):
        path = ROOT / "tests/data/config-v1.toml"
        self.assertLen(config.load(path).deviations, path.read_text().count("[[deviation]]"))


if __name__ == "__main__":
    absltest.main()
