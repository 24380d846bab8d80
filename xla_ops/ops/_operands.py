"""The rules on operands that all ops share."""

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
Function = TypeVar("Function", bound=Callable[..., jax.Array])

# The dtypes that each op takes.
DTYPES: dict[Callable[..., Any], tuple[DType, ...]] = {}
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
    def named(*operands: jax.Array) -> jax.Array:
        return kernel(*operands)

    named.__name__ = named.__qualname__ = JIT_PREFIX + name
    return jax.jit(named, **options)


def op(*dtypes: DType) -> Callable[[Function], Function]:
    """Makes an op of a function of equally shaped arrays of one of `dtypes`."""
    ordered = tuple(dtype for dtype in formats.DTYPES if dtype in dtypes)

    def decorate(kernel: Function) -> Function:
        name, arity = kernel.__name__, kernel.__code__.co_argcount
        run = compiled(name, lambda *operands: kernel(*jnp.broadcast_arrays(*operands)))

        @functools.wraps(kernel)
        def call(*operands: Operand) -> jax.Array:
            if len(operands) != arity:
                raise TypeError(
                    f"{name} takes {arity} operand{'s' * (arity > 1)}, got {len(operands)}"
                )
            return run(*checked(name, operands, ordered))

        DTYPES[call] = ordered
        return cast(Function, call)

    return decorate


def checked(name: str, operands: Sequence[Any], supported: Sequence[DType]) -> list[Any]:
    """The operands of a call on the device, in one dtype and known to broadcast."""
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


def require_broadcast(name: str, operands: Sequence[Any]) -> None:
    shapes = [getattr(operand, "shape", ()) for operand in operands]
    if shapes.count(shapes[0]) == len(shapes):
        return
    try:
        jnp.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"{name}: shapes {' and '.join(map(str, shapes))} do not broadcast"
        ) from None


def common_dtype(name: str, operands: Sequence[Any], supported: Sequence[DType]) -> DType:
    """The dtype of the arrays among `operands`, or JAX's default if all are Python scalars."""
    arrays = set()
    for operand in operands:
        if not _is_weak(operand):
            if not isinstance(operand, jax.Array | np.ndarray | np.generic) and not hasattr(
                operand, "aval"
            ):
                raise TypeError(
                    f"{name}: operands must be arrays or Python scalars, got {type(operand).__name__}"
                )
            arrays.add(operand.dtype)
    if len(arrays) > 1:
        raise TypeError(f"{name}: operands must have one dtype, got {_describe(operands)}")
    dtype = arrays.pop() if arrays else jnp.result_type(*operands)
    if dtype not in supported and all(map(_is_weak, operands)) and dtype.kind == "i":
        dtype = jnp.result_type(float)
    if dtype not in supported:
        raise TypeError(
            f"{name} takes {', '.join(d.name for d in supported)}; got {_describe(operands)}"
        )
    kind = "f" if dtype in formats.FORMATS else "i" if formats.is_integer(dtype) else dtype.kind
    fitting = {"c": "ifc", "f": "if"}.get(kind, kind)
    if any(_is_weak(operand) and _kind(operand) not in fitting for operand in operands):
        raise TypeError(
            f"{name}: the scalar does not fit the array's dtype, got {_describe(operands)}"
        )
    return cast(DType, dtype)


def in_dtype(name: str, operand: Any, dtype: DType) -> Any:
    """A Python scalar, or what `jit` makes of one, as an array of `dtype`."""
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


def _to_odd(number: Any) -> Any:
    """A long integer in 53 bits, from which it rounds to fewer as it would itself."""
    if type(number) is not int or (extra := number.bit_length() - 53) <= 0:
        return number
    return (number >> extra | bool(number % (1 << extra))) << extra


def _is_weak(operand: Any) -> bool:
    return type(operand) in _SCALAR_KINDS or getattr(operand, "weak_type", False)


def _kind(scalar: Any) -> str:
    return _SCALAR_KINDS.get(type(scalar)) or str(scalar.dtype.kind)


def _describe(operands: Sequence[Any]) -> str:
    return " and ".join(
        f"Python {type(operand).__name__}"
        if type(operand) in _SCALAR_KINDS
        else f"{operand.dtype}{list(operand.shape)}"
        for operand in operands
    )
