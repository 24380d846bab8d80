"""Errors as text, beside their bounds."""

from absl.testing import absltest, parameterized

from xla_ops.numbers import notation


class ErrorTextTest(parameterized.TestCase):
    @parameterized.parameters(
        (0.50003, None, "0.500"),
        (0.5, 0.5, "0.500"),
        (0.50003, 0.5, "0.50003"),
        (0.5 + 2**-40, 0.5, ">0.5"),
        (0.50059, 0.5006, "0.5006"),
        (1e-5, 0, "1e-05"),
        (20001, 20000, "20001"),
    )
    def test_an_error_reads_as_on_its_own_side_of_the_bound(self, error, bound, want):
        self.assertEqual(notation.ulps(error, bound), want)


if __name__ == "__main__":
    absltest.main()
