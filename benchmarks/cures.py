"""How often `explain` finds a cure, and whether the cured function is right.

Run: python -m benchmarks.cures [planted | kernels | hamming]...

The cured function is checked apart from the search: by `compare` at the failing input, and by its error
against the original's true values. Cures that need float64 are counted apart.
"""

import sys
import time

import numpy as np
from jax.numpy import arctan, cbrt, cos, exp, log, sin, sqrt, tan

import xla_ops
from tests import kernels
from tests.kernels import common, layers, planted

_rng = np.random.default_rng(0)


def _between(low, high):
    return np.float32(_rng.uniform(low, high, 32))


SMALL, LARGE, ORDINARY = _between(1e-5, 1e-4), _between(1e4, 1e5), _between(0.5, 1.2)
POSITIVE_B, NEGATIVE_B = (ORDINARY, LARGE / 30, ORDINARY[::-1]), (ORDINARY, -LARGE / 30, ORDINARY)

# The problems of chapter 3 of Hamming's "Numerical Methods for Scientists and Engineers", each at inputs
# where it cancels.
HAMMING = {
    "root, plus": (lambda a, b, c: (-b + sqrt(b * b - 4 * a * c)) / (2 * a), *POSITIVE_B),
    "root, minus": (lambda a, b, c: (-b - sqrt(b * b - 4 * a * c)) / (2 * a), *NEGATIVE_B),
    "root with half b, plus": (lambda a, b, c: (-b + sqrt(b * b - a * c)) / a, *POSITIVE_B),
    "root with half b, minus": (lambda a, b, c: (-b - sqrt(b * b - a * c)) / a, *NEGATIVE_B),
    "difference of sqrt": (lambda x: sqrt(x + 1) - sqrt(x), LARGE),
    "difference of 1 / sqrt": (lambda x: 1 / sqrt(x) - 1 / sqrt(x + 1), LARGE),
    "difference of 1 / x": (lambda x: 1 / (x + 1) - 1 / x, LARGE),
    "second difference of 1 / x": (lambda x: 1 / (x + 1) - 2 / x + 1 / (x - 1), LARGE / 100),
    "difference of cbrt": (lambda x: cbrt(x + 1) - cbrt(x), LARGE),
    "difference of nth roots": (
        lambda x, n: (x + 1) ** (1 / n) - x ** (1 / n),
        LARGE,
        ORDINARY * 5,
    ),
    "difference of log": (lambda x: log(x + 1) - log(x), LARGE),
    "difference of x log x": (lambda x: (x + 1) * log(x + 1) - x * log(x) - 1, LARGE),
    "difference of sin": (lambda x, h: sin(x + h) - sin(x), ORDINARY, SMALL),
    "difference of cos": (lambda x, h: cos(x + h) - cos(x), ORDINARY, SMALL),
    "difference of tan": (lambda x, h: tan(x + h) - tan(x), ORDINARY, SMALL),
    "difference of arctan": (lambda x: arctan(x + 1) - arctan(x), LARGE / 100),
    "(1 - cos) / sin": (lambda x: (1 - cos(x)) / sin(x), SMALL),
    "(1 - cos) / x²": (lambda x: (1 - cos(x)) / (x * x), SMALL),
    "1 / x - cot": (lambda x: 1 / x - 1 / tan(x), SMALL * 100),
    "(x - sin) / (x - tan)": (lambda x: (x - sin(x)) / (x - tan(x)), SMALL * 100),
    "exp - 1": (lambda x: exp(x) - 1, SMALL),
    "exp(ax) - 1": (lambda a, x: exp(a * x) - 1, ORDINARY, SMALL),
    "exp - 2 + exp": (lambda x: exp(x) - 2 + exp(-x), SMALL * 100),
    "exp / (exp - 1)": (lambda x: exp(x) / (exp(x) - 1), SMALL),
    "three of exp - 1": (
        lambda a, b, h: h * (exp((a + b) * h) - 1) / ((exp(a * h) - 1) * (exp(b * h) - 1)),
        *(ORDINARY, ORDINARY[::-1], SMALL),
    ),
    "root of a quotient of exp - 1": (lambda x: sqrt((exp(2 * x) - 1) / (exp(x) - 1)), SMALL),
    "log of a quotient": (lambda x: log((1 - x) / (1 + x)), SMALL),
    "quotient of logs": (lambda x: log(1 - x) / log(1 + x), SMALL),
}


def planted_faults():
    for name, (fn, args) in planted.PLANTED.items():
        yield name, fn, args, {}


def unstable_kernels():
    for kernel in (*kernels.of(common), *kernels.of(layers)):
        if not kernel.sound and (found := kernel.compare()).verdict == "unstable":
            options = {
                k: v for k, v in kernel.family.options.items() if k not in ("fixed", "domain")
            }
            yield (
                kernel.name,
                kernel.function,
                found.worst.args,
                {"like": kernel.family.like} | options,
            )


def hamming():
    for name, (fn, *args) in HAMMING.items():
        yield name, fn, args, {}


def is_right(fn, fixed, args, options):
    """Whether the cured function passes at this input, or is 100 times more accurate there."""
    options = {"like": fn} | options
    held = range(len(args))
    after = xla_ops.compare(fixed, *args, fixed=held, **options)
    if after.verdict == "pass":
        return True
    before = xla_ops.compare(fn, *args, fixed=held, **options)
    return bool(np.isfinite(after.score)) and after.score * 100 <= before.score


def report(title, cases):
    count = cured = wide = right = 0
    for name, fn, args, options in cases:
        start = time.perf_counter()
        found = xla_ops.explain(fn, *args, **options)
        seconds, count = time.perf_counter() - start, count + 1
        if found.fixed is None:
            print(f"{name} ({seconds:.1f} s): no cure. {' '.join(found.notes) or found.summary}")
            continue
        cause = next(cause for cause in found.causes if cause.cure)
        holds = is_right(fn, found.fixed, args, options)
        cured, right = cured + 1, right + holds
        wide += any("float64" in each.cure for each in found.causes)
        verdict = "right" if holds else "NOT RIGHT"
        print(f"{name} ({seconds:.1f} s): {verdict}, gain {cause.cure_gain:.2g}: {cause.cure}")
    print(
        f"{title}: {cured} of {count} get a cure, {wide} of them by float64; {right} are then right\n"
    )


if __name__ == "__main__":
    sets = {"planted": planted_faults, "kernels": unstable_kernels, "hamming": hamming}
    for name in sys.argv[1:] or sets:
        report(name, sets[name]())
