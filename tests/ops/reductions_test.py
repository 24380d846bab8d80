import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from scipy import signal, special

import xla_ops
from tests.helpers import assert_identical, thorough
from xla_ops import catalog, ops

X = np.random.default_rng(0).normal(size=(2, 3, 5)).astype(np.float32)
IDS = np.int32([2, -1, 0, 2, 3])
ALONG_AN_AXIS = [
    (f"_{op.__name__}", op, right)
    for op, right in {
        ops.sum: np.sum,
        ops.prod: np.prod,
        ops.mean: np.mean,
        ops.max: np.max,
        ops.min: np.min,
        ops.argmax: np.argmax,
        ops.argmin: np.argmin,
        ops.cumsum: np.cumsum,
        ops.cummax: np.maximum.accumulate,
        ops.logsumexp: special.logsumexp,
        ops.softmax: special.softmax,
        ops.log_softmax: special.log_softmax,
    }.items()
]


def assert_close(got, want):
    assert got.shape == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


class MeaningTest(parameterized.TestCase):
    @parameterized.named_parameters(ALONG_AN_AXIS)
    @thorough(except_for=["argmax", "argmin"])
    def test_directly_and_under_jit_and_vmap(self, op, right):
        assert_close(op(X, 1), right(X, axis=1))
        assert_close(op(X, axis=None).ravel(), right(X.ravel()).ravel())
        assert_close(jax.jit(lambda x: op(x, axis=-1))(X), right(X, axis=-1))
        assert_close(jax.vmap(lambda x: op(x, 0))(X), right(X, axis=1))

    @parameterized.named_parameters(case for case in ALONG_AN_AXIS if "arg" not in case[0])
    @thorough(except_for=["cummax"])
    def test_gradient_matches_differences(self, op, right):
        x = X[0, 0].astype(float)
        slopes = [
            (np.square(right(x + step)).sum() - np.square(right(x - step)).sum()) / 2e-6
            for step in 1e-6 * np.eye(5)
        ]
        assert_close(jax.grad(lambda x: jnp.square(op(x)).sum())(X[0, 0]), slopes)

    def test_several_axes_and_keepdims(self):
        assert_close(ops.sum(X, [0, 2], keepdims=True), X.sum((0, 2), keepdims=True))

    def test_nothing_is_promoted(self):
        x = np.int8([100, 100, 3])
        assert_identical(ops.sum(x), np.int8(-53))
        assert_identical(ops.prod(x), np.int8(48))
        assert_identical(ops.cumsum(x), np.int8([100, -56, -53]))
        with jax.enable_x64(True):
            assert_identical(ops.argmin(x), np.int32(2))

    def test_segment_sum_drops_other_ids(self):
        x = np.float32([1, 2, 4, 8, 16])
        assert_identical(ops.segment_sum(x, IDS, 3), np.float32([4, 0, 9]))
        assert_close(jax.vmap(lambda x: ops.segment_sum(x, IDS, 3))(x[None]), [[4, 0, 9]])
        assert_close(jax.grad(lambda x: ops.segment_sum(x, IDS, 3).sum())(x), [1, 0, 1, 1, 0])

    def test_conv_is_a_cross_correlation(self):
        kernel = X[:1, :, :3]
        want = signal.correlate(X, kernel, "valid")
        assert_close(ops.conv(X, kernel), want)
        assert_close(jax.jit(lambda x: ops.conv(x, kernel, stride=2))(X), want[..., ::2])
        assert_close(ops.conv(X, kernel, padding="same")[..., 1:-1], want)
        slope = jax.grad(lambda k: ops.conv(X, k)[0, 0, 0])(kernel)
        assert_close(slope, X[:1, :, :3])

    @parameterized.parameters(
        (lambda: ops.mean(IDS), TypeError, "mean takes .*; got int32"),
        (lambda: ops.sum(np.ones(2)), TypeError, "sum: .*enable_x64"),
        (lambda: ops.sum([1.0]), TypeError, "sum: .*got list"),
        (lambda: ops.max(X, X), TypeError, "max takes one array"),
        (lambda: ops.cummax(X, 3), ValueError, "axis 3 is out of bounds"),
        (lambda: ops.segment_sum(X, IDS, 3), ValueError, "one id for each row"),
        (lambda: ops.conv(X, X.astype(np.float16)), TypeError, "conv: .*one dtype"),
        (lambda: ops.conv(X, X[:, :2]), ValueError, "conv: shapes"),
        (lambda: ops.conv(X, X, padding="full"), ValueError, "conv: padding"),
        (lambda: xla_ops.measure("softmax"), ValueError, "not elementwise.*compare"),
        (lambda: xla_ops.measure(ops.max), ValueError, "reduce_max is not elementwise"),
        (lambda: xla_ops.reference("sum", X), ValueError, r"compare\(ops.sum"),
        (lambda: xla_ops.measure(ops.neg, like=lambda x: ops.max(x)), ValueError, "reduce_max"),
    )
    def test_refuses(self, call, error, message):
        with self.assertRaisesRegex(error, message):
            call()

    def test_max_and_min_still_name_the_binary_ops(self):
        self.assertEqual(
            [catalog.find(name).name for name in ("max", "Min")], ["maximum", "minimum"]
        )
        assert_identical(xla_ops.reference("Max", X, -X), abs(X))


if __name__ == "__main__":
    absltest.main()
