"""Chooses the forms at which a structural op is checked.

Most miscompiles need one or two unusual attributes, and a size at which the compiler picks another
kernel. Further unusual attributes often hide them again. So each option of each attribute is tried
alone, on a small and on a large array. Some random mixtures follow, also with axes of length 0 and 1.
"""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from xla_ops.catalog.forms.form import Attribute
from xla_ops.catalog.layouts import Shape

# Which option each attribute takes, if not its default.
Numbered = Mapping[str, int]
# That, and the kind of shape: "small", "large", "batch of one" or "degenerate".
_Plan = tuple[str, Numbered]
# XLA's CPU backend hands over to a library at 4,096 elements. These also have an axis that is longer
# than an int8 or a uint8 can count, and lengths that fill vectors and tiles as well as odd ones.
_LARGE = (
    *((4096,), (4099,)),
    *((32, 256), (259, 33)),
    *((4, 32, 64), (3, 131, 17)),
    *((2, 16, 16, 16), (3, 17, 9, 13)),
)
_SIZES = ("small", "large")
_NEIGHBOURS = {"before", "after"}


def plans(
    attributes: Mapping[str, Attribute],
    context: str,
    is_usual: bool,
    is_full: bool,
    rng: np.random.Generator,
) -> Iterator[_Plan]:
    """The forms of one case. `is_usual` says if its dtype is the one that gets the most."""
    singles = [{name: n} for name, each in attributes.items() for n in range(1, each.options)]
    pairs = [a | b for a, b in itertools.combinations(singles, 2) if a.keys() != b.keys()]

    def mixture(share: float) -> dict[str, int]:
        varied = (name for name in attributes if rng.random() < share)
        return {name: int(rng.integers(1, attributes[name].options)) for name in varied}

    if context == "fused":
        for neighbour in (each for each in singles if each.keys() & _NEIGHBOURS):
            yield "batch of one", neighbour
            yield "large", mixture(0.2) | neighbour
        if is_full and is_usual:
            sized = zip(itertools.cycle(_SIZES), pairs)
            yield from ((size, pair) for size, pair in sized if pair.keys() & _NEIGHBOURS)
        return
    yield "large", {}
    if is_usual and context == "jit":
        yield from itertools.product(_SIZES, [{}, *singles])
    elif is_full:
        yield from zip(itertools.cycle(_SIZES), singles)
    if is_usual and context != "constant":
        for pair in pairs:
            if (is_full and context == "jit") or all(attributes[name].crossed for name in pair):
                yield "large", pair
    rounds = (2 if is_usual else 1) * (5 if is_full else 1)
    for size in rounds * (
        ["small", "degenerate", "large"] if is_usual else ["small", "degenerate"]
    ):
        yield size, mixture(0.4)


def random_shape(size: str, rng: np.random.Generator, ranks: range) -> Shape:
    if size == "degenerate":
        lengths = rng.choice([0, 1, 1, 1, 2, 3], rng.choice(ranks))
        return tuple(lengths.tolist())
    # Few attributes mean anything with fewer than two axes.
    fewest = 3 if size == "batch of one" else 2
    rank = rng.choice([rank for rank in ranks if rank >= fewest] or [ranks[-1]])
    if size == "large":
        return [shape for shape in _LARGE if len(shape) == rank][rng.integers(2)]
    # Lengths that differ, so that no mix-up of axes goes unseen.
    lengths = rng.choice(np.arange(4, 10), rank, replace=False).tolist()
    return (1, *lengths[1:]) if size == "batch of one" else tuple(lengths)
