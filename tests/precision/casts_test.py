"""Bits that are lost on the way into a product, or in its sum, count against it."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import pallas as pl

from tests.precision.nesting_test import NESTS, exported, hijax
from xla_ops import precision, testing

F32, BF16, F8 = jnp.float32, jnp.bfloat16, jnp.float8_e4m3fn
A = np.ones((8, 8), F32)


def square(a):
    return jnp.matmul(a, a, precision="highest")


def rounded(a):
    return a.astype(BF16).astype(F32)


def in_a_kernel(fn, a):
    def kernel(a_ref, out_ref):
        @pl.when(pl.program_id(0) == 0)
        def _():
            out_ref[...] = fn(a_ref[...])

    return pl.pallas_call(kernel, jax.ShapeDtypeStruct(a.shape, F32), grid=(1,), interpret=True)(a)


def through_a_reference(a):
    held = jax.new_ref(jnp.zeros(a.shape, F32))
    held[...] = rounded(a)
    return square(held[...])


LOSSY = {
    "bfloat16": lambda a: square(a.astype(BF16)),
    "float16": lambda a: square(a.astype(jnp.float16)),
    "float8": lambda a: square(a.astype(F8)),
    "reduce_precision": lambda a: square(lax.reduce_precision(a, 8, 10)),
    "one side": lambda a: jnp.matmul(a, rounded(a), precision="highest"),
    "moved and scaled": lambda a: square(2 * (a / 3).astype(BF16).T.reshape(8, 8)),
    "convolution": lambda a: jnp.convolve(rounded(a)[0], a[1], precision="highest"),
    "a constant": lambda a: square(jnp.asarray(np.eye(8, dtype=F32) / 3).astype(BF16)),
    "second step of a scan": lambda a: lax.scan(lambda c, _: (rounded(c), square(c)), a, length=2),
    "second step of a while": lambda a: lax.while_loop(
        lambda c: c[1][0, 0] < 9, lambda c: (rounded(c[0]), square(c[0])), (a, a)
    ),
    "pixels": lambda a: square((a.astype(jnp.uint8).astype(F32) / 255).astype(BF16)),
    "a branch": lambda a: square(lax.cond(a[0, 0] > 0, rounded, jnp.sin, a)),
}
SOUND = {
    "cast after": lambda a: square(a).astype(BF16),
    "cast beside": lambda a: square(jax.jit(lambda a: (rounded(a), a))(a)[1]),
    "cast in another carry": lambda a: lax.scan(
        lambda c, _: ((rounded(c[0]), square(c[1])), None), (a, a), length=2
    ),
    "a mask": lambda a: square((rounded(a) > 0).astype(F32).astype(BF16)),
    "all of float32's bits": lambda a: square(lax.reduce_precision(a, 8, 23)),
}


class CastTest(parameterized.TestCase):
    def assert_loses(self, fn):
        with self.assertRaisesRegex(AssertionError, r"an operand is .* at \S*_test.py:\d+"):
            testing.assert_full_precision(fn, A)

    @parameterized.parameters(*LOSSY)
    def test_fails(self, name):
        self.assert_loses(LOSSY[name])
        self.assert_loses(exported(LOSSY[name]))

    @parameterized.parameters(*SOUND)
    def test_passes(self, name):
        testing.assert_full_precision(SOUND[name], A)
        testing.assert_full_precision(exported(SOUND[name]), A)

    @parameterized.product(name=list(NESTS), flags=[False, True])
    def test_is_followed_in_and_out(self, name, flags):
        with hijax(flags):
            self.assert_loses(lambda a: NESTS[name](square)(rounded(a)))
            self.assert_loses(lambda a: square(NESTS[name](rounded)(a)))
            testing.assert_full_precision(lambda a: square(NESTS[name](square)(a)), A)

    def test_is_followed_through_kernels_references_and_exports(self):
        self.assert_loses(lambda a: in_a_kernel(square, rounded(a)))
        self.assert_loses(lambda a: square(in_a_kernel(rounded, a)))
        self.assert_loses(lambda a: in_a_kernel(lambda x: square(rounded(x)), a))
        self.assert_loses(through_a_reference)
        self.assert_loses(lambda a: exported(square)(rounded(a)))
        self.assert_loses(lambda a: square(exported(rounded)(a)))

    def test_bfloat16_from_the_start_is_no_fault(self):
        def fn(a):
            a = jnp.where(a > 0, jax.nn.softmax(0.1 * a @ a), 0.3)
            return ((a - a.mean()) / a.std()).astype(F32).astype(BF16) @ a

        testing.assert_full_precision(fn, A.astype(BF16))
        testing.assert_full_precision(exported(fn, A.astype(BF16)), A.astype(BF16))

    def test_each_call_of_one_function_is_judged_alone(self):
        shared = jax.jit(square)
        found = precision.audit(lambda a, b: (shared(a.astype(BF16)), shared(b)), A, A.astype(BF16))
        self.assertEqual([product.reduced for product in found], [True, False])


class FastAccumulationTest(parameterized.TestCase):
    @parameterized.parameters(
        (None, True),
        ("highest", False),
        ("ANY_F8_ANY_F8_F32", False),
        ("ANY_F8_ANY_F8_F32_FAST_ACCUM", True),
        (lax.DotAlgorithm(F8, F8, F32, allow_imprecise_accumulation=True), True),
    )
    def test_float8(self, asked, reduced):
        def fn(a):
            return lax.dot(a, a, precision=asked, preferred_element_type=F32)

        a = A.astype(F8)
        for each in (fn, jax.export.export(jax.jit(fn), platforms=["cuda"])(a).call):
            (found,) = precision.audit(each, a)
            self.assertEqual((found.reduced, "fast" in found.cause), (reduced, reduced))

    def test_operands_that_were_float8_before_they_were_scaled(self):
        def fn(a, b):
            return (a.astype(BF16) * 3) @ (b.astype(BF16) * 5).T

        a = A.astype(F8)
        self.assertRaisesRegex(AssertionError, "fast", testing.assert_full_precision, fn, a, a)
        testing.assert_full_precision(fn, a, A.astype(BF16))


if __name__ == "__main__":
    absltest.main()
