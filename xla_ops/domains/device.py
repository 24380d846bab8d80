"""The domain of JAX's own arrays: each equation is bound as it was traced.

Running a program on it gives what the device computes one equation at a time. Under `jit` or
`jax.vjp` the values are tracers, so it also turns a program back into a JAX function.
"""

from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xla_ops.catalog.primitives.complexes import WHOLE, is_complex
from xla_ops.program.interpreter import Domain
from xla_ops.program.program import Constant, Equation


class OnDevice(Domain[Any]):
    has_concrete_arrays = False

    def constant(self, constant: Constant) -> Any:
        return constant.array

    def apply(self, equation: Equation, operands: list[Any]) -> list[Any]:
        if whole := equation.params.get(WHOLE):
            given = zip(operands, whole.operands, strict=True)
            values = self.apply(whole, [from_pair(x) if is_complex(v) else x for x, v in given])
            return [as_pair(x) if jnp.iscomplexobj(x) else x for x in values]
        assert equation.source
        primitive = equation.source.primitive
        results = primitive.bind(*operands, **equation.source.params)
        return [*results] if primitive.multiple_results else [results]


def as_pair(z: jax.Array) -> jax.Array:
    return jnp.stack([z.real, z.imag], -1)


def from_pair(pair: jax.Array) -> jax.Array:
    return jax.lax.complex(*jnp.unstack(pair, axis=-1))


def with_dtypes_of(equation: Equation) -> AbstractContextManager[Any]:
    """A context in which JAX has 64-bit types if the equation does."""
    wide = ("float64", "int64", "uint64", "complex128")
    return jax.enable_x64(any(str(each.dtype) in wide for each in equation.variables))


def run_equation(equation: Equation, *operands: Any) -> list[Any]:
    """One equation on the default device, from operands whose floats are wider than it declares."""
    pairs = zip(operands, equation.operands, strict=True)
    narrowed = [np.asarray(x, variable.dtype) if variable.is_float else x for x, variable in pairs]
    with with_dtypes_of(equation):
        return OnDevice().apply(equation, [*map(jnp.asarray, narrowed)])
