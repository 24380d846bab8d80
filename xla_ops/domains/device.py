"""The domain of JAX's own arrays: each equation is bound as it was traced.

Running a program on it gives what the device computes one equation at a time. Under `jit` or
`jax.vjp` the values are tracers, so it also turns a program back into a JAX function.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xla_ops.program.interpreter import Domain
from xla_ops.program.program import Constant, Equation


class OnDevice(Domain[Any]):
    has_concrete_arrays = False

    def constant(self, constant: Constant) -> Any:
        return constant.array

    def apply(self, equation: Equation, operands: list[Any]) -> list[Any]:
        assert equation.source
        primitive = equation.source.primitive
        results = primitive.bind(*operands, **equation.source.params)
        return [*results] if primitive.multiple_results else [results]


def run_equation(equation: Equation, *operands: Any) -> list[Any]:
    """One equation on the default device, from operands whose floats are wider than it declares."""
    pairs = zip(operands, equation.operands, strict=True)
    narrowed = [np.asarray(x, variable.dtype) if variable.is_float else x for x, variable in pairs]
    with jax.enable_x64(any(str(each.dtype).endswith("64") for each in equation.variables)):
        return OnDevice().apply(equation, [*map(jnp.asarray, narrowed)])
