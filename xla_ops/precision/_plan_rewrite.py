"""Rewrites a function so that some of its steps are low.

A fixed set of low steps gives `plan.fn`. The search instead passes a vector with a switch for each
step, so that it compiles once.
"""

from collections.abc import Callable, Hashable, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache, partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from xla_ops.precision._emulate import emulate
from xla_ops.precision._plan_steps import PRODUCTS, Place, Steps, result_of, steps_of
from xla_ops.precision._tracing import is_array
from xla_ops.program import jaxprs, rewriter
from xla_ops.program.jaxprs import Jaxpr
from xla_ops.program.origins import Origin

# The bits of the exponent and of the fraction.
FORMATS = {"bfloat16": (8, 7), "float16": (5, 10), "tensorfloat32": (8, 10)}
# It stands for the error of a step that overflows, and stays zero when a switch multiplies it.
_OVERFLOW = 1e30


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _rounded(x: jax.Array, format: str) -> jax.Array:
    """The nearest value of a format, as float32. XLA would remove a cast there and back."""
    normal = lax.reduce_precision(x, *FORMATS[format])
    if format != "float16":
        return normal
    # `reduce_precision` flushes subnormals, which in float16 are the multiples of 2^-24.
    subnormal = lax.round(x * 2.0**24, lax.RoundingMethod.TO_NEAREST_EVEN) * 2.0**-24
    return lax.select(lax.abs(x) < 2.0**-14, subnormal, normal)


_rounded.defjvp(lambda format, primals, tangents: (_rounded(primals[0], format), tangents[0]))


def in_float32(eqn: core.JaxprEqn, *operands: jax.Array) -> jax.Array:
    """The result of an equation that is kept."""
    if eqn.primitive.name in PRODUCTS:
        return _product(eqn, lax.Precision.HIGHEST, *operands)
    return eqn.primitive.bind(*operands, **eqn.params)


def _product(eqn: core.JaxprEqn, precision: lax.Precision, *operands: jax.Array) -> jax.Array:
    changed = {"precision": (precision, precision), "preferred_element_type": np.dtype("float32")}
    return eqn.primitive.bind(*operands, **{**eqn.params, **changed})


