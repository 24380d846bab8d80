"""The arguments of a function of arrays, as `compare` and `explain` take them.

The pytrees are flattened. Each array becomes a `Slot`, which says whether its values were given, must
stay fixed, or must lie in a domain. Everything else is passed to the function untouched.

Nothing beyond this module sees a complex number. Such an argument or result is a real array there, with
the real and the imaginary parts along a new last axis.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from xla_ops.engine.inputs.constraints import parse_domain
from xla_ops.engine.inputs.families import Slot
from xla_ops.engine.references.array_formula import require_judgeable
from xla_ops.engine.sharding import sharding_of
from xla_ops.errors import UsageError, UsageTypeError
from xla_ops.numbers import formats
from xla_ops.program.program import is_float, is_key

# Up to this many float arrays are each made large on their own. More go by argument.
_FEW = 4
_SHORT_AND_ODD = (1, 2, 3, 7, 9, 31, 33, 127, 129)
_PARTS = "real, imag"
_ARRAY = jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct


@dataclass(frozen=True)
class Arguments:
    """Only arrays are traced, so that flags, sizes and names reach the function as they are."""

    leaves: Sequence[Any]
    structure: Any
    slots: Sequence[Slot]
    names: Sequence[str]
    """Of each slot."""

    @property
    def specs(self) -> list[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct(slot.shape, slot.dtype) for slot in self.slots]

    @property
    def shardings(self) -> list[NamedSharding | None]:
        return [sharding_of(leaf) for leaf in self.leaves if isinstance(leaf, _ARRAY)]

    def filled(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        remaining = iter(arrays)
        leaves = (
            _as_given(next(remaining), leaf) if isinstance(leaf, _ARRAY) else leaf
            for leaf in self.leaves
        )
        return self.structure.unflatten(leaves)

    def flat(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arrays: jax.tree.map(_with_parts, function(*self.filled(arrays)))

    def resized(self, old: int, new: int) -> "Arguments":
        """With each axis of one length at another. Given values are repeated or cut short."""

        def resize(slot: Slot) -> Slot:
            given = slot.given
            for axis, length in enumerate(slot.shape):
                if length == old and given is not None:
                    given = given.take(np.arange(new) % old, axis)
            shape = tuple(new if length == old else length for length in slot.shape)
            keeps = slot.fixed or not is_float(slot.dtype)
            return replace(slot, shape=shape, given=given if keeps else None)

        return replace(self, slots=[*map(resize, self.slots)])


def parse(args: tuple[Any, ...], fixed: Any = (), domain: Any = None) -> Arguments:
    """`fixed` and the keys of `domain` are positions, or paths that start with one."""
    if not any(isinstance(leaf, _ARRAY) for leaf in jax.tree.leaves(args)):
        args = jax.tree.map(
            lambda x: jax.numpy.asarray(x) if type(x) in (int, float, complex) else x, args
        )
    pairs, structure = jax.tree.flatten_with_path(args)
    arrays = [(path, leaf) for path, leaf in pairs if isinstance(leaf, _ARRAY)]
    if pairs and not arrays:
        raise UsageTypeError(
            "give the function's arguments: arrays, ShapeDtypeStructs or pytrees of them"
        )
    if not isinstance(domain, Mapping | None):
        raise UsageTypeError(f"domain maps an argument's position to (low, high), got {domain!r}")
    paths = [tuple(map(_key, path)) for path, _ in arrays]
    if isinstance(fixed, tuple) and any(isinstance(key, str) for key in fixed):
        fixed = [fixed]
    held = [
        _members(key, paths, "fixed") for key in (fixed if isinstance(fixed, Iterable) else [fixed])
    ]
    domains = {
        i: parse_domain(d)
        for key, d in (domain or {}).items()
        for i in _members(key, paths, "domain")
    }
    names = [f"args{jax.tree_util.keystr(path)}" for path, _ in arrays]
    few = sum(jnp.issubdtype(leaf.dtype, jnp.inexact) for _, leaf in arrays) <= _FEW
    slots = []
    for index, (name, (_, leaf)) in enumerate(zip(names, arrays, strict=True)):
        if is_complex := _is_complex(leaf):
            if domains.get(index) == "probabilities":
                raise UsageError(f"{name} is complex, so it cannot hold probabilities")
            leaf = parts_of(leaf if isinstance(leaf, jax.ShapeDtypeStruct) else np.asarray(leaf))
        require_judgeable(leaf.dtype, name)
        given = None if isinstance(leaf, jax.ShapeDtypeStruct) else _on_host(leaf)
        if (
            given is None
            and leaf.dtype not in (*formats.FORMATS, formats.BOOL)
            and not isinstance(domains.get(index), tuple)
        ):
            raise UsageError(
                f"{name} is {leaf.dtype}, so give its values, or a domain to draw them from"
            )
        slots.append(
            Slot(
                shape=tuple(leaf.shape),
                dtype=leaf.dtype,
                group=name if few else f"args[{paths[index][0]}]",
                given=given,
                fixed=any(index in members for members in held),
                domain=domains.get(index),
                is_complex=is_complex,
            )
        )
    return Arguments([leaf for _, leaf in pairs], structure, slots, names)


def _is_complex(x: Any) -> bool:
    return jnp.issubdtype(getattr(x, "dtype", bool), np.complexfloating)


def parts_of(x: Any) -> Any:
    if isinstance(x, jax.ShapeDtypeStruct):
        return jax.ShapeDtypeStruct((*x.shape, 2), np.finfo(x.dtype).dtype)
    return (jnp if isinstance(x, jax.Array) else np).stack([x.real, x.imag], -1)


def _with_parts(result: Any) -> Any:
    """The key of the dict shows in the result's name."""
    return {_PARTS: parts_of(result)} if _is_complex(result) else result


