"""Scientific jobs in float32 and float64: `compare` must pass each sound version and fail each faulty one.

The jobs are model-written and model-labelled. They take no option but `domain`.
"""

import argparse
import time
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.linalg as sla
from jax import lax

import xla_ops


class Job(NamedTuple):
    like: Callable[..., Any]
    sound: Callable[..., Any]
    faulty: Callable[..., Any]
    shapes: tuple[tuple[int, ...], ...]
    domain: dict[int, Any] | None = None


def gaussian_process(k, y, half=0.5):
    """The log-likelihood, through a Cholesky factor."""
    factor = jnp.linalg.cholesky(k)
    whitened = sla.solve_triangular(factor, y, lower=True)
    return -half * whitened @ whitened - jnp.log(jnp.diag(factor)).sum()


def gram_schmidt(a):
    columns = []
    for column in a.T:
        rest = column - sum(q * (q @ column) for q in columns)
        columns.append(rest / jnp.linalg.norm(rest))
    q = jnp.stack(columns, 1)
    return type(jnp.linalg.qr(a))(q, jnp.triu(q.T @ a))


def least_squares_by_qr(a, b):
    q, r = jnp.linalg.qr(a)
    return sla.solve_triangular(r, q.T @ b)


def eigenvalues_from_the_square(a):
    """Singular values as roots of the eigenvalues of the Gram matrix, which loses the small ones."""
    return jnp.sqrt(abs(jnp.linalg.eigvalsh(a.T @ a)))[::-1]


def taylor_expm(a, terms=12):
    total = term = jnp.eye(len(a), dtype=a.dtype)
    for n in range(1, terms):
        term = term @ a / n
        total += term
    return total


def fft_convolution(x, y, length=None):
    length = length or len(x) + len(y) - 1
    spectrum = jnp.fft.rfft(x, length) * jnp.fft.rfft(y, length)
    return jnp.resize(jnp.fft.irfft(spectrum, length), len(x) + len(y) - 1)


def dft(x):
    turns = jnp.outer(jnp.arange(len(x)), jnp.arange(len(x))) % len(x)
    return jnp.exp(-2j * jnp.pi * turns.astype(x.dtype) / len(x)) @ x