@dataclass(frozen=True)
class Low:
    """How low steps compute."""

    format: str
    device: str | None

    @property
    def only_products(self) -> bool:
        return self.format == "tensorfloat32"

    def rounded(self, x: jax.Array) -> jax.Array:
        return _rounded(x, self.format) if jax.typeof(x).dtype == np.float32 else x

    def compute(self, eqn: core.JaxprEqn, *operands: jax.Array) -> jax.Array:
        """The result of an equation that is low. That of a product is not rounded yet."""
        if eqn.primitive.name not in PRODUCTS:
            return self.rounded(in_float32(eqn, *map(self.rounded, operands)))
        # JAX cannot transpose a convolution whose result is wider than its operands.
        product = jax.custom_jvp(partial(self._low_product, eqn))

        @product.defjvp
        def derivative(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
            rounded = tuple(map(self.rounded, primals))
            return product(*primals), jax.jvp(partial(in_float32, eqn), rounded, tangents)[1]

        return product(*operands)

    def _low_product(self, eqn: core.JaxprEqn, *operands: jax.Array) -> jax.Array:
        factors, precision = list(operands[:2]), lax.Precision.HIGH
        if not self.only_products:
            factors = [self.rounded(x).astype(self.format) for x in factors]
            precision = lax.Precision.DEFAULT
        elif not self.device:  # A matrix unit rounds to TF32 in its own way.
            factors = [self.rounded(x) for x in factors]
        product = partial(_product, eqn, precision)
        return (emulate(product, self.device) if self.device else product)(*factors, *operands[2:])


def _with_low_steps(steps: Steps, low: Low, lowered: Set[Place]) -> Jaxpr:
    """The open jaxpr in which the `lowered` steps are low, and all others are in float32."""

    def compute(eqn: core.JaxprEqn, *operands: jax.Array) -> list[jax.Array]:
        place = steps.places[eqn]
        if place not in lowered:
            return [in_float32(eqn, *operands)]
        result = low.compute(eqn, *operands)
        is_rounded = place.kind == "product" and result_of(place) in lowered
        return [low.rounded(result) if is_rounded else result]

    def rule(eqn: core.JaxprEqn, _: Origin) -> list[core.JaxprEqn] | None:
        return [rewriter.as_call(eqn, partial(compute, eqn))] if eqn in steps.places else None

    return rewriter.rewrite(steps.closed.jaxpr, rule)


def rewritten(
    fn: Callable[..., Any], low: Low, lowered: Set[Place], accepted: frozenset[str]
) -> Callable[..., Any]:
    """`fn` with some steps low. It is jitted, so that a plain call gives what was measured."""

    def build(structure: Any, static: tuple[Any, ...], *avals: Any) -> Callable[..., Any]:
        def flat(*arrays: jax.Array) -> Any:
            rest = iter(arrays)
            leaves = (leaf if kind else next(rest) for kind, leaf in static)
            args, kwargs = structure.unflatten(leaves)
            return fn(*args, **kwargs)

        closed, shapes = jaxprs.trace(flat, *avals)
        jaxpr = _with_low_steps(steps_of(closed, low.only_products, accepted), low, lowered)
        # Weights that `fn` closes over go in as arguments, since XLA is slow to fold large constants.
        run = partial(jax.jit(partial(jaxprs.evaluate, jaxpr)), list(closed.consts))

        def call(*arrays: jax.Array) -> Any:
            return jax.tree.unflatten(jax.tree.structure(shapes), run(arrays))

        # `jaxprs.trace` drops the derivative rules of hijax primitives.
        original: Jaxpr = jax.make_jaxpr(flat)(*avals)
        return _with_gradient_of(flat, call) if original.jaxpr.is_high else call

    cached = lru_cache(build)

    @wraps(fn, updated=())
    def planned(*args: object, **kwargs: object) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        arrays = [leaf for leaf in leaves if is_array(leaf)]
        # With their types, since 1, 1.0 and True are equal as keys of a cache.
        static = tuple((None, None) if is_array(leaf) else (type(leaf), leaf) for leaf in leaves)
        is_hashable = all(isinstance(leaf, Hashable) for _, leaf in static)
        builder: Callable[..., Any] = cached if is_hashable else build
        return builder(structure, static, *map(jax.typeof, arrays))(*arrays)

    return planned


def _with_gradient_of(original: Callable[..., Any], fn: Callable[..., Any]) -> Callable[..., Any]:
    function = jax.custom_vjp(fn)
    function.defvjp(
        lambda *arrays: (fn(*arrays), arrays),
        lambda arrays, cotangents: jax.vjp(original, *arrays)[1](cotangents),
    )
    return function


# Gives a step's result from its switch, its low form, its float32 form and their operands.
Blend = Callable[..., jax.Array]


def chosen(switch: jax.Array, low: Blend, kept: Blend, *operands: jax.Array) -> jax.Array:
    """The low result if the switch is 1, and the float32 result if it is 0."""
    return lax.cond(switch > 0, low, kept, *operands)


def perturbed(switch: jax.Array, low: Blend, kept: Blend, *operands: jax.Array) -> jax.Array:
    """The float32 result plus the switch times the step's own error, for differentiation at 0."""

    def own_error(want: jax.Array, *operands: jax.Array) -> jax.Array:
        got = low(*operands)
        error = jnp.where(jnp.isfinite(got), got - want, _OVERFLOW)
        return jnp.where(jnp.isfinite(want), error, 0)

    result = kept(*operands)
    fixed = lax.stop_gradient((result, *operands))
    # The branch is always taken. Without it XLA fuses all earlier elementwise steps into each
    # error, and the time to compile grows with the square of their number.
    return result + switch * lax.cond(switch == 0, own_error, lambda want, *_: want, *fixed)


class Switched:
    """Runs a function with a switch for each step, in the order of `steps.primitives`."""

    def __init__(self, steps: Steps, low: Low, blend: Blend):
        self._steps, self._low, self._blend = steps, low, blend
        self._index = {place: index for index, place in enumerate(steps.primitives)}

    def __call__(self, switches: jax.Array, consts: list[Any], args: list[Any]) -> list[jax.Array]:
        return self._run(self._steps.closed.jaxpr, consts, args, switches)

    def _run(
        self, jaxpr: Jaxpr, consts: Sequence[Any], args: Sequence[Any], switches: jax.Array
    ) -> list[jax.Array]:
        variable = core.Var(jax.typeof(switches))

        def rule(eqn: core.JaxprEqn, _: Origin) -> list[core.JaxprEqn]:
            inside = (each for inner in jaxprs.inner(eqn) for each in jaxprs.walk(inner))
            if not any(each in self._steps.places for each in (eqn, *inside)):
                return [eqn]
            with_switches = eqn.replace(invars=[variable, *eqn.invars])
            return [rewriter.as_call(with_switches, partial(self._equation, eqn))]

        jaxpr = rewriter.rewrite(jaxpr, rule).replace(invars=[*jaxpr.invars, variable])
        return jaxprs.evaluate(jaxpr, consts, [*args, switches])

    def _equation(self, eqn: core.JaxprEqn, switches: jax.Array, *operands: Any) -> list[Any]:
        if place := self._steps.places.get(eqn):
            forms = partial(self._low.compute, eqn), partial(in_float32, eqn)
            result = self._blend(switches[self._index[place]], *forms, *operands)
            if place.kind == "product" and not self._low.only_products:
                switch = switches[self._index[result_of(place)]]
                result = self._blend(switch, self._low.rounded, lambda x: x, result)
            return [result]

        def call(closed: Jaxpr, *args: Any) -> list[Any]:
            return self._run(closed.jaxpr, closed.consts, args, switches)

        return rewriter.with_bodies_through(eqn, call, operands)
