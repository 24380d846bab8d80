"""The forms of branches and loops, and of the ops that only pass values on."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.catalog.forms.form import NUMBERS, WITH_SETTINGS, Choices, Form, Structural

_Carry = tuple[jax.Array, jax.Array, jax.Array]


def case(c: Choices) -> Form:
    """Runs one of several branches. An index that is out of range is clamped."""
    shape, count = c.shape(0), c.one_of("branches", 3, 2, 5)
    index = c.one_of("index", 1, 0, count - 1, count, -1, crossed=True)
    is_predicate = c.one_of("predicate", False, True, crossed=True)

    def branch(number: int, x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (x + number, y) if number % 2 else (y - number, x)

    def function(x: jax.Array, y: jax.Array, index: jax.Array) -> Any:
        branches = [partial(branch, number) for number in range(count)]
        if is_predicate:
            return lax.cond(index, *branches[:2], x, y)
        return lax.switch(index, branches, x, y)

    setting = np.array(index, bool if is_predicate else np.int32)
    return Form(function, [c.small_integers(shape), c.small_integers(shape)], [setting], terms=2)


def while_(c: Choices) -> Form:
    """Repeats a body for as long as a condition holds."""
    shape = c.shape()
    first, step = c.one_of("first", 0, 2, -3), c.one_of("step", 1, 3)
    limit, body = c.one_of("limit", 5, 0, 1, 24), c.one_of("body", "add", "swap", "write", "nested")
    c.require(body != "write" or shape[0])

    def advance(carry: _Carry) -> _Carry:
        count, x, y = carry
        if body == "write":
            # In place, this must not overwrite the row that is still to be read.
            x = lax.dynamic_update_index_in_dim(x, x[0] + y[0], count, 0)
        elif body == "nested":
            x = lax.fori_loop(0, count % 3, lambda _, x: x - y, x)
        else:
            x, y = (y, x + 1) if body == "swap" else (x + y, y)
        return count + step, x, y

    def function(x: jax.Array, y: jax.Array, limit: jax.Array) -> Any:
        return lax.while_loop(lambda carry: carry[0] < limit, advance, (jnp.int32(first), x, y))

    operands = [c.small_integers(shape), c.small_integers(shape)]
    return Form(function, operands, [np.array(limit, np.int32)], terms=max(limit, 1))


def optimization_barrier(c: Choices) -> Form:
    """Passes its operands on, and keeps a compiler from moving work across it."""
    shape = c.shape(0)
    operands = [c.values(shape) for _ in range(c.one_of("operands", 2, 1, 3))]
    return Form(lambda *operands: lax.optimization_barrier(operands), operands)


def after_all(c: Choices) -> Form:
    """Joins tokens, which order effects and have no value. An op that takes one must still work."""
    count, x = c.one_of("tokens", 2, 1, 3), c.small_integers(c.shape(0, 1))

    def loop(x: jax.Array, token: Any) -> jax.Array:
        def advance(carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
            lax.after_all(token)
            return carry[0] + 1, carry[1] + x

        return lax.while_loop(lambda carry: carry[0] < 3, advance, (np.int32(0), x))[1]

    def function(x: jax.Array) -> Any:
        # JAX drops a token that no result depends on, but keeps all that is in a composite.
        token = lax.after_all(*(lax.create_token() for _ in range(count)))
        return lax.composite(loop, "xla_ops.loop")(x, token)

    return Form(function, [x], want=lambda x: [4 * x])


def composite(c: Choices) -> Form:
    """A named op, which means its decomposition to a compiler that does not know the name."""
    shape, offset = c.shape(0), c.one_of("offset", 1, 5)
    operands = [c.small_integers(shape), c.small_integers(shape)]

    def decomposition(x: Any, y: Any, *, offset: int) -> list[Any]:
        return [x - y + offset, y]

    function = partial(lax.composite(decomposition, "xla_ops.difference"), offset=offset)
    return Form(function, operands, terms=2, want=partial(decomposition, offset=offset))


OPS = (
    Structural(case, aliases=("cond", "switch"), takes=NUMBERS, contexts=WITH_SETTINGS),
    Structural(
        while_, aliases=("while_loop",), takes=NUMBERS, compiles_slowly=True, contexts=WITH_SETTINGS
    ),
    Structural(optimization_barrier, contexts=("jit",)),
    Structural(
        after_all, aliases=("create_token",), takes=(np.dtype(np.int32),), contexts=("jit",)
    ),
    Structural(composite, takes=NUMBERS, contexts=("jit",)),
)
