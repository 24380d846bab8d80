"""Array kernels for the tests and the benchmark."""

import linecache
from typing import Any, NamedTuple

import xla_ops


class Kernel(NamedTuple):
    name: str
    function: Any
    family: Any
    sound: bool

    def compare(self, seed=0):
        like, args, *_, options = self.family
        return xla_ops.compare(self.function, *args, like=like, seed=seed, **options)


def of(module):
    return [
        Kernel(f"{family_name} {name}".replace(" ", "_"), function, family, group is family.sound)
        for family_name, family in module.FAMILIES.items()
        for group in (family.sound, family.faulty)
        for name, function in group.items()
    ]


def is_marked(explanation):
    """Whether the top cause, or its amplifier, is a line that ends with `# fault`."""
    places = [place for cause in explanation.causes[:1] for place in (cause, cause.amplifier)]
    return any("# fault" in linecache.getline(p.file, p.line) for p in places if p)
