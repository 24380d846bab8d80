import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from tests.helpers import planted, run_cli, stepped
from xla_ops import ops, testing


def tried(name, fn, **arguments):
    return xla_ops.measure(fn, properties=[name], **arguments).properties[name]


class PropertiesTest(parameterized.TestCase):
    @parameterized.product(name=["monotonic", "odd", "exact", "eager"], dtype=["f16", "f32"])
    def test_a_sound_function_has_them(self, name, dtype):
        found = tried(name, "neg", dtype=dtype, inputs=2000)
        self.assertEqual((found.count, found.witness), (0, None))
        self.assertGreater(found.tried, 1000)

    @parameterized.parameters(("neg", 3, -2.99), ("abs", 3, 2.99))
    def test_monotonic_finds_one_step_back_either_way(self, like, at, value):
        fn = planted(getattr(ops, like), at, value)
        found = tried("monotonic", fn, like=like, dtype="f16", domain=(0, 9))
        self.assertEqual((found.count, found.witness.inputs), (1, (at,)))
        self.assertEqual(found.beside, (stepped(np.float16(at), -1),))

    def test_monotonic_looks_across_chunks(self):
        seam = stepped(np.float32(1), 65536)
        fn = planted(ops.abs, seam, 1)
        found = tried("monotonic", fn, like="abs", inputs="all", domain=(1, 1.01))
        self.assertEqual((found.count, found.witness.inputs), (1, (seam,)))

    def test_monotonic_looks_at_neighbours_and_at_far_inputs(self):
        x = np.float32([5, 1, 3])
        beside = planted(ops.abs, stepped(np.float32(3), 1), 2.9)
        self.assertEqual(tried("monotonic", beside, like="abs", inputs=(x,)).count, 1)
        far = tried("monotonic", lambda x: jnp.where(x > 4, x - 3, x), like="abs", inputs=(x,))
        self.assertEqual((far.count, far.witness.inputs), (1, (5,)))

    def test_monotonic_stays_in_the_domain_and_lets_a_pole_have_two_sides(self):
        self.assertEqual(tried("monotonic", "abs", domain=(-2, -1e-30), inputs=500).count, 0)
        self.assertEqual(
            tried("monotonic", lambda x: 1 / x, like="neg", dtype="f16", domain=(0, 9)).count, 0
        )

    @parameterized.parameters(("odd", "neg"), ("even", "abs"))
    def test_symmetry(self, name, like):
        found = tried(name, planted(getattr(ops, like), 3, 9), like=like, dtype="f16")
        self.assertEqual((found.count, abs(found.witness.inputs[0])), (2, 3))

    def test_the_lowest_integer_has_no_opposite(self):
        self.assertEqual(tried("odd", "sign", dtype="i8").count, 0)

    @parameterized.parameters(
        ("log2", 8192, 13), ("log10", 1e7, 7), ("sqrt", 777**2, 777), ("cbrt", 99**3, 99)
    )
    def test_exact_finds_a_round_number_without_a_hint(self, like, at, right):
        def fn(x):
            near = getattr(ops, like)(x)
            snapped = jnp.where(abs(near - jnp.round(near)) < 1e-4, jnp.round(near), near)
            return jnp.where(x == at, stepped(np.float32(right), -1), snapped)

        found = tried("exact", fn, like=like, domain=(1, 1e8), inputs=100)
        self.assertEqual((found.count, found.witness.inputs, found.witness.want), (1, (at,), right))

    def test_exact_leaves_alone_what_is_only_very_near_a_float(self):
        fn = planted(ops.tanh, 100, stepped(np.float16(1), -1))
        self.assertEqual(tried("exact", fn, like="tanh", dtype="f16", domain=(99, 101)).count, 0)

    def test_exact_with_two_operands(self):
        def fn(x, y):
            return jnp.where((x == 6) & (y == 3), 2.0000002, x / y)

        self.assertEqual(
            tried("exact", fn, like="div", domain=(1, 99), inputs=99).witness.inputs, (6, 3)
        )

    def test_eager(self):
        def fn(x):
            return (planted(ops.neg, 0, 0.0) if isinstance(x, jax.core.Tracer) else ops.neg)(x)

        found = tried("eager", fn, like="neg", dtype="f16")
        self.assertEqual((found.count, found.witness.inputs), (1, (0,)))

    def test_they_fail_only_if_asked_for(self):
        arguments = {"fn": "abs", "dtype": "f16", "max_ulp": 0}
        self.assertEmpty(testing.assert_accurate(**arguments).properties)
        testing.assert_accurate(**arguments, properties="even")
        with self.assertRaisesRegex(AssertionError, "^odd: broken at"):
            testing.assert_accurate(**arguments, properties=["even", "odd"])
        for name, status in (("even", 0), ("odd", 1)):
            self.assertEqual(
                run_cli("measure", "abs", "--dtype", "f16", "--property", name)[0], status
            )

    @parameterized.parameters(
        ("exp", "f32", "monotone", "did you mean monotonic"),
        ("add", "f32", "monotonic", "one real operand"),
        ("exp", "c64", "monotonic", "one real operand"),
        ("is_nan", "f32", "odd", "bool, which has no sign"),
        ("add", "u8", "even", "uint8, which has no sign"),
    )
    def test_refuses(self, fn, dtype, name, message):
        with self.assertRaisesRegex(ValueError, message):
            xla_ops.measure(fn, dtype=dtype, properties=[name])


if __name__ == "__main__":
    absltest.main()
