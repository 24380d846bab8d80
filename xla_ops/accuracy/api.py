"""`measure` and `reference`: from the caller's arguments to a survey."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import jax
import numpy as np

from xla_ops import catalog, formats, ops
from xla_ops.accuracy.inputs import Given, choose
from xla_ops.accuracy.spaces import Domain, Space
from xla_ops.accuracy.subject import Subject, find_device
from xla_ops.accuracy.survey import Survey
from xla_ops.errors import UsageError, UsageTypeError, unknown
from xla_ops.formats import Array, DType
from xla_ops.ops import _operands
from xla_ops.ops._matmul import matmul_dtype
from xla_ops.oracle import products
from xla_ops.records import Measurement

Function = str | Callable[..., Any]


def reference(like: Function, *arrays: Any) -> Array:
    """The correctly rounded result of an op, computed on the host without XLA.

    Operands follow the op's own rules, except that 64-bit arrays need no x64. For `convert`, the
    second argument is the dtype.
    """
    arrays = tuple(np.asarray(a) if isinstance(a, jax.Array) else a for a in arrays)
    functions = [op.function for op in catalog.members(like)]
    if functions == [ops.matmul] and len(arrays) == 2:
        matmul_dtype(*arrays)
        return products.rounded(*arrays)
    if len(functions) > 1 and len(arrays) == 2:
        like, arrays = f"convert_to_{formats.dtype_named(arrays[1])}", arrays[:1]
    op = catalog.find(like)
    if len(arrays) != op.arity:
        raise UsageTypeError(f"{op.name} takes {op.arity} operand(s), got {len(arrays)}")
    dtype = _operands.common_dtype(op.name, arrays, op.dtypes)
    _operands.require_broadcast(op.name, arrays)
    operands = np.broadcast_arrays(*(_operands.in_dtype(op.name, array, dtype) for array in arrays))
    results = op.meaning([dtype]).rounded(
        [operand.ravel() for operand in operands], op.result(dtype)
    )
    return results.reshape(operands[0].shape)


def measure(
    fn: Function,
    *,
    like: Function | None = None,
    dtype: Any = None,
    inputs: Any = "auto",
    domain: Any = None,
    context: str = "jit",
    seed: int = 0,
    device: Any = None,
) -> Measurement:
    """Measures how far an elementwise function is from the exact result.

    Args:
      fn: An op, its name, or any elementwise JAX function.
      like: The op that gives the right answer, or its name. Required unless `fn` is an op.
      dtype: Of the operands, or a sequence with one each. Default: that of `inputs`, else float32.
      inputs: "all"; a number of samples; a tuple with one array per operand; or "auto", which is
        every input if there are at most 2^16, and otherwise special values, hard inputs and a
        sample from all exponents.
      domain: `(low, high)`, inclusive and without NaN, or a sequence with one such pair each.
      context: How `fn` is compiled.
      seed: Of the sample.
      device: A JAX device or the name of a platform. Default: JAX's default device.
    """
    return prepare(
        fn,
        like=like,
        dtype=dtype,
        inputs=inputs,
        domain=domain,
        context=context,
        seed=seed,
        device=device,
    ).run()


def prepare(
    fn: Function,
    *,
    like: Function | None = None,
    dtype: Any = None,
    inputs: Any = "auto",
    domain: Any = None,
    context: str = "jit",
    seed: int = 0,
    device: Any = None,
) -> Survey:
    """Checks `measure`'s arguments. Nothing runs yet."""
    own = catalog.lookup(fn)
    function = (own.implementation or own.function) if own else fn
    if not callable(function):
        raise UsageTypeError(f"fn must be an op, its name or a function, got {fn!r}")
    name = own.name if own else getattr(function, "__name__", type(function).__name__)
    op = own if like is None else catalog.find(like)
    if op is None:
        raise UsageError(f"{name} is not an op, so say what it should compute with `like`")
    if context != "jit":
        raise unknown("context", context, ["jit"])
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise UsageError(f"seed must be a whole number from 0 up, got {seed!r}")

    if isinstance(inputs, tuple | list | np.ndarray | jax.Array):
        inputs = _given(inputs)
    if isinstance(inputs, Given) and len(inputs.operands) != op.arity:
        raise UsageError(
            f"give one array or value per operand of {op.name}: {op.arity}, not {len(inputs.operands)}"
        )
    dtypes = _dtypes(dtype, inputs, op.arity)
    meaning = op.meaning(dtypes)
    spaces = [Space(*pair) for pair in zip(dtypes, _domains(domain, op.arity), strict=True)]
    return Survey(
        subject=Subject(
            function=function,
            name=name,
            dtypes=dtypes,
            result_dtype=op.result(dtypes[0]),
            device=find_device(device),
        ),
        meaning=meaning,
        plan=choose(inputs, spaces, op.hard_inputs(dtypes[0]), seed),
    )


def _given(inputs: Any) -> Given:
    arrays = [
        np.asarray(array) for array in (inputs if isinstance(inputs, tuple | list) else [inputs])
    ]
    if arrays:
        _operands.require_broadcast("inputs", arrays)
    return Given([array.ravel() for array in np.broadcast_arrays(*arrays)])


def _dtypes(dtype: Any, inputs: Any, arity: int) -> list[DType]:
    given = (
        [formats.dtype_named(array.dtype) for array in inputs.operands]
        if isinstance(inputs, Given)
        else None
    )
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


def _domains(domain: Any, arity: int) -> list[Domain | None]:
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


def _is_pair(domain: Any) -> bool:
    return (
        isinstance(domain, tuple | list | np.ndarray)
        and len(domain) == 2
        and all(isinstance(end, Real) or getattr(end, "shape", None) == () for end in domain)
    )


def _domain(pair: Sequence[Any]) -> Domain:
    low, high = (int(end) if isinstance(end, int | np.integer) else float(end) for end in pair)
    if not low <= high:
        raise UsageError(f"a domain must have low <= high and no NaN, got ({low}, {high})")
    return low, high
