"""The ops in mpmath, which shares no code with Arb, NumPy or SciPy."""

import operator

import mpmath as mp

MPMATH = {
    name: getattr(mp, name)
    for name in ["exp", "log", "sin", "cos", "tanh", "erf", "atan2", "floor", "ceil", "sign"]
}
MPMATH |= {name: getattr(operator, name) for name in ("abs", "neg", "add", "sub", "mul", "pow")}
MPMATH |= {
    "div": operator.truediv,
    "maximum": max,
    "minimum": min,
    "round": lambda x: mp.sign(x) * mp.floor(abs(x) + 0.5),
}
