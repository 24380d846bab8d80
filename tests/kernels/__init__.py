"""Array kernels for the tests and the benchmark."""

import linecache
from typing import Any, NamedTuple

import jax
import numpy as np

import xla_ops


class Kernel(NamedTuple):
    name: str
    function: Any
    family: Any
    sound: bool

    def compare(self, seed=0):
        like, args, *_, options = self.family
        return xla_ops.compare(self.function, *args, like=like, seed=seed, **options)

    def on_unit(self, device):
        return self._replace(function=xla_ops.precision.emulate(self.function, device))

    def has_a_product(self):
        """Whether a matrix unit could change it."""
        args = (jax.tree.map(_as_array, arg) for arg in self.family.args)
        return bool(xla_ops.precision.audit(self.function, *args))


def _as_array(leaf):
    return np.zeros(leaf.shape, leaf.dtype) if isinstance(leaf, jax.ShapeDtypeStruct) else leaf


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
