"""Functions of NumPy, SciPy and mpmath, as references and as functions to test."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import scipy.special
from absl.testing import absltest, parameterized

from tests.helpers import assert_identical, planted
from xla_ops import derivative, host, measure, reference


class AsReferenceTest(parameterized.TestCase):
    @parameterized.parameters(
        (host(np.expm1), "f4"),
        (host(mpmath.expm1, numbers="mpmath"), "f4"),
        (host(lambda x: mpmath.exp(x) - 1, "MPMATH"), "f8"),
    )
    def test_gives_what_the_op_does(self, like, dtype):
        options = {"inputs": (np.append(np.linspace(-9, 9, 200), [1e-30, np.nan]).astype(dtype),)}
        theirs, ours = (measure("expm1", like=f, **options) for f in (like, None))
        self.assertAlmostEqual(theirs.max_ulp, ours.max_ulp, delta=0.01)
        self.assertEqual(set(theirs.faults), set(ours.faults))
        self.assertIn("the reference is the user's own", str(theirs))
        self.assertIsNone(ours.note)

    def test_finds_a_planted_fault(self):
        m = measure(planted(jnp.cbrt, 27, 3.5), like=host(scipy.special.cbrt), dtype="f16")
        self.assertEqual((float(m.worst.inputs[0]), float(m.worst.want)), (27, 3))

    def test_a_ufunc_says_how_many_operands_it_has(self):
        self.assertLen(measure(jnp.add, like=host(np.add), inputs=99).worst.inputs, 2)

    def test_float64_cannot_vouch_for_float64(self):
        m = measure("exp", like=host(np.exp), dtype="f64", inputs=50)
        self.assertIn("its own error", m.note)

    def test_a_pole_is_undecided_and_a_complex_value_is_nan(self):
        like = host(lambda x: mpmath.gamma(x) * mpmath.sqrt(x), "mpmath")
        m = measure(jnp.sqrt, like=like, inputs=(np.float32([0, -0.5, 2]),))
        self.assertEqual((m.count, m.undecided, m.faults), (2, 1, {}))

    def test_integers_and_complex_numbers(self):
        self.assertEmpty(measure(jnp.add, like=host(np.add), dtype="int8").faults)
        z = np.complex64([1 + 2j])
        for like in (host(np.exp), host(mpmath.exp, "mpmath")):
            assert_identical(reference(like, z), reference("exp", z))

    @parameterized.parameters(
        (host(lambda x: np.exp(x.astype("f4"))), "must compute in float64"),
        (host(lambda x: x.sum()), "one number for each input"),
        (host(mpmath.exp), 'numbers="mpmath"'),
        (np.exp, "xla_ops.host"),
    )
    def test_a_wrong_reference_is_refused(self, like, message):
        self.assertRaisesRegex(ValueError, message, measure, "exp", like=like, inputs=9)

    def test_has_no_derivative(self):
        self.assertRaisesRegex(TypeError, "no known derivative", derivative, host(np.exp))


class AsFunctionTest(parameterized.TestCase):
    def test_keeps_subnormals_and_float64(self):
        m = measure(host(np.sqrt), like="sqrt", dtype="f64", inputs=500)
        self.assertEqual((m.faults, m.worst.got.dtype), ({}, "f8"))
        self.assertLessEqual(m.max_ulp, 0.5)
        self.assertFalse(jax.config.jax_enable_x64)

    def test_may_write_to_its_operand_and_reuse_a_buffer(self):
        m = measure(host(lambda x: np.negative(x, out=x)), like="neg", dtype="f16")
        self.assertEqual((m.max_ulp, m.faults), (0, {}))

    @parameterized.parameters(("exp", np.exp), ("sqrt", np.sqrt), (host(np.exp), np.exp))
    def test_a_sweep_finds_one_wrong_result(self, like, function):
        at = np.float32(1.0123)

        def wrong(x):
            return np.where(x == at, function(x) * np.float32(1.00001), function(x))

        m = measure(host(wrong), like=like, inputs="all", domain=(1, 1.03))
        self.assertEqual((m.exhaustive, m.worst.inputs[0]), (True, at))

    def test_is_not_compiled(self):
        with self.assertRaisesRegex(ValueError, "contexts jit, sizes"):
            measure(host(np.exp), like="exp", context="constant")


if __name__ == "__main__":
    absltest.main()
