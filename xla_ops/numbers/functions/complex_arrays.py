"""Complex functions of *pairs*: real arrays with the two parts along their last axis.

Each is as accurate as the dtype of the pairs, and has the branch cuts and special values of C99. NumPy
computes it where that can be trusted, and the exact form in Arb does the rest.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from xla_ops.numbers import quad
from xla_ops.numbers.formats import Array
from xla_ops.numbers.fourier import conjugate, has_complex_dtype, joined, paired, product
from xla_ops.numbers.functions import complex_trigonometry, complexes
from xla_ops.numbers.reals import Real


def _parts(z: Array) -> tuple[Array, Array]:
    return z[..., 0], z[..., 1]


def _div(z: Array, w: Array) -> Array:
    size = np.hypot(w[..., :1], w[..., 1:])
    return product(z, conjugate(w) / size) / size


def _exp(z: Array) -> Array:
    return np.exp(z[..., :1]) * np.stack([np.cos(z[..., 1]), np.sin(z[..., 1])], -1)


def _expm1(z: Array) -> Array:
    x, y = _parts(z)
    return np.stack([np.expm1(x) * np.cos(y) - 2 * np.sin(y / 2) ** 2, np.exp(x) * np.sin(y)], -1)


def _log(z: Array) -> Array:
    x, y = _parts(z)
    return np.stack([np.log(np.hypot(x, y)), np.arctan2(y, x)], -1)


def _log1p(z: Array) -> Array:
    x, y = _parts(z)
    is_small = np.hypot(x, y) < 0.5
    a, b = np.where(is_small, x, 0), np.where(is_small, y, 0)
    size = np.where(is_small, np.log1p(a * (2 + a) + b * b) / 2, np.log(np.hypot(1 + x, y)))
    return np.stack([size, np.arctan2(y, 1 + x)], -1)


def _sqrt(z: Array) -> Array:
    x, y = _parts(z)
    large = np.sqrt((np.hypot(x, y) + abs(x)) / 2)
    small = abs(y) / np.where(large == 0, 1, 2 * large)
    real, imag = np.where(x < 0, small, large), np.where(x < 0, large, small)
    return np.stack([real, np.where(np.signbit(y), -imag, imag)], -1)


def _sin(z: Array) -> Array:
    x, y = _parts(z)
    return np.stack([np.sin(x) * np.cosh(y), np.cos(x) * np.sinh(y)], -1)


def _cos(z: Array) -> Array:
    x, y = _parts(z)
    return np.stack([np.cos(x) * np.cosh(y), -np.sin(x) * np.sinh(y)], -1)


_EXACT: dict[str, Callable[..., complexes.Complex]] = {
    **{name: getattr(complexes, name) for name in ("div", "exp", "expm1", "log", "log1p", "sqrt")},
    **{
        name: getattr(complex_trigonometry, name)
        for stem in ("sin", "cos", "tan")
        for name in (stem, f"{stem}h", f"a{stem}", f"a{stem}h")
    },
    "pow": complexes.power,
}
NAMES = tuple(_EXACT)
# NumPy's own `expm1` and `log1p` lose the digits of a small complex operand.
_NUMPY: dict[str, Callable[..., Array]] = {
    name: getattr(np, "divide" if name == "div" else name)
    for name in NAMES
    if name not in ("expm1", "log1p")
}
# These serve for finite operands in any dtype, and are far quicker than Arb.
_IN_REAL_ARITHMETIC: dict[str, Callable[..., Array]] = {
    "div": _div,
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "sqrt": _sqrt,
    "sin": _sin,
    "cos": _cos,
    "pow": lambda z, w: _exp(product(w, _log(z))),
}


def evaluate(name: str, *operands: Array) -> Array:
    """One of `NAMES`, for operands of one shape and dtype."""
    first = operands[0]
    if has_complex_dtype(first) and name in _NUMPY:
        result = paired(_NUMPY[name](*map(joined, operands)))
    elif name in _IN_REAL_ARITHMETIC:
        result = _IN_REAL_ARITHMETIC[name](*operands)
    else:
        result = np.full(first.shape, np.nan).astype(first.dtype)
    if all(np.isfinite(x).all() for x in (result, *operands)):
        return result
    is_special = ~np.isfinite(np.concatenate([result, *operands], -1)).all(-1)
    # Nothing is left to decide where an operand is NaN in both parts, which is how a NaN spreads.
    is_special &= ~np.any([np.isnan(x).all(-1) for x in operands], 0)
    if is_special.any():
        result[is_special] = _in_arb(_EXACT[name], [x[is_special] for x in operands])
    return result


@np.errstate(all="ignore")
def _in_arb(function: Callable[..., complexes.Complex], operands: list[Array]) -> Array:
    def part(index: int, *flat: Real) -> Real:
        return function(*zip(flat[::2], flat[1::2], strict=True))[index]

    columns = [column for z in operands for column in _parts(z)]
    parts = [quad.by_exact_form(partial(part, index), *columns) for index in (0, 1)]
    return quad.cast(np.stack(parts, -1), operands[0].dtype)
