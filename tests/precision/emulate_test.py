import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import pallas as pl

from tests.helpers import thorough
from xla_ops import precision, testing
from xla_ops.precision import emulate

A, ONES = np.full((8, 8), 1 + 2.0**-20, np.float32), np.ones((8, 8), np.float32)


def by_hand(x, bits=11, rounding="nearest_even"):
    fraction, exponent = np.frexp(np.float32(x).astype(np.float64))
    scaled = fraction * 2**bits
    whole = {
        "nearest_even": np.rint(scaled),
        "nearest_away": np.trunc(scaled + np.sign(scaled) / 2),
        "toward_zero": np.trunc(scaled),
    }
    return np.ldexp(whole[rounding], exponent - bits)


@jax.custom_vjp
def dense(x, w):
    return x @ w


dense.defvjp(lambda x, w: (x @ w, (x, w)), lambda saved, g: (2 * (g @ saved[1].T), saved[0].T @ g))


def network(layers, head, x, target):
    hidden = lax.scan(lambda h, w: (jax.nn.relu(h @ w), None), x, layers)[0]
    return (dense(hidden, head) * target).sum()


def network_by_hand(layers, head, x, target, dot):
    hidden = [x]
    for w in layers:
        hidden.append(np.maximum(dot(hidden[-1], w), 0))
    g, layer_gradients = 2 * dot(target, head.T), []
    for w, before, after in reversed(list(zip(layers, hidden, hidden[1:], strict=False))):
        g = g * (after > 0)
        layer_gradients.insert(0, dot(before.T, g))
        g = dot(g, w.T)
    return (dot(hidden[-1], head) * target).sum(), (
        np.array(layer_gradients),
        dot(hidden[-1].T, target),
        g,
    )


@jax.custom_jvp
def with_custom_jvp(a, b):
    return a @ b


with_custom_jvp.defjvp(
    lambda primals, tangents: (
        with_custom_jvp(*primals),
        tangents[0] @ primals[1] + primals[0] @ tangents[1],
    )
)

WRAPPERS = {
    "plain": lambda a, b: a @ b,
    "jit": jax.jit(jnp.matmul),
    "scan": lambda a, b: lax.scan(lambda c, _: (c @ b, None), a, None, length=1)[0],
    "cond": lambda a, b: lax.cond(a[0, 0] > 0, jnp.matmul, jnp.add, a, b),
    "remat": jax.checkpoint(jnp.matmul),
    "custom_jvp": with_custom_jvp,
    "convolution": lambda a, b: lax.conv(a[:, :, None], b.T[:, :, None], (1,), "VALID")[:, :, 0],
    "nested": emulate(jnp.matmul),
}


