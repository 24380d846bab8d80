"""The `@op` decorator, and the checks on operands that all ops share.

The operands of an op must have one dtype, which the op supports, and shapes that broadcast. A
Python scalar, or the weakly typed array that `jit` makes of one, takes the dtype of the array
beside it. Each op runs in a `jit` of its own name, by which the catalogue recognises it in a jaxpr.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import jaxlib.version
import numpy as np
from jax import lax
from packaging.specifiers import SpecifierSet

from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType

# An array or a Python scalar to the caller, and a JAX array inside the op.
Operand: TypeAlias = Any
Kernel = TypeVar("Kernel", bound=Callable[..., jax.Array])

# The dtypes that each op takes.
DTYPES: dict[Callable[..., jax.Array], tuple[DType, ...]] = {}
# In a jaxpr an op is a call of this prefix followed by its name.
JIT_PREFIX = "xla_ops."

# Some versions of XLA cannot read a 6-bit float, and abort the process at a constant of one, even
# at a constant that they fold themselves. Trying it is no way to find out, so the version decides.
ABORTING_DTYPES = frozenset(
    dtype
    for dtype in formats.FORMATS
    if formats.width(dtype) == 6
    and SpecifierSet(">=0.11,<0.12.2").contains(jaxlib.version.__version__, prereleases=True)
)

_SCALAR_KINDS = {bool: "b", int: "i", float: "f", complex: "c"}


def compiled(
    name: str, kernel: Callable[..., jax.Array], **options: Any
) -> Callable[..., jax.Array]:
    """Jits a kernel under the name by which the op is recognised in a jaxpr."""

    def named(*operands: jax.Array) -> jax.Array:
        return kernel(*operands)

    named.__name__ = named.__qualname__ = JIT_PREFIX + name
    return jax.jit(named, **options)


def op(*dtypes: DType) -> Callable[[Kernel], Kernel]:
    """Turns a kernel, which takes equally shaped arrays of one of `dtypes`, into a public op."""
    ordered = tuple(dtype for dtype in formats.DTYPES if dtype in dtypes)

    def decorate(kernel: Kernel) -> Kernel:
        name, arity = kernel.__name__, kernel.__code__.co_argcount
        run = compiled(name, lambda *operands: kernel(*jnp.broadcast_arrays(*operands)))

        @functools.wraps(kernel)
        def call(*operands: Operand) -> jax.Array:
            if len(operands) != arity:
                noun = "operands" if arity > 1 else "operand"
                raise TypeError(f"{name} takes {arity} {noun}, got {len(operands)}")
            return run(*checked(name, operands, ordered))

        DTYPES[call] = ordered
        return cast(Kernel, call)

    return decorate


def checked(name: str, operands: Sequence[Operand], supported: Sequence[DType]) -> list[Operand]:
    """Checks that the device can run the op on these operands, and returns them in one dtype."""
    dtype = common_dtype(name, operands, supported)
    require_x64(name, dtype)
    if dtype in ABORTING_DTYPES:
        raise TypeError(
            f"{name}: jaxlib {jaxlib.version.__version__} cannot compute with {dtype}. Use a newer jax"
        )
    require_broadcast(name, operands)
    return [in_dtype(name, operand, dtype) for operand in operands]


def require_x64(name: str, dtype: DType) -> None:
    if formats.needs_x64(dtype) and jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise TypeError(
            f"{name}: JAX would narrow {dtype} because x64 is off. Make the call inside "
            "`with jax.enable_x64(True):`, set JAX_ENABLE_X64=1, or use a narrower dtype"
        )


def require_broadcast(name: str, operands: Sequence[Operand]) -> None:
    shapes = [getattr(operand, "shape", ()) for operand in operands]
    if shapes.count(shapes[0]) == len(shapes):
        return
    try:
        jnp.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"{name}: shapes {' and '.join(map(str, shapes))} do not broadcast"
        ) from None


def common_dtype(name: str, operands: Sequence[Operand], supported: Sequence[DType]) -> DType:
    """The dtype of the arrays among `operands`, or JAX's default if all are Python scalars."""
    array_dtypes = set()
    for operand in operands:
        if not _is_weak(operand):
            if not isinstance(operand, jax.Array | np.ndarray | np.generic) and not hasattr(
                operand, "aval"
            ):
                raise TypeError(
                    f"{name}: operands must be arrays or Python scalars, got {type(operand).__name__}"
                )
            array_dtypes.add(operand.dtype)
    if len(array_dtypes) > 1:
        raise TypeError(f"{name}: operands must have one dtype, got {_describe(operands)}")
    dtype = array_dtypes.pop() if array_dtypes else jnp.result_type(*operands)
    if dtype not in supported and all(map(_is_weak, operands)) and dtype.kind == "i":
        dtype = jnp.result_type(float)
    if dtype not in supported:
        raise TypeError(
            f"{name} takes {', '.join(d.name for d in supported)}; got {_describe(operands)}"
        )
    fitting = _fitting_scalar_kinds(dtype)
    if any(_is_weak(operand) and _kind(operand) not in fitting for operand in operands):
        raise TypeError(
            f"{name}: the scalar does not fit the array's dtype, got {_describe(operands)}"
        )
    return cast(DType, dtype)


def _fitting_scalar_kinds(dtype: DType) -> str:
    """Returns NumPy's letters for the kinds of Python scalar that may take this dtype."""
    if dtype.kind == "c":
        return "ifc"
    if dtype in formats.FORMATS:
        return "if"
    return "i" if formats.is_integer(dtype) else dtype.kind


def in_dtype(name: str, operand: Operand, dtype: DType) -> Operand:
    """Converts a Python scalar or a weakly typed array to `dtype`, and leaves other arrays alone."""
    if type(operand) not in _SCALAR_KINDS:
        return lax.convert_element_type(operand, dtype) if _is_weak(operand) else operand
    try:
        if not formats.is_inexact(dtype):
            return formats.integer(operand, dtype)
        if dtype in formats.FORMATS and formats.FORMATS[dtype].lacks(np.asarray(float(operand))):
            raise OverflowError
        is_narrow = formats.format_of(dtype).precision < 53
        return formats.rounded(_to_odd(operand) if is_narrow else operand, dtype)
    except OverflowError:
        raise ValueError(f"{name}: {operand} does not fit {dtype}") from None


def _to_odd(number: complex) -> complex:
    """Rounds a long integer to odd in 53 bits, so that rounding it again to fewer is correct."""
    if type(number) is not int or (extra := number.bit_length() - 53) <= 0:
        return number
    return (number >> extra | bool(number % (1 << extra))) << extra


def _is_weak(operand: object) -> bool:
    return type(operand) in _SCALAR_KINDS or getattr(operand, "weak_type", False)


def _kind(scalar: Operand) -> str:
    return _SCALAR_KINDS.get(type(scalar)) or str(scalar.dtype.kind)


def _describe(operands: Sequence[Operand]) -> str:
    return " and ".join(
        f"Python {type(operand).__name__}"
        if type(operand) in _SCALAR_KINDS
        else f"{operand.dtype}{list(operand.shape)}"
        for operand in operands
    )
