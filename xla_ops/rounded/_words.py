"""Fixed-point arithmetic on several 32-bit words, which gives the same bits on every backend.

The integer forms of the rounded ops are built from these functions. A `Word` is an array of uint32
(or of int32, for an exponent), and a `Mask` is an array of bools.

A `Wide` is a fraction in [0, 1), as a list of uint32 arrays with the leading word first. A *unit* is
the weight of its last bit. Sums wrap around. No shift is by 32 or more, since StableHLO leaves those
open. All of it also runs on NumPy arrays, which is how the 16-bit tables are made.
"""

import functools
import operator
from collections.abc import Sequence
from types import ModuleType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.numbers.formats import Array

# JAX arrays, NumPy arrays and NumPy scalars all occur, and they have no common static type.
Word: TypeAlias = Any
Wide: TypeAlias = list[Word]
Mask: TypeAlias = Any

ZERO, TOP, ONES = np.uint32(0), np.uint32(1 << 31), np.uint32(0xFFFFFFFF)
_GATHER_SCALARS = lax.GatherDimensionNumbers((), (0,), (0,))


def _array_module(*values: object) -> ModuleType:
    return jnp if any(isinstance(value, jax.Array) for value in values) else np


def where(condition: Mask, a: Word, b: Word) -> Word:
    """Selects as `jnp.where` does. A Python int takes the other choice's dtype, or else uint32."""
    dtype = getattr(a, "dtype", getattr(b, "dtype", ZERO.dtype))
    a, b = (dtype.type(x) if isinstance(x, int) else x for x in (a, b))
    return _array_module(condition, a, b).where(condition, a, b)


def minimum(a: Word, b: Word | int) -> Word:
    return _array_module(a, b).minimum(a, b)


def maximum(a: Word, b: Word | int) -> Word:
    return _array_module(a, b).maximum(a, b)


def clip(word: Word, low: Word | int, high: Word | int) -> Word:
    return minimum(maximum(word, low), high)


def signed(word: Word) -> Word:
    return word.astype(np.int32)


def unsigned(word: Word) -> Word:
    return word.astype(np.uint32)


def leading_zeros(word: Word) -> Word:
    """Counts leading zeros, but gives 31 for zero, so that the count is a valid shift."""
    word = word | 1
    return lax.clz(word) if _array_module(word) is jnp else unsigned(32 - np.frexp(word)[1])


def high_product(a: Word, b: Word) -> Word:
    """Returns the upper 32 bits of the 64-bit product."""
    # With jax 0.10.2, XLA cannot compile `lax.mulhi` for several devices. This is what it stands for.
    with jax.enable_x64(True):
        return unsigned(a.astype(np.uint64) * b.astype(np.uint64) >> 32)


def entry(table: Array, index: Word) -> Word:
    if _array_module(index) is np:
        return table[index]
    return lax.gather(
        table, signed(index)[..., None], _GATHER_SCALARS, (1,), mode="promise_in_bounds"
    )


def any_set(a: Sequence[Word]) -> Mask:
    return functools.reduce(operator.or_, a, ZERO) != 0


def choose(condition: Mask, a: Wide, b: Wide) -> Wide:
    return [where(condition, x, y) for x, y in zip(a, b, strict=True)]


def padded(a: Wide, length: int) -> Wide:
    return [*a, *[ZERO] * length][:length]


def _add_columns(columns: Sequence[Sequence[Word]]) -> Wide:
    """Sums each column of words, and carries its overflow into the column before it."""
    totals: Wide = []
    carries: Wide = []
    for column in reversed(columns):
        total, *terms = [term for term in (*column, *carries) if term is not ZERO] or [ZERO]
        overflows = []
        for term in terms:
            total = total + term
            overflows.append(unsigned(total < term))
        carries = [functools.reduce(operator.add, overflows)] if overflows else []
        totals.append(total)
    return totals[::-1]


def add(*terms: Wide) -> Wide:
    """Returns the sum, in as many words as the first term has."""
    return _add_columns([*zip(*(padded(term, len(terms[0])) for term in terms), strict=True)])


def flipped(a: Wide, condition: Mask = True) -> Wide:
    """Inverts every bit where the condition holds, which gives -a less one unit."""
    mask = where(condition, ONES, 0)
    return [word ^ mask for word in a]


def subtract(a: Wide, b: Wide) -> Wide:
    return flipped(add(flipped(a), b))


def negated(a: Wide, condition: Mask) -> Wide:
    return add(flipped(a, condition), [*[ZERO] * (len(a) - 1), unsigned(condition)])


def product(a: Wide, b: Wide, length: int) -> Wide:
    """Returns the first `length` words of a * b.

    The result is too small by less than 2 length - 1 units. It is exact if it has as many words as
    both factors together.
    """
    columns: list[Wide] = [[] for _ in range(length)]
    for i, x in enumerate(a[:length]):
        for j, y in enumerate(b[: length - i]):
            columns[i + j].append(high_product(x, y))
            if i + j + 1 < length:
                columns[i + j + 1].append(x * y)
    return _add_columns(columns)


def shifted_left(a: Wide, count: Word) -> Wide:
    """Shifts left by 0 to 31 bits."""
    following = [word >> 1 >> (31 - count) for word in a[1:]]
    return [*(x << count | y for x, y in zip(a, following, strict=False)), a[-1] << count]


def shifted_right(a: Wide, count: Word) -> Wide:
    """Shifts right by 0 to 31 bits."""
    preceding = [word << 1 << (31 - count) for word in a]
    return [a[0] >> count, *(x >> count | y for x, y in zip(a[1:], preceding, strict=False))]


def scaled_down(a: Wide, count: Word, *, sticky: bool = False) -> Wide:
    """Shifts right by any count from 0 up. If `sticky`, lost bits set the result's last bit."""
    count = unsigned(count)
    *a, lost = shifted_right([*a, ZERO], count & 31)
    for words in range(1, len(a) + 1):
        further = count >= 32 * words
        lost = lost | where(further, a[-1], 0)
        a = choose(further, [ZERO, *a[:-1]], a)
    return [*a[:-1], a[-1] | unsigned(lost != 0)] if sticky else a


def normalized(a: Wide, empty_words: int = 0) -> tuple[Wide, Word]:
    """Shifts the leading one to the top, and also returns the length of the shift.

    At most `empty_words` of the leading words may be zero.
    """
    skipped = ZERO
    for _ in range(empty_words):
        empty = a[0] == 0
        a, skipped = choose(empty, [*a[1:], ZERO], a), skipped + where(empty, 32, 0)
    count = leading_zeros(a[0])
    return shifted_left(a, count), signed(skipped + count)


def series(coefficients: Array, x: Wide, *, small: int, bits: int, negative: Mask = None) -> Wide:
    """The sum of coefficients[k] x^k for x < 2^-small, to a few times 2^-bits.

    Each step takes only the words that still count. Where `negative`, x stands for -x, and then the
    coefficients must not grow.
    """
    total: Wide = []
    for k, coefficient in reversed([*enumerate(coefficients)]):
        integer = int.from_bytes(coefficient.astype(">u4").tobytes())
        exponent = integer.bit_length() - 32 * len(coefficient)
        if exponent - small * k > -bits:
            length = -(-(bits - small * k) // 32)
            rest = product(x, total, length) if total else []
            rest = rest if negative is None else flipped(rest, negative)
            total = add([*coefficient[:length]], rest)
    return total
