"""The arithmetic that a sound function may use, from its dtypes and the caller's options."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from xla_ops.domains.arithmetic import FLOAT32_ROUNDOFF, FLOAT64_ROUNDOFF, Arithmetic, is_dot
from xla_ops.engine.metrics.forward_bound import operand_bits
from xla_ops.engine.unit_use import UnitUse
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType, FloatFormat
from xla_ops.precision import _products
from xla_ops.precision._request import Request
from xla_ops.precision._setting import FULL
from xla_ops.program import jaxprs
from xla_ops.program.program import Equation

# The bits that an algorithm keeps of an operand in one pass. One for float8 takes them as they are.
_ALGORITHM_BITS = {"BF16": 8, "F16": 11, "TF32": 11}


@dataclass(frozen=True, kw_only=True)
class Granted:
    inside: DType | None
    accumulator: DType | None
    has_formula: bool
    """Whether the formula is another function than the one under test."""
    unit_use: UnitUse

    def of_function(self, arguments: Sequence[DType], results: Sequence[DType]) -> Arithmetic:
        """What the function's own equations ask of the device."""
        is_wide = formats.FLOAT64 in (*arguments, *results)
        if self.inside is not None and self.inside == formats.FLOAT64 and not is_wide:
            raise UsageError(
                "inside=float64 needs a float64 argument or result. To demand accurate sums of a "
                "narrower function, give accumulator=float64"
            )
        finest = FLOAT64_ROUNDOFF if is_wide else FLOAT32_ROUNDOFF
        return Arithmetic(
            intermediate=finest,
            storage=finest,
            finest=finest,
            accumulator=finest,
            allows_casts=True,
            is_literal=True,
            cut=cache(lambda equation: max(self.cut(True, equation), _operand_cast(equation))),
            in_unit=cache(self.unit_use.literal),
        )

    def of_formula(
        self,
        arguments: Sequence[DType],
        results: Sequence[DType],
        cut: Callable[[Equation], float],
        output: DType,
        is_gradient: bool,
    ) -> Arithmetic:
        """Any equation may be as coarse as the output, and one before a dot as the finest argument."""
        taken, given = _formats(arguments), _formats([output, *(results if is_gradient else ())])
        finest = max(taken, key=lambda fmt: fmt.precision, default=formats.FORMATS[formats.FLOAT32])
        steps = [finest, *given] if self.inside is None else _formats([self.inside])
        anywhere = given if given and self.inside is None else steps
        smallest = (
            max(fmt.smallest for fmt in (*steps, *(taken if self.inside is None else ()))) / 2
        )
        storage = max(2.0**-fmt.precision for fmt in (*taken, *given, *steps))
        intermediate = max(2.0**-fmt.precision for fmt in anywhere)
        underflow = smallest if smallest > FLOAT32_ROUNDOFF**2 else 0.0
        if output == formats.FLOAT64 and storage > FLOAT64_ROUNDOFF:
            # The result can show what its float32 parts have flushed.
            underflow = max(underflow, formats.FORMATS[formats.FLOAT32].tiny)
        accumulator = min(intermediate, FLOAT32_ROUNDOFF)
        if self.accumulator is not None:
            accumulator = 2.0 ** -formats.FORMATS[self.accumulator].precision
        return Arithmetic(
            storage=storage,
            intermediate=intermediate,
            finest=min(intermediate, FLOAT32_ROUNDOFF),
            before_dot=max(2.0**-fmt.precision for fmt in steps),
            follows_dtypes=self.inside is None,
            accumulator=accumulator,
            compensates=accumulator < min(intermediate, FLOAT32_ROUNDOFF),
            underflow=underflow,
            allows_casts=self.has_formula,
            cut=cut,
            in_unit=cache(self.unit_use.granted),
        )

    def cut(self, asks_for_less: bool, equation: Equation) -> float:
        """A product may be cut only if both the formula and the function let the device do so."""
        bits = 24
        if {x.dtype for x in equation.operands if x.is_float} == {formats.FLOAT64}:
            # The default precision cuts only float32 short.
            return 0.0
        for request in _products.find(equation.source) if asks_for_less and equation.source else ():
            for asked in request.precisions if isinstance(request, Request) else ():
                kept = _ALGORITHM_BITS.get(asked.partition("_")[0])
                if asked not in FULL:
                    bits = min(
                        bits,
                        (2 * kept if asked.endswith("X3") else kept)
                        if kept
                        else self._operand_bits(asked),
                    )
        taken = [formats.FORMATS.get(x.dtype) for x in equation.operands[:2]]
        if all(fmt and fmt.precision <= bits for fmt in taken):
            # Such operands fit the unit as they are.
            return 0.0
        # Some hardware truncates.
        return 2.0 ** (1 - bits) if bits < 24 else 0.0

    def _operand_bits(self, mode: str) -> int:
        unit = self.unit_use.unit
        cuts_float32 = unit and (unit.platform == "tpu" or "float32" in unit.adders)
        return operand_bits(unit.platform, mode) if unit and cuts_float32 else 24


def _operand_cast(equation: Equation) -> float:
    """JAX lowers a dot of two different dtypes with a cast of both to that of the result."""
    fmt = formats.FORMATS.get(equation.result.dtype)
    if fmt and is_dot(equation) and equation.operands[0].dtype != equation.operands[1].dtype:
        taken = _formats([x.dtype for x in equation.operands])
        if any(each.precision > fmt.precision for each in taken):
            return 2.0**-fmt.precision
    return 0.0


def float_dtype(option: str, spec: Any) -> DType | None:
    dtype = None if spec is None else formats.dtype_named(spec)
    if dtype is not None and dtype not in formats.FLOATS:
        raise UsageError(f"{option} must be float16, bfloat16, float32 or float64, got {dtype}")
    return dtype


def _formats(dtypes: Sequence[DType]) -> list[FloatFormat]:
    """Nothing computes in 8 bits, so those stand for bfloat16."""
    floats = (dtype for dtype in dtypes if dtype in formats.FORMATS)
    return [formats.FORMATS[d if d in formats.FLOATS else formats.BFLOAT16] for d in floats]


def asks_for_less(closed: Any) -> bool:
    found = (request for eqn in jaxprs.walk(closed) for request in _products.find(eqn))
    return any(
        isinstance(request, str) or not set(request.precisions) <= set(FULL) for request in found
    )
