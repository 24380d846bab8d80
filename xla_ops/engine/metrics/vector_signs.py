"""Tells whether a result is right for other signs of its eigenvectors or singular vectors.

The reference takes its signs from the device, but for the true matrix. The device factorises one that it
has rounded, and those last bits can flip the sign of any vector.
"""

import math
from itertools import islice

import numpy as np

from xla_ops.catalog.primitives.complexes import WHOLE, name_of_primitive
from xla_ops.catalog.primitives.linalg import POSITION_OF_VALUES
from xla_ops.engine.metrics.magnitudes import distance
from xla_ops.engine.metrics.output import Output
from xla_ops.numbers.formats import Array
from xla_ops.program.program import Equation

# Each sign that is tried costs one evaluation of the formula.
_MOST_TRIES = 256
_Signs = dict[Equation, Array]


def is_right_with_other_signs(output: Output) -> bool:
    """Flips one vector at a time, and keeps each flip that brings the formula nearer to the result."""
    signs = {
        equation: np.ones(equation.results[POSITION_OF_VALUES[name]].shape)
        for equation in output.formula.formula.program.all_equations()
        if (name := name_of_primitive(equation)) in POSITION_OF_VALUES and len(equation.results) > 1
    }
    if not (signs and _depends_on(signs, output)):
        return False

    def errors() -> Array:
        return distance(output.got, _with_signs(signs, output))[output.judged].astype(float)

    least = math.hypot(*errors())
    places = ((each, index) for each in signs.values() for index in np.ndindex(each.shape))
    for each, index in islice(places, _MOST_TRIES):
        each[index] = -1
        if (error := math.hypot(*errors())) < least:
            least = error
        else:
            each[index] = 1
    return bool((errors() <= output.against_formula().tolerance[output.judged]).all())


def _depends_on(signs: _Signs, output: Output) -> bool:
    """Flipping all vectors would not change a product of two, so every other one is flipped too."""
    for pattern in ([-1], [1, -1]):
        flipped = {equation: np.resize(pattern, x.shape) for equation, x in signs.items()}
        change = abs(_with_signs(flipped, output) - output.true)
        if (change > distance(output.got, output.true) / 4)[output.judged].any():
            return True
    return False


def _with_signs(signs: _Signs, output: Output) -> Array:
    def observer(equation: Equation, _: list[Array], results: list[Array]) -> list[Array]:
        if equation not in signs:
            return results
        factors, count = [x.copy() for x in results], signs[equation].shape[-1]
        # The parts of a complex factor lie along its last axis, and this puts them first.
        views = [np.moveaxis(x, -1, 0) if WHOLE in equation.params else x for x in factors]
        columns = [views[0]] if len(views) == 2 else [views[1], views[2].mT]
        for x in columns:
            x[..., :count] *= signs[equation][..., None, :]
        return factors

    return output.formula.observed("other signs", observer)[output.index]
