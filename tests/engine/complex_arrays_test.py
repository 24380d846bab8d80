"""Complex numbers and the FFT in `compare`, `explain` and `measure`. Each sound function has a faulty twin."""

import inspect
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from flint import acb
from jax import lax
from jax.scipy import fft as scipy_fft
from jax.scipy import signal, special

import xla_ops
from xla_ops import compare, derivative, explain, measure
from xla_ops.domains.complex_parts import in_parts
from xla_ops.numbers import balls, fourier, quad
from xla_ops.numbers.functions import complex_arrays
from xla_ops.program import reader

POINTS = np.complex64([-1.3 + 0.4j, 0.3 - 0.9j, -0.2 - 0.1j, 0.7 + 0.6j])


def normal(*shape, dtype=np.complex64, seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


Z, W, X = normal(4, 6), normal(4, 6, seed=1), normal(40, dtype=np.float32)
KERNEL = normal(9, dtype=np.float32, seed=1)


def narrowed(z, dtype=jnp.float16):
    return lax.complex(*(part.astype(dtype).astype(part.dtype) for part in (z.real, z.imag)))


def fft_convolution(x, kernel, *, pads=True, stored=lambda spectrum: spectrum):
    full = len(x) + len(kernel) - 1
    n = full if pads else len(x)
    spectrum = stored(jnp.fft.rfft(x, n) * jnp.fft.rfft(kernel, n))
    return jnp.pad(jnp.fft.irfft(spectrum, n), (0, full - n))


def recurrence(z, turn=0.5 + 0.25j):
    return lax.scan(lambda state, row: (state * turn + row,) * 2, z[0] * 0, z)[1]


def unrolled(z):
    return jnp.stack([sum(z[k] * (0.5 + 0.25j) ** (n - k) for k in range(n + 1)) for n in range(4)])


def dft(z, sign=-1):
    k = np.arange(z.shape[-1])
    return z @ np.exp(sign * 2j * np.pi * np.outer(k, k) / len(k)).astype(z.dtype)


ROWS = np.int32([1, 1, 3])
# A name, a formula, another way to compute it, a faulty way, and the arguments.
TWINS = (
    (
        "product",
        lax.mul,
        lambda z, w: w * z.real + 1j * w * z.imag,
        lambda z, w: z * w.conj(),
        (Z, W),
    ),
    ("quotient", lax.div, lambda z, w: z * w**-1, lambda z, w: z * w / abs(w) ** 2, (Z, W)),
    ("dot", jnp.vdot, lambda z, w: (z.conj() * w).sum(), lambda z, w: (z * w).sum(), (Z, W)),
    (
        "convolution",
        jnp.convolve,
        signal.fftconvolve,
        lambda z, w: jnp.correlate(z, w[::-1], "full"),
        (Z[0], W[0]),
    ),
    (
        "exp",
        lambda x: jnp.exp(1j * x),
        lambda x: jnp.cos(x) + 1j * jnp.sin(x),
        lambda x: jnp.exp(-1j * x),
        (X,),
    ),
    ("branch_cut", jnp.sqrt, lambda z: jnp.exp(jnp.log(z) / 2), lambda z: 1j * jnp.sqrt(-z), (Z,)),
    (
        "long_product",
        lambda z: z.prod(0),
        lambda z: z.cumprod(0)[-1],
        lambda z: z.cumprod(0)[-2],
        (Z,),
    ),
    (
        "order",
        lambda z: z.max(1),
        lambda z: jnp.sort(z)[:, -1],
        lambda z: z.real.max(1) + 1j * z.imag.max(1),
        (Z,),
    ),
    (
        "scatter",
        lambda z: z.at[ROWS].add(1j),
        lambda z: z + 1j * np.float32([[0], [2], [0], [1]]),
        lambda z: z.at[ROWS].set(z[ROWS] + 1j),
        (Z,),
    ),
    (
        "fill",
        lambda z: z.at[ROWS + 1].get(mode="fill", fill_value=2),
        lambda z: jnp.pad(z[ROWS[:2] + 1], ((0, 1), (0, 0)), constant_values=2),
        lambda z: jnp.pad(z[ROWS[:2] + 1], ((0, 1), (0, 0)), constant_values=2 + 2j),
        (Z,),
    ),
    ("loop", unrolled, recurrence, lambda z: recurrence(z, 0.5 - 0.25j), (Z,)),
    (
        "branch",
        lambda z: jnp.where(z[0, 0].real > 0, z * 1j, z),
        lambda z: lax.cond(z[0, 0].real > 0, lambda: z * 1j, lambda: z),
        lambda z: lax.cond(z[0, 0].real > 0, lambda: z, lambda: z * 1j),
        (Z,),
    ),
    ("twiddles", jnp.fft.fft, dft, lambda z: dft(z, +1), (Z,)),
    (
        "inverse",
        jnp.fft.ifft2,
        lambda z: jnp.fft.fft2(z.conj()).conj() / 24,
        lambda z: jnp.fft.fft2(z.conj()).conj(),
        (Z,),
    ),
    (
        "real_inverse",
        lambda z: jnp.fft.irfft(z, 11),
        lambda z: jnp.fft.hfft(z.conj(), 11) / 11,
        lambda z: jnp.fft.hfft(z, 11) / 11,
        (Z,),
    ),
)


class CompareTest(parameterized.TestCase):
    def assertPasses(self, *args, **options):
        found = compare(*args, **options)
        self.assertEqual(found.verdict, "pass", str(found))

    @parameterized.named_parameters(*TWINS)
    def test_a_sound_function_passes_and_its_twin_fails(self, like, sound, faulty, args):
        self.assertPasses(sound, *args, like=like, inputs="given", grad=True)
        self.assertEqual(compare(faulty, *args, like=like, inputs="given").cause, "mathematics")

    def test_a_gradient_that_is_conjugated_fails(self):
        square = jax.custom_vjp(lambda z: z * z)
        square.defvjp(lambda z: (z * z, z), lambda z, cotangent: (2 * z.conj() * cotangent,))
        self.assertPasses(square, Z, inputs="given")
        self.assertEqual(compare(square, Z, inputs="given", grad=True).verdict, "wrong")

    @parameterized.parameters(jnp.exp, jnp.sqrt, jnp.fft.fft, lambda z: z * z.conj())
    def test_hard_inputs_raise_no_false_alarm(self, function):
        self.assertPasses(function, Z, grad=True)

    def test_cancellation_is_not_excused_by_rounding_in_norm(self):
        self.assertPasses(jnp.expm1, Z * 1e-4, inputs="given")
        self.assertEqual(
            compare(lambda z: jnp.exp(z) - 1, Z * 1e-4, inputs="given").verdict, "unstable"
        )

    def test_a_cut_is_judged_at_a_positive_zero(self):
        z = np.complex64([-4, -9])
        self.assertPasses(jnp.sqrt, z, inputs="given")
        self.assertFalse(compare(lambda z: jnp.sqrt(z).conj(), z, like=jnp.sqrt, inputs="given"))

    @parameterized.parameters(np.float32, np.float64)
    def test_an_fft_convolution_is_held_to_the_direct_one_in_norm(self, dtype):
        args, narrow = (
            (X.astype(dtype), KERNEL.astype(dtype)),
            np.dtype(f"f{dtype().itemsize // 2}"),
        )
        self.assertPasses(fft_convolution, *args, like=jnp.convolve)
        for fault in ({"pads": False}, {"stored": lambda z: narrowed(z, narrow)}):
            for like in (jnp.convolve, fft_convolution):
                found = compare(partial(fft_convolution, **fault), *args, like=like, inputs="given")
                self.assertIn(found.verdict, ("wrong", "unstable"))

    @parameterized.parameters(
        (scipy_fft.dct,),
        (lambda x: signal.stft(x, nperseg=8)[2],),
        (lambda x: signal.welch(x, nperseg=8)[1],),
        (lambda x: jnp.fft.irfftn(jnp.fft.rfftn(x.reshape(2, 4, 5)), (2, 4, 5)),),
    )
    def test_library_functions_pass(self, function):
        self.assertPasses(function, X, inputs="given")

    def test_complex128_is_held_to_its_own_precision(self):
        z = normal(17, dtype=np.complex128)

        def function(z):
            return jnp.fft.fft(jnp.tanh(z) / jnp.sqrt(z))

        self.assertPasses(function, z, inputs="given", grad=True)
        self.assertFalse(
            compare(lambda z: function(z) * (1 + 1e-13), z, like=function, inputs="given")
        )

    @parameterized.product(dtype=(np.complex64, np.complex128), name=("mul", "max", "min"))
    def test_a_scatter_combines_repeated_indices(self, dtype, name):
        def one_by_one(z, w):
            for row, update in zip(ROWS, w, strict=True):
                z = z.at[row].set(getattr(lax, name)(z[row], update))
            return z

        def scatter(z, w, rows=ROWS):
            return getattr(z.at[rows], name)(w)

        # Rounding makes real parts tie, so that the imaginary ones decide.
        args = Z.round().astype(dtype), W[:3].round().astype(dtype)
        self.assertPasses(one_by_one, *args, like=scatter, inputs="given")
        faulty = partial(scatter, rows=np.int32([1, 2, 3]))
        self.assertEqual(compare(faulty, *args, like=scatter, inputs="given").cause, "mathematics")

    @parameterized.parameters((lax.max, -np.inf), (lax.min, np.inf))
    def test_a_window_takes_an_extreme_in_complex128(self, pick, start):
        def pooled(z):
            return lax.reduce_window(z, np.complex128(start), pick, (2, 1), (1, 1), "VALID")

        z = Z.round().astype(np.complex128)
        self.assertPasses(lambda z: pick(z[1:], z[:-1]), z, like=pooled, inputs="given")
        self.assertFalse(compare(lambda z: z[1:], z, like=pooled, inputs="given"))

    @absltest.skipUnless(hasattr(special, "wofz"), "this jax has no wofz")
    def test_a_polynomial_of_complex_values(self):
        self.assertPasses(special.wofz, Z, inputs="given")
        self.assertFalse(
            compare(lambda z: narrowed(special.wofz(z)), Z, like=special.wofz, inputs="given")
        )

    def test_a_table_of_twiddle_factors_may_be_as_inexact_as_an_fft(self):
        def by_table(z, pi=np.pi):
            return z @ np.exp(-2j * pi * (np.outer(range(32), range(32)) % 32) / 32)

        z = normal(32, dtype=np.complex128)
        self.assertPasses(by_table, z, like=jnp.fft.fft, inputs="given")
        self.assertPasses(jnp.fft.fft, z, like=by_table, inputs="given")
        found = compare(partial(by_table, pi=3.1415926535898), z, like=jnp.fft.fft, inputs="given")
        self.assertEqual(found.cause, "mathematics")

    def test_a_failure_names_the_complex_dtype(self):
        self.assertIn("complex64[1, 1]", compare(jnp.conj, Z, like=lambda z: z).again)
        z = Z.astype(np.complex128)
        found = compare(lambda z: z.astype(np.complex64), z, like=lambda z: z)
        self.assertIn("dtype complex64, and the formula's has complex128", str(found))

    def test_a_real_program_is_left_as_it_is(self):
        program = reader.read(jax.make_jaxpr(jnp.cumsum)(X))
        self.assertIs(in_parts(program), program)


class ExplainTest(absltest.TestCase):
    def test_it_blames_the_line_of_a_complex_function_in_a_loop(self):
        def step(_, z):
            grown = jnp.exp(z * 1e-3)
            return grown - 1

        cause = explain(lambda z: lax.fori_loop(0, 2, step, z), Z).causes[0]
        self.assertEqual(
            (cause.kind, cause.line), ("cancellation", inspect.getsourcelines(step)[1] + 1)
        )
        self.assertStartsWith(cause.step, "complex exp")

    def test_it_blames_a_narrow_spectrum(self):
        cause = explain(partial(fft_convolution, stored=narrowed), X, KERNEL).causes[0]
        self.assertEqual(
            (cause.kind, cause.line), ("narrow cast", inspect.getsourcelines(narrowed)[1] + 1)
        )


class QuadTest(parameterized.TestCase):
    def assertNear(self, got, want):
        for pair, value in zip(got, want, strict=True):
            self.assertLess(float(abs(acb(*quad.to_reals(pair)) - value)), 1e-30)

    @parameterized.parameters(1, 8, 15, 34, 97)
    def test_the_transform_agrees_with_arb(self, n):
        z = normal(n, dtype=np.complex128)
        pairs = fourier.paired(z).astype(quad.QUAD)
        with balls.precision(200):
            for inverse in (False, True):
                want = acb.dft([*map(acb, z.tolist())], inverse)
                self.assertNear(fourier.transform(pairs, 0, inverse=inverse), want)

    @parameterized.parameters(*complex_arrays.NAMES)
    def test_a_function_agrees_with_arb(self, name):
        operands = [POINTS, POINTS[::-1]][: 2 if name in ("div", "pow") else 1]
        method = {"div": "__truediv__", "pow": "__pow__"}.get(name, name)
        got = complex_arrays.evaluate(
            name, *(fourier.paired(z).astype(quad.QUAD) for z in operands)
        )
        with balls.precision(200):
            rows = zip(*(map(acb, z.tolist()) for z in operands), strict=True)
            self.assertNear(got, [getattr(acb, method)(*row) for row in rows])


class DerivativeTest(parameterized.TestCase):
    @parameterized.parameters(name for name in complex_arrays.NAMES if name not in ("div", "pow"))
    def test_a_holomorphic_function_has_its_complex_derivative(self, name):
        z, function = POINTS.astype(complex), getattr(np, name)
        quotient = (function(z + 1e-5) - function(z - 1e-5)) / 2e-5
        got = xla_ops.reference(derivative(getattr(jnp, name)), POINTS)
        np.testing.assert_allclose(got, quotient, rtol=1e-6)

    @parameterized.parameters(
        (jnp.abs, POINTS),
        (lambda z: z * z.conj() ** 2, POINTS),
        (lambda z: z**2.5 / (z + 1j), POINTS),
        (lambda x: jnp.exp(1j * x), POINTS.real),
    )
    def test_it_follows_the_convention_of_vjp(self, function, points):
        got = xla_ops.reference(derivative(function), points)
        np.testing.assert_allclose(got, derivative(function)(jnp.asarray(points)), rtol=1e-5)

    def test_a_conjugated_rule_is_far_off(self):
        sine = jax.custom_jvp(jnp.sin)
        sine.defjvps(lambda tangent, _, z: tangent * jnp.cos(z).conj())
        self.assertLess(measure(derivative(jnp.sin), inputs=POINTS).max_ulp, 8)
        self.assertGreater(
            measure(derivative(sine), like=derivative(jnp.sin), inputs=POINTS).max_ulp, 1e6
        )

    def test_there_is_none_on_a_cut_or_at_a_pole(self):
        got = xla_ops.reference(derivative(jnp.log), np.complex64([-2, 0, 2]))
        np.testing.assert_array_equal(np.isnan(got), [True, True, False])


if __name__ == "__main__":
    absltest.main()
