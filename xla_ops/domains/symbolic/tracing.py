"""Traces a formula of scalars into a program."""

import warnings
from collections.abc import Callable, Sequence

import jax
import numpy as np

from xla_ops.catalog.recognition import read_formula
from xla_ops.errors import UsageError
from xla_ops.numbers.formats import DType
from xla_ops.program import jaxprs
from xla_ops.program.patterns import Dataflow


def trace_scalars(
    formula: Callable[..., object],
    dtypes: Sequence[DType],
    *,
    x64: bool = True,
    stops_gradients: bool = False,
    operands: Sequence[DType] | None = None,
) -> Dataflow:
    """The program for scalars of `dtypes`. Casts are judged against `operands`, if those differ."""
    name = getattr(formula, "__name__", "the formula")
    with jax.enable_x64(x64), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Explicitly requested dtype")
        try:
            closed, result = jaxprs.trace(formula, *(jax.ShapeDtypeStruct((), d) for d in dtypes))
        except Exception as error:
            raise UsageError(
                f"like={name} must be a JAX formula of {len(dtypes)} scalar(s), but it raised "
                f"{type(error).__name__}: {error}\n"
                "Wrap a function of NumPy, SciPy or mpmath in `xla_ops.host`"
            ) from error
        if getattr(result, "shape", None) != ():
            raise UsageError(
                f"like={name} must give one scalar for scalar operands, but gave {result}"
            )
        return read_formula(
            closed, operands or dtypes, of_arrays=False, stops_gradients=stops_gradients
        )
