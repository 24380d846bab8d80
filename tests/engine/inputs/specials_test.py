"""Every sample holds the special values."""

import itertools

import numpy as np
from absl.testing import absltest, parameterized

from xla_ops import catalog, measure
from xla_ops.engine.inputs.choices import Sample
from xla_ops.engine.inputs.spaces import Space
from xla_ops.numbers import formats

FOREMOST = (0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan)


class SpecialsTest(parameterized.TestCase):
    @parameterized.product(
        [
            {"name": "exp", "size": 64},
            {"name": "exp", "size": 4096},
            {"name": "div", "size": 256},
            {"name": "pow", "size": 4096},
            {"name": "fma", "size": 4096},
        ],
        dtype=["float16", "float32", "float64"],
    )
    def test_a_small_sample_has_each_combination(self, name, size, dtype):
        op = catalog.ALL[name]
        sample = Sample([Space(np.dtype(dtype))] * op.arity, size, op.hard, 0)
        tried = {*map(repr, zip(*(x.tolist() for x in next(sample.chunks())), strict=True))}
        self.assertContainsSubset(map(repr, itertools.product(FOREMOST, repeat=op.arity)), tried)

    def test_a_complex_number_has_both_zeros_in_each_part(self):
        parts = formats.split(Space(np.dtype("complex64")).specials())
        self.assertContainsSubset(
            (repr([*pair]) for pair in itertools.product(FOREMOST, repeat=2)),
            {*map(repr, parts.T.tolist())},
        )

    @parameterized.parameters("pow", "jnp.power", lambda x, y: abs(x**y))
    def test_only_a_signalling_nan_to_the_power_of_zero_may_be_nan(self, like):
        def faults(pattern, result):
            x = np.uint32([pattern]).view("f")
            return measure(lambda x, y: y + result, like=like, inputs=(x, np.zeros_like(x))).faults

        signalling, quiet = 0x7F800001, 0x7FC00000
        self.assertEmpty(faults(signalling, np.nan))
        self.assertEmpty(faults(signalling, 1))
        self.assertIn("nan", faults(quiet, np.nan))


if __name__ == "__main__":
    absltest.main()
