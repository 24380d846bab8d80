"""A user's formula, for operands of given dtypes.

Its equations come from a trace in those dtypes, so it sees the true `x.dtype`. That trace has rounded
its literals, which `literals` restores with the help of a second trace in float64.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xla_ops import catalog
from xla_ops.catalog.recognition import Call
from xla_ops.catalog.record import Op
from xla_ops.domains.symbolic.domain import Symbolic
from xla_ops.domains.symbolic.expressions import Expression, in_order
from xla_ops.domains.symbolic.tracing import trace_scalars
from xla_ops.engine.references.formulas import literals
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType
from xla_ops.program.interpreter import run
from xla_ops.program.patterns import Dataflow
from xla_ops.program.program import Constant, Equation, Variable

_LIMITS = {getattr(np.finfo(np.float64), name) for name in ("eps", "epsneg", "max", "tiny")}


def _widest(dtype: DType) -> DType:
    return formats.widen(np.zeros(1, dtype)).dtype if formats.is_inexact(dtype) else dtype


def promoted(dtypes: Sequence[DType]) -> DType:
    with jax.enable_x64(True):
        try:
            return np.dtype(jnp.result_type(*dtypes))
        except ValueError:
            # JAX never promotes an 8-bit float.
            return max(dtypes, key=formats.width)


class ScalarFormula:
    def __init__(
        self,
        function: Callable[..., Any],
        dtypes: Sequence[DType],
        result: DType | None = None,
        *,
        is_differentiated: bool = False,
    ) -> None:
        self._stops_gradients = is_differentiated
        self._function, self._dtypes = function, dtypes
        self._real = all(dtype in formats.FORMATS for dtype in dtypes)
        self._failure: UsageError | None = None
        self._wide: Dataflow | None = None
        widest = [*map(_widest, dtypes)]
        if not all(formats.is_inexact(d) and formats.needs_x64(d) for d in dtypes):
            with suppress(UsageError):
                self._wide = self._trace(widest, x64=True)
        try:
            self.traced = self._trace(dtypes)
        except UsageError as error:
            # JAX takes 8-bit floats in few functions, and `lax` takes no mixed dtypes.
            if self._wide is None:
                raise
            self.traced, self._failure = self._wide, error
        self.dtype = self.traced.program.results[0].dtype
        """What the traced formula gives."""
        self._last = self.traced.producers.get(self.traced.result)
        self.result = self._own_result() if result is None else result

    def _own_result(self) -> DType:
        """That of the operands, unless the formula gives another kind or ends in a narrowing cast."""
        gives, floats = self.dtype, [d for d in self._dtypes if formats.is_inexact(d)]
        ends_in_cast = self._last and self._last.name.startswith(("convert_", "saturate_"))
        if not floats or not formats.is_inexact(gives) or ends_in_cast:
            return gives
        usual = promoted(floats)
        if gives.kind == "c":
            return usual if usual.kind == "c" else promoted([usual, formats.COMPLEXES[0]])
        return formats.format_of(usual).dtype

    def _trace(self, dtypes: Sequence[DType], *, x64: bool = False) -> Dataflow:
        operands = [*self._dtypes, *dtypes]
        if not x64 and not any(map(formats.needs_x64, dtypes)):
            # As it would run: with x64 on, a NumPy constant makes every later step float64.
            with suppress(UsageError):
                return trace_scalars(
                    self._function,
                    dtypes,
                    x64=False,
                    operands=operands,
                    stops_gradients=self._stops_gradients,
                )
        return trace_scalars(
            self._function, dtypes, operands=operands, stops_gradients=self._stops_gradients
        )

    def lone_op(self) -> Op | None:
        """The record, if the formula does nothing but call its function on the operands."""
        last, parameters = self._last, [*self.traced.program.parameters]
        if not last or last.name not in catalog.ALL or self.traced.operands(last) != parameters:
            return None
        op, call = catalog.ALL[last.name], Call.of(last)
        dtype = op.dtype_among(self._dtypes) if op.elementwise else None
        if dtype is None or op.target == dtype or (op.definition and self._real and not op.real):
            return None
        # Of JAX's primitives, those on floats have a graph that is as good.
        if not call.is_function and self._real:
            return None
        recast = self.dtype != call.gives and op.result(dtype) != dtype
        widened = call.takes != dtype and not formats.is_inexact(dtype) and not op.counts
        return None if recast or widened else catalog.find(op.name)

    def graph(self, operands: Sequence[Expression]) -> Expression:
        graph = self._read(self.traced, self._dtypes, operands)
        if self._failure:
            self._require_one_meaning(graph, operands)
        return graph

    def _read(
        self, traced: Dataflow, dtypes: Sequence[DType], operands: Sequence[Expression]
    ) -> Expression:
        flow, wide = self._uncast(traced), self._uncast(self._wide) if self._wide else None
        value_of = literals.as_written(self._function, flow, wide, dtypes)
        return run(flow.program, Symbolic(self._dtypes, value_of, self._stops_gradients), operands)[
            0
        ]

    def _uncast(self, traced: Dataflow) -> Dataflow:
        """A last cast to the result's format is the one rounding that every formula has."""
        last, fmt = traced.producers.get(traced.result), formats.FORMATS.get(self.result)
        if last is None or fmt is None:
            return traced
        call, equations = Call.of(last), [*traced.program.equations]
        is_cast = last.name == "convert_element_type" or last.name.startswith("convert_to_")
        if is_cast and call.gives == self.result and call.takes in formats.FORMATS:
            result = last.operands[0]
        elif last.name == f"saturate_to_{self.result}":
            result = Variable(dtype=call.takes)
            low, high = (Constant.of(np.array(end)) for end in (fmt.min, fmt.max))
            operands = [low, last.operands[0], high]
            equations.append(Equation("clamp", operands, [result], {"takes": call.takes}))
        else:
            return traced
        program = replace(traced.program, equations=equations, results=[result])
        return Dataflow(program.pruned(), traced.passes_values_on)

    def _require_one_meaning(self, graph: Expression, operands: Sequence[Expression]) -> None:
        """The float64 trace stands in for a failed one only if the dtype changes nothing."""
        others = []
        for dtype in formats.FLOATS:
            if dtype != formats.FLOAT64:
                with suppress(UsageError):
                    each = [dtype if d in formats.FORMATS else d for d in self._dtypes]
                    others.append((self._trace(each), each))
        if others:
            depends = any(self._read(*other, operands) is not graph for other in others)
        else:
            depends = any(s.op == "number" and abs(s.value) in _LIMITS for s in in_order(graph))
        if depends:
            raise UsageError(
                "the formula's meaning depends on its operands' dtype, and it cannot be traced "
                f"for {' and '.join(map(str, self._dtypes))}: {self._failure}"
            )