def spectral_derivative(x, sign=1):
    waves = jnp.arange(len(x) // 2 + 1, dtype=x.dtype)
    return jnp.fft.irfft(sign * 1j * waves * jnp.fft.rfft(x), len(x))


def leapfrog(x, v, first_kick=0.5):
    def step(state, _):
        x, v = state
        v = v - first_kick * 0.05 * jnp.sin(x)
        x = x + 0.05 * v
        return (x, v - (1 - first_kick) * 0.05 * jnp.sin(x)), None

    return lax.scan(step, (x, v), length=200)[0]


def runge_kutta(y, weights=(1, 2, 2, 1), h=0.125):
    def step(_, y):
        a = y * (1 - y)
        b = (y + h / 2 * a) * (1 - (y + h / 2 * a))
        c = (y + h / 2 * b) * (1 - (y + h / 2 * b))
        d = (y + h * c) * (1 - (y + h * c))
        return y + h / 6 * sum(w * k for w, k in zip(weights, (a, b, c, d), strict=True))

    return lax.fori_loop(0, 16, step, y)


def newton_cube_root(x, steps=12):
    return lax.fori_loop(0, steps, lambda _, y: y - (y**3 - x) / (3 * y**2), (x + 2) / 3)


def small_root(b, c):
    """Of x² + b x + c, as the textbook has it."""
    return (-b + jnp.sqrt(b * b - 4 * c)) / 2


def heat(u, number=0.25):
    def step(_, u):
        return u + number * (jnp.roll(u, 1) + jnp.roll(u, -1) - 2 * u)

    return lax.fori_loop(0, 20, step, u)


def heat_as_a_mean(u):
    return lax.fori_loop(0, 20, lambda _, u: (jnp.roll(u, 1) + jnp.roll(u, -1)) / 4 + u / 2, u)


def through_float16(x):
    return x.astype(jnp.float16).astype(x.dtype)


MATRIX, VECTOR = (6, 6), (6,)
JOBS = {
    "gaussian_process": Job(
        lambda k, y: -0.5 * y @ jnp.linalg.solve(k, y) - 0.5 * jnp.linalg.slogdet(k)[1],
        gaussian_process,
        partial(gaussian_process, half=0.501),
        (MATRIX, VECTOR),
        {0: "positive definite"},
    ),
    "solve": Job(
        jnp.linalg.solve,
        lambda a, b: sla.lu_solve(sla.lu_factor(a), b),
        lambda a, b: jnp.linalg.solve(a.T @ a, a.T @ b),
        (MATRIX, VECTOR),
    ),
    "qr": Job(jnp.linalg.qr, jnp.linalg.qr, gram_schmidt, ((8, 5),)),
    "least_squares": Job(
        least_squares_by_qr,
        least_squares_by_qr,
        lambda a, b: jnp.linalg.solve(a.T @ a, a.T @ b),
        ((12, 4), (12,)),
    ),
    "eigenvalues": Job(
        jnp.linalg.eigvalsh,
        lambda a: jnp.linalg.eigh(a)[0],
        lambda a: jnp.linalg.eigvalsh(jnp.triu(a)),
        (MATRIX,),
        {0: "symmetric"},
    ),
    "singular_values": Job(
        jnp.linalg.svdvals, lambda a: jnp.linalg.svd(a)[1], eigenvalues_from_the_square, (MATRIX,)
    ),
    # From a norm of about 4 on, JAX's own float32 `expm` squares too seldom, and is off by up to 1%.
    "expm": Job(sla.expm, sla.expm, partial(taylor_expm, terms=8), ((4, 4),), {0: (-0.9, 0.9)}),
    "fft_convolution": Job(
        jnp.convolve, fft_convolution, partial(fft_convolution, length=64), ((64,), (16,))
    ),
    "fourier_transform": Job(dft, jnp.fft.fft, lambda x: jnp.fft.fft(through_float16(x)), ((32,),)),
    "spectral_derivative": Job(
        spectral_derivative, spectral_derivative, partial(spectral_derivative, sign=-1), ((64,),)
    ),
    "leapfrog": Job(
        leapfrog, leapfrog, partial(leapfrog, first_kick=1), ((8,), (8,)), {0: (-1, 1), 1: (-1, 1)}
    ),
    "runge_kutta": Job(
        runge_kutta,
        runge_kutta,
        partial(runge_kutta, weights=(1, 3, 1, 1)),
        ((32,),),
        {0: (0.01, 1)},
    ),
    "newton": Job(
        jnp.cbrt, newton_cube_root, partial(newton_cube_root, steps=3), ((64,),), {0: (0.5, 16)}
    ),
    "quadratic": Job(
        small_root,
        lambda b, c: -2 * c / (b + jnp.sqrt(b * b - 4 * c)),
        small_root,
        ((64,), (64,)),
        {0: (10, 1e4), 1: (0.5, 2)},
    ),
    "heat_equation": Job(heat, heat_as_a_mean, partial(heat, number=0.2501), ((32,),)),
    "covariance": Job(
        jnp.cov,
        lambda x: (c := x - x.mean(1, keepdims=True)) @ c.T / (x.shape[1] - 1),
        lambda x: (x @ x.T - x.shape[1] * jnp.outer(x.mean(1), x.mean(1))) / (x.shape[1] - 1),
        ((4, 64),),
    ),
}


def timed(
    function: Callable[..., Any], shapes: Any, dtype: str, **options: Any
) -> tuple[str, float]:
    start = time.perf_counter()
    args = (jax.ShapeDtypeStruct(shape, dtype) for shape in shapes)
    try:
        verdict: str = xla_ops.compare(function, *args, **options).verdict
    except ValueError as error:
        verdict = f"refused ({error})"
    return verdict, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="*", help="a pattern for the names of jobs")
    only, right, total = parser.parse_args().only, 0, 0
    for name, job in ((name, job) for name, job in JOBS.items() if fnmatchcase(name, only)):
        for dtype in ("float32", "float64"):
            run = partial(timed, shapes=job.shapes, dtype=dtype, like=job.like, domain=job.domain)
            (sound, seconds), (faulty, _) = run(job.sound), run(job.faulty)
            is_right = sound == "pass" and faulty in ("wrong", "unstable")
            right, total = right + is_right, total + 1
            print(
                f"{'ok' if is_right else 'MISS':<5}{name:<22}{dtype}{seconds:6.1f} s  {sound}, {faulty}",
                flush=True,
            )
    print(f"{right} of {total} are right (target: all)")
    if only == "*":
        for name, target, function, shape, dtype in (
            ("softmax", 5, jax.nn.softmax, (16, 256), "float64"),
            ("QR", 20, jnp.linalg.qr, (64, 64), "float64"),
            ("QR", 20, jnp.linalg.qr, (64, 64), "complex128"),
            ("SVD", 20, jnp.linalg.svd, (64, 64), "float64"),
            ("SVD", 20, jnp.linalg.svd, (64, 64), "complex128"),
            ("eigh", 20, jnp.linalg.eigh, (64, 64), "complex128"),
            ("eig", 20, jnp.linalg.eig, (64, 64), "float64"),
        ):
            verdict, seconds = timed(function, [shape], dtype)
            print(
                f"{name} of {dtype}{list(shape)}: {verdict} in {seconds:.1f} s (target: {target} s)"
            )


if __name__ == "__main__":
    main()
