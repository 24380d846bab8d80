"""Derives the record of an elementwise primitive from the op that means the same.

So `exp` is described once. Its op's record serves `measure` and `check` directly, and through this
module `compare` and `explain`.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from xla_ops.catalog.record import Op
from xla_ops.numbers import integers, quad
from xla_ops.numbers.formats import FLOAT64, Array
from xla_ops.numbers.reference import Reference
from xla_ops.program.primitives import Primitive, Rounding
from xla_ops.program.program import Equation, Variable

# From this many elements on, it pays to compute a broadcast value only once.
_LARGE = 1 << 14
# Common functions that NumPy lacks, in terms of those that it has for quads.
_IN_QUAD: dict[str, Callable[..., Array]] = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
}


def records(op: Op) -> list[Primitive]:
    """One for the op's own name, and one for each of its `primitives`."""
    if not (op.elementwise and op.in_formulas) or op.target is not None:
        return []
    real = op.real if isinstance(op.real, Reference) else None
    on_floats = _on_floats(op, real) if real else None
    on_quads = _on_quads(op, real) if real else None

    def has_floats(equation: Equation) -> bool:
        return equation.operands[0].is_float or equation.operands[-1].is_float

    def supports(equation: Equation) -> bool:
        return len(equation.results) == 1 and bool(
            on_floats if has_floats(equation) else op.integer
        )

    def evaluate(equation: Equation, *operands: Array) -> Array:
        result = equation.result
        if result.size >= _LARGE:
            operands = tuple(map(_without_repeats, operands))
        if on_quads and any(x.dtype == quad.QUAD for x in operands):
            values = np.asarray(on_quads(*operands))
            if isinstance(on_quads, partial) and values.shape == result.shape:
                # Arb would take most of the time of each sample of the noise.
                equation.cache[quad.TANGENT] = quad.Tangent(on_quads, operands, values)
        elif on_floats and has_floats(equation):
            values = on_floats(*operands)
        else:
            assert op.integer
            values = _on_integers(op.integer, operands, result)
        if values.shape == result.shape:
            return values
        # The operands of a function that was recognised may lack some of the result's axes.
        if values.size == result.size:
            return values.reshape(result.shape)
        return np.broadcast_to(values, result.shape)

    rounding = op.rounding or _usual_rounding(real)
    return [
        Primitive(name, rounding, evaluate, supports=supports) for name in (op.name, *op.primitives)
    ]


def _without_repeats(x: Array) -> Array:
    """One element of each axis that was broadcast."""
    return x[(*(slice(None if stride else 1) for stride in x.strides), ...)]


def _usual_rounding(real: Reference | None) -> Rounding:
    if real is None or real.lossless:
        return Rounding.EXACT
    return Rounding.ONCE if real.error is None else Rounding.FUNCTION


def _on_floats(op: Op, real: Reference) -> Callable[..., Array]:
    """The op on arrays of float64, or of a wider dtype if NumPy has the function for that."""
    function = op.on_arrays or real.native or real.fast
    if isinstance(function, np.ufunc):
        takes_any_float = any(types.startswith("g") for types in function.types)
    else:
        takes_any_float = function is not real.fast or function is real.native
    if takes_any_float:
        return function
    return partial(_reporting_range if op.is_approximated else _in_float64, function)


def _on_quads(op: Op, real: Reference) -> Callable[..., Array]:
    """The op on quads: by NumPy if that has the function, and otherwise by Arb, which is far slower."""
    function = op.on_arrays or real.native or real.fast
    if real.lossless or function is getattr(np, function.__name__, None):
        return function
    return _IN_QUAD.get(op.name) or partial(quad.by_exact_form, real.exact)


def _in_float64(function: Callable[..., Array], *operands: Array) -> Array:
    wide = (np.array(each, np.float64, ndmin=1) for each in np.broadcast_arrays(*operands))
    return function(*wide)


def _reporting_range(function: Callable[..., Array], *operands: Array) -> Array:
    """The same, and it raises NumPy's flags for overflow and underflow, which SciPy does not.

    Without them, an infinity that only means "too large for float64" would be taken for the truth.
    It differs from a pole, and such a zero from a root, by being there at nearby operands too.
    """
    values = _in_float64(function, *operands)
    suspect = np.isinf(values) | (values == 0)
    if suspect.any():
        nearby = _in_float64(function, *operands[:-1], operands[-1] * (1 - 2.0**-40) + 2.0**-1000)
        beyond = values[suspect & (nearby == values) & np.isfinite(operands[-1])]
        np.square(np.where(beyond == 0, 1e-300, 1e300))
    return values


def _on_integers(
    function: Callable[..., Array], operands: Sequence[Array], result: Variable
) -> Array:
    reference = integers.wrapping(function)
    if not result.is_float and all(x.dtype.itemsize < 8 for x in operands):
        return np.asarray(reference.rounded([*map(np.atleast_1d, operands)], result.dtype))
    flat = [each.ravel() for each in np.broadcast_arrays(*operands)]
    dtype = FLOAT64 if result.is_float else result.dtype
    return reference.rounded(flat, dtype).reshape(np.broadcast(*operands).shape)
