"""Records of the ops on bits and on truth values."""

import operator

from xla_ops import ops
from xla_ops.catalog import lists
from xla_ops.catalog.record import Op
from xla_ops.numbers import integers

OPS = (
    Op(ops.bitwise_and, aliases=("And",), integer=operator.and_, primitives=("and",)),
    Op(ops.bitwise_or, aliases=("Or",), integer=operator.or_, primitives=("or",)),
    Op(ops.bitwise_xor, aliases=("Xor",), integer=operator.xor, primitives=("xor",)),
    Op(ops.bitwise_not, aliases=("Invert", "Not"), integer=operator.invert, primitives=("not",)),
    Op(
        ops.left_shift,
        aliases=("ShiftLeft",),
        integer=integers.left_shift,
        listed=lists.shifts,
        primitives=("shift_left",),
    ),
    Op(ops.right_shift, integer=integers.right_shift, listed=lists.shifts),
    Op(ops.logical_and, integer=operator.mul),
    Op(ops.logical_or, integer=lambda x, y: x + y > 0),
    Op(ops.logical_not, integer=lambda x: x == 0),
)