def whole_spec(name: str, spec: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    """That of the result with this name as the function gave it, before any split into parts."""
    if not name.endswith(f"[{_PARTS!r}]"):
        return spec
    return jax.ShapeDtypeStruct(spec.shape[:-1], np.result_type(spec.dtype, np.complex64))


def _as_given(x: Any, given: Any) -> Any:
    if not _is_complex(given):
        return x
    if isinstance(x, jax.Array):
        return jax.lax.complex(x[..., 0], x[..., 1])
    return formats.join(np.moveaxis(x, -1, 0), np.result_type(x.dtype, np.complex64))


def _on_host(array: Any) -> Any:
    return array if is_key(array.dtype) else np.asarray(array)


def _key(entry: Any) -> Any:
    return next(getattr(entry, name) for name in ("idx", "key", "name") if hasattr(entry, name))


def _members(key: Any, paths: Sequence[tuple[Any, ...]], option: str) -> list[int]:
    start = key if isinstance(key, tuple) else (key,)
    if not (members := [i for i, path in enumerate(paths) if path[: len(start)] == start]):
        raise UsageError(
            f"{option} names {key!r}, which is not the position or path of an array argument"
        )
    return members


def other_lengths(lengths: Any, arguments: Arguments) -> list[tuple[int, int]]:
    """Each length in the arguments' shapes that is to vary, with one that it is to take."""
    if lengths is None:
        return []
    if isinstance(lengths, int):
        short = [n for n in _SHORT_AND_ODD if n < lengths]
        lengths = {lengths: [*short, max(lengths - 1, 1), lengths + 1]}
    if not isinstance(lengths, Mapping) or not all(
        isinstance(n, Iterable) for n in lengths.values()
    ):
        raise UsageTypeError(
            f"lengths is a length to vary, or maps one to a list of others; got {lengths!r}"
        )
    pairs = [(old, new) for old, others in lengths.items() for new in dict.fromkeys(others)]
    for old, new in pairs:
        if not any(old in slot.shape for slot in arguments.slots):
            raise UsageError(f"no argument has an axis of length {old!r}")
        if not isinstance(new, int | np.integer) or new < 1:
            raise UsageError(f"a length must be an integer from 1 up, got {new!r}")
    return pairs
