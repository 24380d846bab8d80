"""Validates what `measure`'s arguments say about the operands: dtypes, shape, domains and values.

`measure.prepare` calls these functions. Each accepts the loose forms that a user may write, such as
one dtype for all operands or one for each, and returns a single form or raises a `UsageError`.
"""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from xla_ops.engine.inputs.choices import Given
from xla_ops.engine.inputs.spaces import Range
from xla_ops.engine.references.answers import arity_of, record_of
from xla_ops.engine.targets.elementwise import SCALAR_CONTEXTS
from xla_ops.errors import UsageError, UsageTypeError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType
from xla_ops.ops import _operands

MAX_SHAPE = 1 << 24


def operand_dtypes(fn: Any, like: Any, dtype: object, inputs: object) -> list[DType]:
    counts = (
        len(inputs.operands) if isinstance(inputs, Given) else 0,
        len(dtype) if isinstance(dtype, tuple | list) else 0,
    )
    needed = arity_of(like) or arity_of(fn) or 1
    # A formula may have optional operands, so the caller's arguments can raise its arity.
    arity = needed if record_of(like, max(needed, *counts)) else max(needed, *counts)
    if isinstance(inputs, Given) and len(inputs.operands) != arity:
        raise UsageError(
            f"give one array or value per operand: {arity}, not {len(inputs.operands)}"
        )
    record = record_of(like, arity)
    if record and dtype is None and not any(counts) and record.path and not record.real:
        dtype = formats.FLOAT32 if formats.FLOAT32 in record.dtypes else np.int32
    dtypes = _dtypes(dtype, inputs, arity)
    return record.operands(dtypes[0]) if record and not any(counts) else dtypes


def checked_shape(shape: object, context: str, arity: int) -> tuple[int, ...] | None:
    if shape is None:
        return None
    lengths = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if (
        not all(isinstance(n, int | np.integer) and n > 0 for n in lengths)
        or math.prod(lengths) > MAX_SHAPE
    ):
        raise UsageError(
            f"shape must be positive integers, for at most {MAX_SHAPE:,} elements; got {shape!r}"
        )
    if context in ("vmap", "sizes") or (context in SCALAR_CONTEXTS and arity == 1):
        raise UsageError(
            f"the {context} context sets the shapes itself, so it cannot go with `shape`"
        )
    return tuple(map(int, lengths))


def given_inputs(inputs: object) -> Given:
    arrays = [
        np.asarray(array) for array in (inputs if isinstance(inputs, tuple | list) else [inputs])
    ]
    if arrays:
        _operands.require_broadcast("inputs", arrays)
    return Given([array.ravel() for array in np.broadcast_arrays(*arrays)])


def _dtypes(dtype: object, inputs: object, arity: int) -> list[DType]:
    given = None
    if isinstance(inputs, Given):
        given = [formats.dtype_named(array.dtype) for array in inputs.operands]
    if dtype is None:
        return given or [formats.FLOAT32] * arity
    dtypes = [
        formats.dtype_named(spec)
        for spec in (dtype if isinstance(dtype, tuple | list) else [dtype] * arity)
    ]
    if len(dtypes) != arity:
        raise UsageError(f"dtype must be one dtype or one per operand: {arity}, not {len(dtypes)}")
    if given and given != dtypes:
        raise UsageTypeError(
            f"inputs are {', '.join(map(str, given))} but dtype is {', '.join(map(str, dtypes))}; "
            "given arrays are never cast"
        )
    return dtypes


def operand_domains(domain: Any, arity: int) -> list[Range | None]:
    if domain is None:
        return [None] * arity
    if _is_pair(domain):
        return [_domain(domain)] * arity
    if (
        not isinstance(domain, Sequence)
        or len(domain) != arity
        or not all(d is None or _is_pair(d) for d in domain)
    ):
        raise UsageError(
            f"domain must be (low, high), or {arity} such pair(s), one per operand; got {domain!r}"
        )
    return [None if pair is None else _domain(pair) for pair in domain]


def _is_pair(domain: object) -> bool:
    return (
        isinstance(domain, tuple | list | np.ndarray)
        and len(domain) == 2
        and all(isinstance(end, Real) or getattr(end, "shape", None) == () for end in domain)
    )


def _domain(pair: Sequence[float]) -> Range:
    low, high = (int(end) if isinstance(end, int | np.integer) else float(end) for end in pair)
    if not low <= high:
        raise UsageError(f"a domain must have low <= high and no NaN, got ({low}, {high})")
    return low, high