class EmulateTest(testing.TestCase):
    @parameterized.product(
        [{"name": "tensorfloat32", "bits": 11}, {"name": "bfloat16", "bits": 8}],
        rounding=["nearest_even", "nearest_away", "toward_zero"],
    )
    @thorough
    def test_a_network_and_its_gradients(self, name, bits, rounding):
        # Sums of two such products are rounded once in any order, so the two sides round alike.
        rng = np.random.default_rng(0)
        arguments = [
            np.float32(rng.uniform(-0.5, 1.5, shape))
            for shape in ((3, 2, 2), (2, 2), (2, 2), (2, 2))
        ]

        def dot(a, b):
            return np.float32(by_hand(a, bits, rounding) @ by_hand(b, bits, rounding))

        want = network_by_hand(*arguments, dot)
        outside = jax.value_and_grad(emulate(network, name, rounding), (0, 1, 2))
        inside = emulate(jax.value_and_grad(network, (0, 1, 2)), name, rounding)
        for run in (outside, jax.jit(outside), inside):
            value, gradients = run(*arguments)
            self.assertAllClose(value, want[0])
            for got, wanted in zip(gradients, want[1], strict=True):
                self.assertAllEqual(got, wanted)
        self.assertRaises(
            AssertionError, self.assertAllClose, jax.grad(network)(*arguments), want[1][0]
        )

    @parameterized.named_parameters((f"_{name}", fn) for name, fn in WRAPPERS.items())
    @thorough
    def test_reaches_through(self, fn):
        emulated = emulate(fn)
        self.assertAllEqual(emulated(A, ONES), 8)
        self.assertAllEqual(jax.vmap(emulated, (0, None))(np.stack([A, A]), ONES), 8)
        for gradient in jax.vjp(emulated, A, A)[1](A):
            self.assertAllEqual(gradient, 8)

    def test_a_while_loop(self):
        def loop(a):
            return lax.while_loop(lambda c: c[0, 0] < 2, lambda c: c @ ONES, a)

        self.assertAllEqual(emulate(loop)(A), 8)
        self.assertAllEqual(
            jax.grad(lambda w: emulate(lambda a, w: (loop(a) * w).sum())(A, w))(ONES), 8
        )

    def test_highest_rounds_nothing(self):
        with precision.scope("highest"):
            self.assertAllEqual(emulate(jnp.matmul)(A, ONES), 8 + 2.0**-17)
        inner = jax.jit(precision.scope("highest")(emulate(jnp.matmul)))
        self.assertAllEqual(jax.grad(lambda b: inner(A, b).sum())(ONES), 8 + 2.0**-17)

    def test_the_gradient_of_what_it_closes_over(self):
        self.assertAllEqual(jax.grad(lambda w: emulate(lambda x: x @ w)(A).sum())(ONES), 8)

    @thorough
    def test_a_second_derivative(self):
        slope = jax.grad(lambda w: emulate(lambda x: x @ x)(w).sum())
        self.assertAllEqual(jax.grad(lambda w: (slope(w) * A).sum())(ONES), 16)

    def test_pytrees_keys_integers_and_static_arguments(self):
        def fn(params, key, index, *, times):
            return {
                "y": params["w"][index] @ ONES * len(times),
                "pick": jax.random.randint(key, (), 0, 9),
            }

        def loss(params):
            return emulate(fn)(params, jax.random.key(0), jnp.arange(2), times="abc")["y"].sum()

        value, gradient = jax.jit(jax.value_and_grad(loss))({"w": A})
        self.assertEqual((value, gradient["w"].sum()), (16 * 24, 16 * 24))

    @thorough
    def test_special_values(self):
        nan = np.uint32([0x7F800001, 0xFFFFFFFF]).view(np.float32)
        x = np.float32([*nan, np.inf, 3.4028235e38])[:, None]
        self.assertAllEqual(
            emulate(jnp.matmul)(x, ONES[:1, :1])[:, 0], [np.nan, np.nan, np.inf, np.inf]
        )

    def test_other_dtypes_are_left_alone(self):
        with jax.enable_x64(True):
            self.assertAllEqual(
                emulate(jnp.matmul)(A.astype(float), ONES.astype(float)), 8 + 2.0**-17
            )


def pallas_dot(a):
    def kernel(a_ref, out_ref):
        out_ref[...] = a_ref[...] @ a_ref[...]

    return pl.pallas_call(kernel, jax.ShapeDtypeStruct(a.shape, a.dtype), interpret=True)(a)


def with_custom_vmap(a):
    square = jax.custom_batching.custom_vmap(lambda x: x @ x)
    square.def_vmap(lambda _, batched, x: (x @ x, batched[0]))
    return square(a)


class UnreachedTest(parameterized.TestCase):
    @parameterized.parameters(
        (lambda a: (a * 1j) @ (a * 1j), "complex dot", "dot_general"),
        (lambda a: lax.ragged_dot(a, a[None], jnp.array([8])), "ragged_dot", "ragged_dot_general"),
        (lambda a: jnp.dot(a, a, precision="BF16_BF16_F32"), "BF16_BF16_F32", "dot_general"),
        (with_custom_vmap, "custom_vmap", "custom_vmap_call"),
        (pallas_dot, "Pallas", "kernel"),
        (pallas_dot, "Pallas", "pallas_call"),
    )
    def test_raises_unless_accepted(self, fn, what, name):
        with self.assertRaisesRegex(ValueError, rf"emulate_test.py:\d+: .*{what}"):
            jax.eval_shape(emulate(fn), A)
        jax.eval_shape(emulate(fn, accept=[name]), A)

    def test_a_backward_pass_is_held_to_the_same(self):
        same = jax.custom_vjp(lambda a: a)
        same.defvjp(lambda a: (a, None), lambda _, g: (pallas_dot(g),))
        with self.assertRaisesRegex(ValueError, "Pallas"):
            jax.grad(lambda a: emulate(same)(a).sum())(A)
        self.assertEqual(jax.grad(lambda a: emulate(same, accept="kernel")(a).sum())(A)[0, 0], 8)

    def test_forward_mode_works_inside_and_raises_outside(self):
        self.assertTrue(
            (emulate(lambda a: jax.jvp(lambda x: x @ ONES, (a,), (a,))[1])(A) == 8).all()
        )
        with self.assertRaisesRegex(TypeError, "forward-mode"):
            jax.jvp(emulate(lambda x: x @ ONES), (A,), (A,))


if __name__ == "__main__":
    absltest.main()
