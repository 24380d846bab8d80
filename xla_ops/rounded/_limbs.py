"""Exact totals of any size, as lists of int32 *limbs* with the least significant first.

Each limb stands for 24 bits of the total, a *digit*. A limb has room for `TERMS` digits of either
sign, so digits can be added in any order and carried later. `_sums` and `_enclosures` accumulate in
limbs, and round what `total_of` returns.
"""

from typing import TypeAlias

import numpy as np

from xla_ops.rounded._floats import Unpacked, from_fixed_point
from xla_ops.rounded._words import ZERO, Mask, Word, choose, unsigned, where

Limbs: TypeAlias = list[Word]
BITS, TERMS = 24, 1 << 7
DIGIT = (1 << BITS) - 1


def carried(limbs: Limbs) -> Limbs:
    """Propagates the carries, so that each limb is one digit but the last, which keeps the sign."""
    digits, carry = [], 0
    for limb in limbs[:-1]:
        total = limb + carry
        digits.append(total & DIGIT)
        carry = total >> BITS
    return [*digits, limbs[-1] + carry]


def deposit(limbs: Limbs, value: Word, place: int) -> None:
    """Adds the int32 `value` times 2^place, which uses the room of up to two terms."""
    index, count = divmod(place, BITS)
    limbs[index] += value << count & DIGIT
    limbs[index + 1] += value >> (BITS - count)


def position(place: Word) -> tuple[Word, Word]:
    """Returns `divmod(place, BITS)` without a division, for places below 512."""
    index = place * 171 >> 12
    return index, place - BITS * index


def placed(digits: Limbs, index: Word, length: int) -> Limbs:
    """Returns `length` limbs that hold `digits` from `index` up, and zero elsewhere."""
    limbs: Limbs = [0] * length
    for offset, digit in enumerate(digits):
        limbs = [where(index == k - offset, digit, limb) for k, limb in enumerate(limbs)]
    return limbs


def total_of(limbs: Limbs, exponent: Word) -> tuple[Unpacked, Mask]:
    """Returns |limbs * 2^exponent|, in three words and a sticky one, and whether it is negative.

    The total must fit in as many digits as there are limbs.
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
    fraction, scale = from_fixed_point(
        [a << 8 | b >> 16, b << 16 | c >> 8, c << 24 | d], exponent + place
    )
    return Unpacked([*fraction, lost], scale), negative
