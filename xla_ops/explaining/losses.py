"""Which elements of a function's results there is something to explain about.

Those are the ones that `compare` fails, and each NaN or infinity. A function with no sum is also
judged as `measure` would judge it: its inputs count as exact, so ill-conditioning is no excuse.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from xla_ops.engine.measure import reference
from xla_ops.engine.metrics.array_scores import LIMIT, ScoredOutput
from xla_ops.engine.metrics.magnitudes import usual_size
from xla_ops.engine.references.derivative import derivative
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array

# With exact inputs, an error of this many roundings is a loss: from float32 up, and in a narrower format.
_ROUNDINGS, _NARROW_ROUNDINGS = 256, 16
# A few small results may have cancelled by chance, but not this share, nor by this further factor.
_BY_CHANCE, _BEYOND_CHANCE = 1 / 8, 1024
# The exact reference takes about a millisecond for each element.
_MOST_EXACT = 256


@np.errstate(all="ignore")
def weights_of_losses(output: ScoredOutput, want: Array, inputs_are_exact: bool) -> Array:
    """For each element a score over `LIMIT` if it is to be explained, and otherwise 0."""
    got, scores = output.outcome.got.reshape(output.outcome.shape), output.scores
    score = np.where(scores.score > LIMIT, np.minimum(scores.score, 1e300), 0)
    if got.dtype not in formats.FORMATS:
        return np.minimum(score, 2 * LIMIT)
    wide = formats.widen(got)
    # An output that is zero throughout, such as the gradient of a key's bias, is all rounding.
    is_zero = want is scores.want and scores.evidence is not None and not scores.evidence.nonzero
    if inputs_are_exact and not is_zero:
        excess = _excess(got.ravel(), want.ravel(), output.outcome.operands)
        excess = excess.astype(float).reshape(got.shape)
        score = np.maximum(score, np.where(excess > 1, np.minimum(LIMIT * excess, 1e300), 0))
    is_mask = np.equal(wide, want) & (wide < 0) & np.isfinite(wide).any()
    return np.where(np.isfinite(wide) | is_mask, score, np.inf)


def _excess(got: Array, want: Array, operands: Sequence[Array]) -> Array:
    """Each error as a multiple of what is allowed on exact inputs."""
    floats = (formats.FORMATS[x.dtype] for x in (*operands, got) if x.dtype in formats.FORMATS)
    roundoff = max(2.0**-fmt.precision for fmt in floats)
    allowed = max(_ROUNDINGS * min(roundoff, 2.0**-24), _NARROW_ROUNDINGS * roundoff)
    error, tiny = abs(formats.widen(got) - want), formats.FORMATS[got.dtype].tiny
    of_own_size = error / (allowed * abs(want) + tiny)
    if np.mean(of_own_size > 1) > _BY_CHANCE:
        return of_own_size
    of_usual_size = error / (allowed * np.maximum(abs(want), usual_size(want)) + tiny)
    return np.where(of_own_size > _BEYOND_CHANCE, of_own_size, of_usual_size)


def exact_values(
    formula: Callable[..., object], outputs: Sequence[ScoredOutput], arity: int
) -> list[Array]:
    """The true value of each output, from `measure`'s exact reference if it takes the formula.

    Float64 can cancel to nothing where that does not, as in the derivative of `i0` near zero.
    """
    wants, operands = [each.scores.want for each in outputs], outputs[0].outcome.operands
    args, cotangents = operands[:arity], operands[arity:]
    can_be_exact = all(x.shape == wants[0].shape and x.dtype in formats.FLOATS for x in args)
    # A gap is no cancellation. It may lie at a literal, which the exact reference takes unrounded.
    can_be_exact &= not any(each.scores.has_gap for each in outputs)
    if can_be_exact and wants[0].size <= _MOST_EXACT and len(wants) == 1 + arity * len(cotangents):
        # It refuses a formula that is not elementwise, and an input at which it cannot decide.
        with suppress(ValueError, TypeError):
            exact = [formats.widen(reference(formula, *args))]
            for index in range(len(wants) - 1):
                slope = reference(derivative(formula, index), *args)
                exact.append(formats.widen(slope) * formats.widen(cotangents[0]))
            pairs = zip(exact, wants, strict=True)
            return [
                want
                if np.allclose(x, want.astype(float), 2.0**-7, 0)
                else np.where(np.isfinite(x), x, want)
                for x, want in pairs
            ]
    return wants
