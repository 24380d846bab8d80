"""A user's formula, for operands of given dtypes.

Its steps come from a trace in those dtypes, so it sees the true `x.dtype`. That trace has rounded
its literals, which `literals` restores with the help of a second trace in float64.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from xla_ops import catalog, formats
from xla_ops.catalog.record import Op
from xla_ops.errors import UsageError
from xla_ops.formats import DType
from xla_ops.references.formulas import literals, tracing
from xla_ops.references.formulas.graph import Node, in_order
from xla_ops.references.formulas.tracing import Traced

_LIMITS = {getattr(np.finfo(np.float64), name) for name in ("eps", "epsneg", "max", "tiny")}


class Formula:
    def __init__(self, function: Callable[..., Any], dtypes: Sequence[DType]) -> None:
        self._function, self._dtypes = function, dtypes
        self._real = all(dtype in formats.FORMATS for dtype in dtypes)
        self._failure: UsageError | None = None
        self._wide: Traced | None = None
        if self._real and set(dtypes) != {formats.FLOAT64}:
            with suppress(UsageError):
                self._wide = self._trace([formats.FLOAT64] * len(dtypes))
        try:
            self.traced = self._trace(dtypes)
        except UsageError as error:
            # JAX takes 8-bit floats in few functions, and `lax` takes no mixed dtypes.
            if self._wide is None:
                raise
            self.traced, self._failure = self._wide, error

    def _trace(self, dtypes: Sequence[DType]) -> Traced:
        operands = [*self._dtypes, *dtypes]
        if self._real and formats.FLOAT64 not in dtypes:
            # As it would run: with x64 on, a NumPy constant makes every later step float64.
            with suppress(UsageError):
                return tracing.traced(self._function, dtypes, x64=False, operands=operands)
        return tracing.traced(self._function, dtypes, operands=operands)

    def lone_op(self) -> Op | None:
        """The op, if the formula does nothing but call it on its operands."""
        root, dtype = self.traced.root, self._dtypes[0]
        given = [arg.value if arg.op == "input" else None for arg in root.args]
        op = catalog.ALL.get(root.op)
        if op is None or given != list(range(len(self._dtypes))):
            return None
        if not tracing.is_op(root):
            # Of JAX's primitives, only those on integers and complex numbers, which have no graph.
            return None if self._real else op
        recast = self.traced.dtype != root.value.outvars[0].aval.dtype and op.result(dtype) != dtype
        widened = dtype not in op.dtypes and root.value.invars[0].aval.dtype != dtype
        return None if recast or widened or op.target == dtype else catalog.find(op.name)

    def graph(self, operands: Sequence[Node]) -> Node:
        graph = self._read(self.traced, self._dtypes, operands)
        if self._failure:
            self._require_one_meaning(graph, operands)
        return graph

    def _read(self, traced: Traced, dtypes: Sequence[DType], operands: Sequence[Node]) -> Node:
        wide = self._wide.root if self._wide else None
        value_of = literals.as_written(self._function, traced.root, wide, dtypes)
        return tracing.read(traced.root, operands, self._dtypes, value_of)

    def _require_one_meaning(self, graph: Node, operands: Sequence[Node]) -> None:
        """The float64 trace stands in for a failed one only if the dtype changes nothing."""
        others = []
        for dtype in formats.FLOATS:
            if dtype != formats.FLOAT64:
                with suppress(UsageError):
                    others.append((self._trace([dtype] * len(operands)), [dtype] * len(operands)))
        if others:
            depends = any(self._read(*other, operands) is not graph for other in others)
        else:
            depends = any(s.op == "number" and abs(s.value) in _LIMITS for s in in_order(graph))
        if depends:
            raise UsageError(
                "the formula's meaning depends on its operands' dtype, and it cannot be traced "
                f"for {' and '.join(map(str, self._dtypes))}: {self._failure}"
            )
