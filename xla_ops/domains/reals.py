"""The domain of a formula's true values: NumPy arrays in a float dtype with bits to spare.

Every float is held in that one dtype, whatever the program declares, so casts between floats do
nothing. A cast to 8 bits or fewer is the exception: that is a quantisation, and part of the mathematics.
 Integers and bools keep their dtypes, and wrap as they would on a device.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from xla_ops.domains import device
from xla_ops.numbers import formats, quad
from xla_ops.numbers.formats import Array, DType
from xla_ops.program.interpreter import Domain
from xla_ops.program.primitives import PRIMITIVES, Primitive, Rounding
from xla_ops.program.program import Constant, Equation, Program, Variable, is_float, is_key

_IS_A_KERNEL = "A kernel is the function to test. Give the textbook formula as `like`"
_USUAL_ADVICE = "Give as `like` a formula of arithmetic, reductions, dots, indexing and loops"
# What to write in the place of a primitive that has no record.
_ADVICE = {
    **dict.fromkeys(
        ("core_map", "run_scoped", "ffi_call", "pure_callback", "call_exported"), _IS_A_KERNEL
    ),
    **dict.fromkeys(("reduce", "reduce_window"), "Use a sum, a maximum or a minimum, or a `scan`"),
    **dict.fromkeys(
        ("get", "swap", "freeze", "new_ref", "empty_ref", "run_state"),
        "Write `x.at[i].set(y)` in place of a mutable reference, and leave `jax_scan3` off",
    ),
    "scatter": "In place of `x.at[i].apply(f)`, write `x.at[i].set(f(x[i]))`",
    "ragged_dot_general": "With batch axes, give as `like` an `einsum` with each row's matrix, `w[group_of_row]`",
    "approx_top_k": "Use `lax.top_k`",
    "random_gamma": "Draw the sample beforehand, and pass it as an argument",
    "shard_map": "Give the formula for the whole, unsharded arrays as `like`",
}
# The starts of the names of primitives that are left to JAX, as long as no float is involved.
_RANDOM_BITS = ("random_", "raw_bits", "threefry", "philox", "iota_2x32_shape", "platform_index")
_BIT_COUNTS = ("clz", "population_count", "mulhi")
_ON_DEVICE = Primitive("on the device", Rounding.MOVE, device.run_equation)


class Reals(Domain[Array]):
    def __init__(
        self,
        dtype: DTypeLike = np.float64,
        literals: Mapping[Constant, Array] | None = None,
        *,
        quantises: bool = True,
    ):
        """`literals` gives other values for some of the program's constants."""
        self.dtype, self.literals, self._quantises = np.dtype(dtype), literals or {}, quantises

    def value(self, array: Any) -> Array:
        """An argument as this domain holds it. A PRNG key stays in JAX."""
        if is_key(getattr(array, "dtype", np.dtype(bool))):
            return array
        array = np.asarray(array)
        return quad.cast(array, self.dtype) if is_float(array.dtype) else array

    def constant(self, constant: Constant) -> Array:
        if not constant.is_float:
            return constant.array
        return quad.cast(self.literals.get(constant, constant.array), self.dtype)

    def apply(self, equation: Equation, operands: list[Array]) -> list[Array]:
        record = record_of(equation)
        if record is _QUANTISATION and not self._quantises:
            return operands
        if equation.cache["has small integers"]:
            operands = [*map(_at_least_a_byte, operands)]
        assert record.evaluate
        results = record.evaluate(equation, *operands)
        if not isinstance(results, list):
            return [self._held(results, equation.results[0])]
        return [self._held(*pair) for pair in zip(results, equation.results, strict=True)]

    def nearly(self, equation: Equation, operands: list[Array]) -> list[Array]:
        """`apply` for a sample of noise, in which a slow function follows its last exact tangent."""
        tangent = equation.cache.get(quad.TANGENT)
        return [tangent.at(operands)] if tangent else self.apply(equation, operands)

    def _held(self, result: Any, variable: Variable) -> Array:
        if variable.is_float:
            result = np.asanyarray(result)
            return result if result.dtype == self.dtype else quad.cast(result, self.dtype)
        if isinstance(variable.dtype, np.dtype):
            return np.asarray(result).astype(variable.dtype, copy=False)
        return result


def dtype_for(program: Program) -> DType:
    """What a program's true values are computed in: quad if it takes or gives float64, or else float64."""
    dtypes = [variable.dtype for variable in (*program.parameters, *program.results)]
    return quad.QUAD if formats.FLOAT64 in dtypes else formats.FLOAT64


def record_of(equation: Equation) -> Primitive:
    """The record that gives an equation its meaning. Raises `UnsupportedEquation` if there is none."""
    if "record" not in equation.cache:
        equation.cache["record"] = _find_record(equation)
        equation.cache["has small integers"] = any(_is_packed(x.dtype) for x in equation.operands)
    return equation.cache["record"]


def rounding_of(equation: Equation) -> Rounding:
    return record_of(equation).rounding


def is_quantisation(equation: Equation) -> bool:
    """Whether an equation rounds to a float format of 8 bits or fewer."""
    if equation.name == "reduce_precision":
        return 1 + equation.params["exponent_bits"] + equation.params["mantissa_bits"] <= 8
    if equation.name != "convert_element_type" or equation.runs_on_device:
        return False
    fmt = formats.FORMATS.get(equation.result.dtype)
    return fmt is not None and fmt.bits <= 8


@np.errstate(all="ignore")
def _quantised(equation: Equation, x: Array) -> Array:
    x = x.astype(np.float64)
    if equation.name == "convert_element_type":
        return formats.widen(formats.FORMATS[equation.result.dtype].round(x))
    return formats.reduced(x, equation.params["exponent_bits"], equation.params["mantissa_bits"])


_QUANTISATION = Primitive("quantisation", Rounding.CAST, _quantised)


def _find_record(equation: Equation) -> Primitive:
    if equation.runs_on_device:
        return _ON_DEVICE
    name, dtypes = equation.name, [variable.dtype for variable in equation.variables]
    if any(jnp.issubdtype(dtype, np.complexfloating) for dtype in dtypes):
        raise equation.unsupported("Pass their parts", " of complex numbers")
    if name.startswith(("bitcast", "shift_right", *_BIT_COUNTS)) and any(map(_is_packed, dtypes)):
        advice = "Unpack them from bytes with shifts and masks"
        raise equation.unsupported(advice, " of values under 8 bits")
    if is_quantisation(equation):
        return _QUANTISATION
    record = PRIMITIVES.get(name)
    if record and any(map(is_key, dtypes)):
        return _ON_DEVICE
    if record and record.evaluate and record.supports(equation):
        return record
    if name.startswith(_RANDOM_BITS) and not any(map(is_float, dtypes)):
        return _ON_DEVICE
    raise equation.unsupported(_ADVICE.get(name, _USUAL_ADVICE))


def _is_packed(dtype: DType) -> bool:
    return jnp.issubdtype(dtype, np.number) and jax.dtypes.itemsize_bits(dtype) < 8


def _at_least_a_byte(x: Array) -> Array:
    """NumPy has few operations on integers of under 8 bits, whose kind is "V"."""
    is_small = isinstance(x, np.ndarray) and x.dtype.kind == "V"
    return x.astype(np.int8) if is_small and jnp.issubdtype(x.dtype, np.integer) else x
