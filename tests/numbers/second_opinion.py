"""The ops in mpmath, which shares no code with Arb, NumPy or SciPy."""

import operator

import mpmath as mp

NAMED_ALIKE = """exp expm1 log log1p log10 sqrt hypot sin cos tan asin acos atan atan2 sinh cosh tanh asinh
acosh atanh erf digamma floor ceil sign"""


def zeta(s, q):
    """None where mpmath would need too long."""
    if s > 200 or not -100 < q < 1000:
        return None
    count = max(int(-q) + 1, 0)
    # mpmath's error is absolute, so a small value needs more bits.
    with mp.extraprec(int(s * mp.log(abs(q) + 2, 2))):
        return mp.fsum((q + k) ** -s for k in range(count)) + mp.zeta(s, q + count)


MPMATH = {name: getattr(mp, name) for name in NAMED_ALIKE.split()}
MPMATH |= {name: getattr(operator, name) for name in ("abs", "neg", "add", "sub", "mul", "pow")}
MPMATH |= {
    "div": operator.truediv,
    "real_div": operator.truediv,
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "logistic": lambda x: 1 / (1 + mp.exp(-x)),
    "erfc": lambda x: mp.erfc(max(x, -30)),
    "erf_inv": mp.erfinv,
    "lgamma": lambda x: mp.loggamma(x).real,
    "zeta": zeta,
    "round_nearest_even": mp.nint,
    "floor_mod": operator.mod,
    "remainder": lambda x, y: mp.sign(x) * (abs(x) % abs(y)),
    "maximum": max,
    "minimum": min,
    "round": lambda x: mp.sign(x) * mp.floor(abs(x) + 0.5),
}
