"""Gathers how far the noisy samples of an output lie from its true value."""

from dataclasses import dataclass, field

import numpy as np

from xla_ops.numbers import quad
from xla_ops.numbers.formats import Array


@dataclass
class Spread:
    """How far some samples of one output lay from its true value."""

    true: Array
    count: int = 0
    finite: Array | int = 0
    """How many samples of each element were at a finite distance."""
    defined: Array | int = 0
    """How many were finite, if the true value is not."""
    squares: Array | float = 0.0
    largest: Array | float = 0.0
    integers: list[Array] = field(default_factory=list)
    """The samples themselves, if the output is an integer or a bool."""

    def add(self, sample: Array) -> None:
        distance = np.asarray(quad.wide(sample) - self.true)
        np.abs(distance, out=distance)
        is_finite: Array | bool = True
        if not np.isfinite(distance.max(initial=0)):
            is_finite, self.defined = np.isfinite(distance), self.defined + np.isfinite(sample)
            distance[~is_finite] = 0
        self.count, self.finite = self.count + 1, self.finite + is_finite
        self.largest = np.maximum(self.largest, distance)
        self.squares += np.square(distance, out=distance)
        if not quad.is_real(sample):
            self.integers.append(sample)

    @property
    def rms(self) -> Array:
        """Over the finite samples. It is infinite if there are none."""
        rms = np.sqrt(self.squares / np.maximum(self.finite, 1.0))
        return rms if np.all(self.finite) else np.where(self.finite, rms, np.inf)

    @property
    def left_domain(self) -> Array:
        """Where a sample was not finite, as when noise makes the operand of a root negative."""
        return np.broadcast_to(self.finite < self.count, self.true.shape)
