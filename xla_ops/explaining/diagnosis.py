"""Puts a blamed equation into words: the kind of loss, and its place in the source."""

import itertools
import linecache
from dataclasses import replace
from typing import Any

import numpy as np

from xla_ops.domains.reals import record_of, rounding_of
from xla_ops.explaining.blame import Blame
from xla_ops.explaining.replay import Event, Replay
from xla_ops.numbers import formats, notation, quad
from xla_ops.precision._rounding import round_p
from xla_ops.program import origins
from xla_ops.program.primitives import Rounding
from xla_ops.program.program import Equation
from xla_ops.records.explanations import Cause, Kind, Place

# A primitive is inaccurate from this many half ULPs on.
_INACCURATE = 5


def place(
    equation: Equation,
    text: str,
    iteration: tuple[int, ...] = (),
    repeats: tuple[int, int] = (1, 1),
) -> dict[str, Any]:
    """The fields of a `Place`."""
    user, library = equation.origin.user, equation.origin.library or equation.line_in_jax
    file, line = user or library or ("a function of JAX's own", 0)
    through = []
    if user and library:
        through.append(
            f"through {str(library).rpartition('-packages/')[2]}: {linecache.getline(*library).strip()}"
        )
    if equation.source:
        through += [f"called from {line}" for line in origins.callers(equation.source)[1:2]]
    # Each emulated product rounds two operands.
    number, count = ((n + 1) // 2 for n in repeats) if equation.name == round_p.name else repeats
    if count > 2:
        through.append(f"number {number} of {count} such steps at this line")
    return {
        "file": file,
        "line": line,
        "step": text,
        "through": tuple(through),
        "scope": equation.origin.scope,
        "iteration": iteration,
    }


def _value(value: Any, dtype: Any) -> str:
    if dtype not in formats.FORMATS:
        return str(value)
    return notation.decimal(formats.rounded(np.asarray(value, float), dtype)[()])


@np.errstate(all="ignore")
def _text(event: Event, *, inherited: bool = False) -> str:
    """`inherited` is for an equation whose error comes in with its operands."""
    equation, dtype = event.equation, event.equation.result.dtype
    pairs = zip(event.operands, equation.operands, strict=False)
    operands = ", ".join(_value(x, variable.dtype) for x, variable in pairs)
    name = {round_p.name: "round_operand", "convert_element_type": "cast"}.get(
        equation.name, equation.name
    )
    call = (
        f"{name}({operands})"
        if operands
        else f"{name} of {record_of(equation).terms(equation):,} terms"
    )
    text, digits = f"{call} in {dtype}", 17 if dtype == formats.FLOAT64 else 8
    if inherited and event.size:
        exact, got = (f"{float(x):.{digits}g}" for x in (event.exact, event.got))
        return f"{text}: that error turns {exact} into {got}"
    text += f" gives {_value(event.got, dtype)}"
    if 0 < event.size < 0.5:
        return f"{text}, off by {float(abs(quad.wide(np.asarray(event.got)) - event.exact)):.2g}"
    if event.size and np.isfinite(float(event.exact)) and float(event.exact) != float(event.got):
        return f"{text}, not {float(event.exact):.{digits}g}"
    return text


def of_rounding(blame: Blame, replay: Replay, is_device_fault: bool) -> Cause:
    """`is_device_fault` says that no rounding of the function's equations is as large as the error."""
    if blame.source.equation.name == "expm":
        return _cause(blame, "NaN" if np.isnan(blame.source.got) else "inaccurate primitive")
    kind = _kind(blame, replay)
    if is_device_fault and kind not in ("overflow", "underflow", "reduced-precision product"):
        kind = "inaccurate primitive"
    return _cause(blame, kind)


def of_birth(blame: Blame) -> Cause:
    event = blame.source
    if np.isinf(event.got) and event.equation.name in ("exp", "exp2", "cosh", "sinh", "expm1"):
        return _cause(blame, "overflow")
    return _cause(blame, "NaN" if np.isnan(event.got) else "infinity")


def _cause(blame: Blame, kind: Kind) -> Cause:
    later = blame.amplifier
    cause = Cause(
        **place(blame.source.equation, _text(blame.source), blame.source.iteration, blame.repeats),
        kind=kind,
        share=blame.share,
        gain=blame.gain,
    )
    return replace(
        cause,
        amplifier=Place(**place(later.equation, _text(later, inherited=True), later.iteration))
        if later
        else None,
    )


def _kind(blame: Blame, replay: Replay) -> Kind:
    event, equation = blame.source, blame.source.equation
    rounding, fmt = rounding_of(equation), formats.FORMATS.get(equation.result.dtype)
    if fmt is None or rounding.is_exact:
        return "underflow" if _has_subnormal(event) else "inaccurate primitive"
    full = formats.FORMATS[formats.FLOAT64 if replay.is_wide else formats.FLOAT32]
    narrow = fmt.precision < full.precision
    if not np.isfinite(event.got) and abs(event.exact) > fmt.max:
        return "overflow"
    lost = event.size > _INACCURATE * 2.0**-fmt.precision
    if lost and (0 < abs(event.exact) < fmt.tiny or _has_subnormal(event)):
        return "underflow"
    operands = [operand.dtype for operand in equation.operands if operand.is_float]
    is_product = record_of(equation).matrix_product is not None
    cut = is_product and not narrow and not blame.amplifier and event.size > 2.0**-15
    if equation.name == round_p.name or (cut and operands == [formats.FLOAT32] * 2):
        return "reduced-precision product"
    earlier = [rounding_of(other) for other in _before(equation, replay)[-1:]]
    carried = earlier if rounding is Rounding.CAST else [rounding]
    accumulates = rounding is Rounding.SUM or (
        replay.runs[equation] > 1 and Rounding.ADDITION in carried
    )
    if narrow and accumulates and not is_product:
        return "narrow accumulator"
    if rounding is Rounding.CAST:
        return "narrow cast"
    if rounding is Rounding.FUNCTION and lost:
        return "inaccurate primitive"
    if (later := blame.amplifier) and (
        rounding_of(later.equation) in (Rounding.ADDITION, Rounding.SUM) or _is_log_of_one(later)
    ):
        return "cancellation"
    if later and later.size == 2:
        return "NaN" if np.isnan([later.got, later.exact]).any() else "infinity"
    if accumulates and not later:
        return "narrow accumulator"
    # Near the top of a binade, that many half ULPs are too small a share of the value for `lost`.
    if rounding is Rounding.FUNCTION and abs(event.got - event.exact) > _INACCURATE / 2 * fmt.ulp(
        np.asarray(event.exact, float)
    ):
        return "inaccurate primitive"
    return "narrow cast" if narrow else "rounding"


def _before(equation: Equation, replay: Replay) -> list[Equation]:
    """The arithmetic that runs before it."""
    earlier = itertools.takewhile(lambda other: other is not equation, replay.runs)
    return [other for other in earlier if rounding_of(other).is_arithmetic]


def _has_subnormal(event: Event) -> bool:
    is_float64 = any(x.dtype == formats.FLOAT64 for x in event.equation.operands)
    tiny = formats.FORMATS[formats.FLOAT64 if is_float64 else formats.FLOAT32].tiny
    return any(0 < abs(float(value)) < tiny for value in event.operands)


def _is_log_of_one(event: Event) -> bool:
    return event.equation.name in ("log", "log2", "log10") and abs(event.operands[0] - 1) < 0.25
