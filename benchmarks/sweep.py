"""Times the sweep of every float32 input beside a plain loop that judges on the host."""

import resource
import sys
import time

import jax
import numpy as np
from scipy import special

import xla_ops

REFERENCES = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "erf": special.erf}
CHUNK = 1 << 16


@np.errstate(all="ignore")
def plain_loop(name: str, stride: int) -> float:
    """The largest error over every `stride`-th chunk, flushed and non-finite results aside."""
    op, offsets, worst = getattr(xla_ops.ops, name), np.arange(CHUNK, dtype=np.uint32), 0.0
    op = jax.jit(op)
    for start in range(0, 1 << 32, CHUNK * stride):
        x = (offsets + np.uint32(start)).view(np.float32)
        got, exact = np.asarray(op(x)), REFERENCES[name](x.astype(np.float64))
        ulp = np.ldexp(1.0, np.clip(np.frexp(exact)[1] - 1, -126, 127) - 23)
        error = np.abs(got - exact) / ulp
        worst = max(worst, np.max(error, where=np.isfinite(error) & (got != 0), initial=0))
    return worst


def main() -> None:
    stride = int(sys.argv[1]) if len(sys.argv) > 1 else 1
    print(f"jax {jax.__version__}; the plain loop is timed on 1 chunk in {stride} and scaled")
    print("op     sweep s  plain s  ratio  max ULP (sweep, plain)")
    for name in REFERENCES:
        start = time.perf_counter()
        measurement = xla_ops.measure(name, inputs="all")
        middle = time.perf_counter()
        worst = plain_loop(name, stride)
        sweep, plain = middle - start, (time.perf_counter() - middle) * stride
        print(
            f"{name:<6} {sweep:7.1f} {plain:8.1f} {plain / sweep:6.1f}  {measurement.max_ulp:.3f}, {worst:.3f}"
        )
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main()
