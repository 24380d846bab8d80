import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from tests.helpers import assert_identical, cases, lacks, thorough
from xla_ops import catalog, ops
from xla_ops.numbers import formats

FLOAT32_OPS = cases(
    lambda op, dtype: dtype == formats.FLOAT32 and not (op.path or lacks(op.result(dtype)))
)
OPERANDS = np.float32([[0.3, 0.6, 0.8], [1.7, 2.2, 1.3]])


class EveryOpTest(parameterized.TestCase):
    @thorough
    def test_every_op_has_a_record_and_a_meaning_in_words(self):
        self.assertCountEqual(
            ops.__all__, {op.family for op in catalog.ALL.values() if not (op.path or op.has_forms)}
        )
        for name in ops.__all__:
            self.assertNotEmpty(getattr(ops, name).__doc__)

    @parameterized.named_parameters(FLOAT32_OPS)
    @thorough(except_for=["add_float32", "exp_float32", "pow_float32"])
    def test_directly_and_under_jit_and_vmap(self, op, _):
        operands, function = OPERANDS[: op.arity], op.implementation or op.function
        with jax.enable_x64(True):
            direct = function(*operands)
            want = xla_ops.reference(op.name, *operands)
            self.assertEqual(direct.dtype, want.dtype)
            np.testing.assert_allclose(
                formats.widen(np.asarray(direct)), formats.widen(want), rtol=1e-5
            )
            assert_identical(jax.jit(function)(*operands), direct)
            assert_identical(jax.vmap(function)(*operands), direct)

    @parameterized.named_parameters(
        case
        for case in cases(
            lambda op, dtype: dtype == op.result(dtype) == formats.FLOAT64 and not op.path
        )
    )
    @thorough(except_for=["add_float64", "exp_float64", "pow_float64"])
    def test_gradient_matches_differences_of_the_reference(self, op, _):
        for point in ([0.3, 1.7], [2.3, 1.7]):
            point = np.float64(point[: op.arity])
            if not np.isfinite(xla_ops.reference(op.name, *point)):
                continue
            for argnum, step in enumerate(1e-6 * np.eye(op.arity)):
                if (op.name, argnum) == ("zeta", 0):
                    continue
                ends = [xla_ops.reference(op.name, *(point + side * step)) for side in (1, -1)]
                with jax.enable_x64(True):
                    slope = float(jax.grad(op.function, argnum)(*point))
                self.assertAlmostEqual(
                    slope, (ends[0] - ends[1]) / 2e-6, delta=1e-6 * (1 + abs(slope))
                )


class OperandsTest(parameterized.TestCase):
    def test_broadcast(self):
        got = ops.sub(np.float16([[1], [2]]), np.float16([1, 2, 3]))
        assert_identical(got, np.float16([[0, -1, -2], [1, 0, -1]]))

    @parameterized.parameters(*formats.FLOATS[:3])
    def test_a_python_scalar_takes_the_arrays_dtype(self, dtype):
        x = np.array([1, 2], dtype)
        for sub in (ops.sub, jax.jit(ops.sub)):
            assert_identical(sub(x, 0.5), np.array([0.5, 1.5], dtype))
            assert_identical(sub(3, x), np.array([2, 1], dtype))

    def test_a_python_scalar_is_rounded_once(self):
        self.assertEqual(float(ops.mul(jnp.bfloat16(1), 1 + 2.0**-8 + 2.0**-40)), 1 + 2.0**-7)

    def test_scalars_alone_take_the_default_dtype(self):
        assert_identical(ops.exp(0), np.float32(1))

    @parameterized.parameters(
        (
            ops.add,
            (np.float16([1]), np.float32([1])),
            TypeError,
            r"add: .*float16\[1\] and float32\[1\]",
        ),
        (ops.exp, (np.int32([1]),), TypeError, r"exp takes .*; got int32\[1\]"),
        (ops.exp, ([1.0],), TypeError, "exp: .*got list"),
        (ops.add, (np.float32(1), 1j), TypeError, "add: .*Python complex"),
        (ops.add, (np.float32(1),), TypeError, "add takes 2 operands, got 1"),
        (
            ops.mul,
            (np.float32([1, 2, 3]), np.float32([1, 2])),
            ValueError,
            r"mul: .*\(3,\) and \(2,\)",
        ),
        (ops.exp, (np.ones(2),), TypeError, "exp: .*float64.*enable_x64"),
    )
    def test_refuses(self, op, operands, error, message):
        with self.assertRaisesRegex(error, message):
            op(*operands)

    def test_float64_with_x64(self):
        with jax.enable_x64(True):
            assert_identical(ops.add(np.ones(1), 2.0**-50), np.float64([1 + 2.0**-50]))


if __name__ == "__main__":
    absltest.main()
