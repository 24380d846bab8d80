"""Exact totals of any size, as int32 limbs of 24 bits each with the lowest first.

A limb has room for `TERMS` digits of either sign, so they can be added in any order and carried later.
"""

from typing import Any, TypeAlias

import numpy as np

from xla_ops.rounded._floats import Real, real
from xla_ops.rounded._words import ZERO, Mask, choose, unsigned, where

Limbs: TypeAlias = list[Any]
BITS, TERMS = 24, 1 << 7
DIGIT = (1 << BITS) - 1


def carried(limbs: Limbs) -> Limbs:
    """All but the last become digits. That one keeps the sign."""
    digits, carry = [], 0
    for limb in limbs[:-1]:
        total = limb + carry
        digits.append(total & DIGIT)
        carry = total >> BITS
    return [*digits, limbs[-1] + carry]


def deposit(limbs: Limbs, value: Any, place: int) -> None:
    """Adds value * 2^place, for an int32. It takes up to two terms' room."""
    index, count = divmod(place, BITS)
    limbs[index] += value << count & DIGIT
    limbs[index + 1] += value >> (BITS - count)


def position(place: Any) -> tuple[Any, Any]:
    """`divmod(place, BITS)` without a division, for places below 512."""
    index = place * 171 >> 12
    return index, place - BITS * index


def placed(digits: Limbs, index: Any, length: int) -> Limbs:
    """So many limbs, which are zero but for these digits from `index` up."""
    limbs: Limbs = [0] * length
    for offset, digit in enumerate(digits):
        limbs = [where(index == k - offset, digit, limb) for k, limb in enumerate(limbs)]
    return limbs


def total_of(limbs: Limbs, exponent: Any) -> tuple[Real, Mask]:
    """The size of limbs * 2^exponent, in three words and a sticky one, and whether it is negative.

    It must fit in as many digits as there are limbs.
    """
    negative = carried(limbs)[-1] < 0
    digits = [*map(unsigned, carried([where(negative, -limb, limb) for limb in limbs]))]
    leading, place, lost = [ZERO] * 5, np.int32(0), ZERO
    for index, digit in enumerate(digits):
        lost = lost | digits[index - 4] if index >= 4 else lost
        window = [digits[index - back] if back <= index else ZERO for back in range(4)]
        leading = choose(digit != 0, [*window, lost], leading)
        place = where(digit != 0, BITS * (index + 1), place)
    a, b, c, d, lost = leading
    fraction, scale = real([a << 8 | b >> 16, b << 16 | c >> 8, c << 24 | d], exponent + place)
    return Real([*fraction, lost], scale), negative
