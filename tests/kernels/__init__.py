"""Array kernels for the tests and the benchmark."""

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
