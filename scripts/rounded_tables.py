"""Writes `xla_ops/rounded/tables.json`, the tables and coefficients of the rounded ops.

`make tables` runs it. Every value is computed with mpmath at 400 bits. The integer forms get
fixed-point fractions, and the float64 forms get hex floats.
"""

import json
from collections.abc import Callable, Iterable

from mpmath import mp, mpf

from xla_ops.rounded._tables import TABLES

_PIECE = mpf(1) / 32


def fractions(values: Iterable[mpf], bits: int = 96) -> list[str]:
    """Returns the fractional part of each value, rounded down to `bits` bits, in hex."""
    return [f"{int(mp.floor(mp.ldexp(v, bits))) % (1 << bits):0{bits // 4}x}" for v in values]


def doubles(values: Iterable[mpf]) -> list[str]:
    return [float(value).hex() for value in values]


def round_down(value: mpf, bits: int) -> mpf:
    return mp.ldexp(mp.floor(mp.ldexp(value, bits)), -bits)


def fitted(function: Callable[[mpf], mpf], low: mpf, high: mpf, terms: int) -> list[mpf]:
    """Interpolates a function at Chebyshev's nodes. The polynomial's constant term comes first."""
    nodes = [
        (low + high) / 2 + (high - low) / 2 * mp.cospi(mpf(2 * k + 1) / (2 * terms))
        for k in range(terms)
    ]
    differences = [*map(function, nodes)]
    for order in range(1, terms):
        for k in reversed(range(order, terms)):
            differences[k] = (differences[k] - differences[k - 1]) / (nodes[k] - nodes[k - order])
    total: list[mpf] = []
    for node, difference in zip(nodes[::-1], differences[::-1], strict=True):
        total = [a - node * b for a, b in zip([difference, *total], [*total, 0], strict=True)]
    return total


def pieces(function: Callable[[mpf], mpf], end: int) -> list[str]:
    """Fits f(x) / (4 x) on each piece from 0 to `end`, in powers of the distance from its start."""
    starts = [piece * _PIECE for piece in range(int(end / _PIECE))]
    fits = (fitted(lambda h, x=x: function(x + h) / (x + h) / 4, 0, _PIECE, 8) for x in starts)
    return fractions((coefficient for fit in fits for coefficient in fit), 64)


def inverse_roots(degree: int) -> list[str]:
    """Tabulates x^(-1 / degree) / 2 at the upper end of each interval of width 2^-9: a lower bound."""
    ends = (max(mpf(j + 1) / 512, mpf(2) ** -degree + mpf(2) ** -9) for j in range(512))
    return fractions((1 / (2 * mp.root(end, degree)) for end in ends), 32)


def in_three_parts(value: mpf) -> list[mpf]:
    """Splits a value so that a float32 significand times either 28-bit leading part is exact.

    Each such product has one bit of float64 to spare.
    """
    first, both = round_down(value, 27), round_down(value, 55)
    return [first, both - first, value - both]


def in_integers() -> dict[str, list[str]]:
    reciprocals = [mp.nint(512 / (1 + mpf(j) / 256)) for j in range(257)]
    return {
        "ln2": fractions([mp.ln2]),
        "half_log2_e": fractions([1 / (2 * mp.ln2)]),
        "inverse_root_1": inverse_roots(1),
        "inverse_root_2": inverse_roots(2),
        "powers_of_two": fractions(mpf(2) ** (mpf(j) / 256) / 2 for j in range(256)),
        "exp2": fractions(mp.ln2**k / mp.factorial(k) for k in range(1, 11)),
        "half_expm1": fractions(1 / (2 * mp.factorial(k)) for k in range(1, 12)),
        "reciprocals": fractions((r / 2**32 for r in reciprocals), 32),
        "logarithms": fractions((mp.log(512 / r) if r % 256 else 0 for r in reciprocals), 64),
        "log": fractions(mpf(1) / k for k in range(2, 10)),
        "binary_logarithms": fractions(9 - mp.log(r, 2) if r % 256 else 0 for r in reciprocals),
        "half_log2": fractions(1 / (2 * k * mp.ln2) for k in range(1, 14)),
        "turns": fractions((mp.ldexp(1 / (2 * mp.pi), e - 150) for e in range(256)), 128),
        "half_sine": fractions((mp.pi / 2) ** k / mp.factorial(k) / 2 for k in range(1, 27, 2)),
        "tanh": pieces(mp.tanh, 10),
        "erf": pieces(mp.erf, 4),
    }


def in_float64() -> dict[str, list[str]]:
    def over_root(function: Callable[[mpf], mpf]) -> Callable[[mpf], mpf]:
        return lambda square: function(mp.sqrt(square)) / mp.sqrt(square)

    reach, head = mpf("0.3466"), round_down(mp.ln2, 40)
    half_turns = (mp.fmod(mp.ldexp(1 / mp.pi, e - 150), 2) for e in range(256))
    return {
        "fast_ln2": doubles([head, mp.ln2 - head, 1 / mp.ln2]),
        "fast_exp": doubles(fitted(lambda r: (mp.expm1(r) - r) / r**2, -reach, reach, 10)),
        "fast_log": doubles(
            fitted(lambda t: 2 * (over_root(mp.atanh)(t) - 1) / t, 0, mpf("0.02944"), 7)
        ),
        "fast_erf": doubles(fitted(lambda u: over_root(mp.erf)(8 * (u + 1)), mpf(-1), 1, 28)),
        "fast_half_turns": doubles(part for value in half_turns for part in in_three_parts(value)),
        "fast_sine": doubles(fitted(over_root(mp.sinpi), 0, mpf("0.2501"), 9)),
    }


def text() -> str:
    with mp.workprec(400):
        tables = in_integers() | in_float64()
    return (
        "{\n"
        + ",\n".join(f'"{name}": {json.dumps(rows)}' for name, rows in tables.items())
        + "\n}\n"
    )


if __name__ == "__main__":
    TABLES.write_text(text(), "utf-8")
