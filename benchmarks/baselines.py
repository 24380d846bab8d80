"""What a sweep is timed against. Each runs on evenly spread chunks, and is scaled to all 2^32."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import ml_dtypes
import numpy as np
from scipy import special

from xla_ops.engine.measure import prepare
from xla_ops.engine.sweep import chunks, device
from xla_ops.engine.targets.devices import x64_for

CHUNK = 1 << 16
# Odd strides, so that the chunks fall at all places within a binade.
HOST_STRIDE, FLOOR_STRIDE = 131, 17
CORES = os.cpu_count() or 1

_OFFSETS = np.arange(CHUNK, dtype=np.uint32)
_REFERENCES = {
    "neg": np.negative,
    "mul": np.multiply,
    "div": np.divide,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "round_nearest_even": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": special.expit,
    # SciPy takes microseconds over each input outside the domain.
    "erf_inv": lambda x: special.erfinv(np.where(np.abs(x) <= 1, x, np.nan)),
    "lgamma": special.gammaln,
    "convert": lambda x: x,
}


def reference_for(family: str) -> Callable[..., np.ndarray]:
    library = np if hasattr(np, family.replace("_", "")) else special
    return _REFERENCES.get(family) or getattr(library, family.replace("_", ""))


@dataclass(frozen=True)
class Work:
    function: Callable[..., jax.Array]
    like: Any
    reference: Callable[..., np.ndarray] | None
    dtypes: Sequence[Any]
    result_dtype: Any

    def operands(self, start: int) -> list[np.ndarray]:
        return chunks.operands_at(_OFFSETS + np.uint32(start), self.dtypes)


def plain(work: Work) -> float:
    """(a): the jitted op, a float64 reference and the ULP in NumPy, on one thread."""

    @np.errstate(all="ignore")
    def loop(op: Callable[..., Any], starts: range) -> None:
        worst = 0.0
        for start in starts:
            operands = work.operands(start)
            got = np.asarray(op(*operands))
            exact = work.reference(*(operand.astype(np.float64) for operand in operands))
            if got.dtype == bool:
                worst += np.count_nonzero(got != exact)
                continue
            info = ml_dtypes.finfo(got.dtype)
            exponent = np.clip(np.frexp(exact)[1] - 1, info.minexp, info.maxexp - 1)
            error = np.abs(got.astype(np.float64) - exact) / np.ldexp(1.0, exponent - info.nmant)
            worst = max(worst, np.max(error, where=np.isfinite(error), initial=0))

    return _scaled(work, loop, threads=1)


def tuned(work: Work) -> float:
    """(b): the same on all cores, in place, with the ULP from the exponent's bits."""

    @np.errstate(all="ignore")
    def loop(op: Callable[..., Any], starts: range) -> None:
        worst, error, binade = 0.0, np.empty(CHUNK), np.empty(CHUNK)
        wide = np.empty((len(work.dtypes), CHUNK))
        for start in starts:
            operands = work.operands(start)
            pending = op(*operands)
            for row, operand in zip(wide, operands, strict=True):
                row[:] = operand
            exact, got = work.reference(*wide), np.asarray(pending)
            if got.dtype == bool:
                worst += np.count_nonzero(got != exact)
                continue
            info = ml_dtypes.finfo(got.dtype)
            np.bitwise_and(exact.view(np.int64), 0x7FF << 52, out=binade.view(np.int64))
            np.clip(binade, float(info.tiny), 2.0 ** (info.maxexp - 1), out=binade)
            error[:] = got
            error -= exact
            error /= binade
            worst = max(worst, np.fmax.reduce(np.abs(error, out=error)) * 2.0**info.nmant)

    return _scaled(work, loop, threads=CORES)


def _scaled(work: Work, loop: Callable[[Any, range], None], threads: int) -> float:
    op, starts = jax.jit(work.function), range(0, 1 << 32, CHUNK * HOST_STRIDE)

    def run(share: range) -> None:
        with x64_for(work.result_dtype):
            loop(op, share)

    with x64_for(work.result_dtype):
        compiling = timed(lambda: op(*work.operands(0)))
    running = _on_threads(run, starts, threads)
    return compiling + running * (1 << 32) / (CHUNK * len(starts))


def floor(work: Work) -> float:
    """(c): only making the inputs and running the op, just as the sweep does."""
    experiment = prepare(work.function, like=work.like, dtype=work.dtypes, inputs="all")
    target, length = experiment.target, chunks.length_on(experiment.target.device.platform)
    everything = chunks.chunks_of(experiment.inputs.spaces, length)
    some, lanes = everything[::FLOOR_STRIDE], []

    def compile_all() -> None:
        with target.scope():
            compiled = device.compile_alone(target, length)
            lanes.extend(device.Lane(target, compiled, length, summed=False) for _ in range(CORES))
            lanes[0].run(some[0]).block_until_ready()

    def loop(share: Sequence[chunks.Chunk]) -> None:
        lane = lanes.pop()
        with target.scope():
            for chunk in share:
                lane.run(chunk).block_until_ready()

    return timed(compile_all) + _on_threads(loop, some, CORES) * len(everything) / len(some)


def _on_threads(loop: Callable[[Any], None], items: Sequence[Any], threads: int) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(loop, [items[index::threads] for index in range(threads)]))
    return time.perf_counter() - start


def timed(action: Callable[[], object]) -> float:
    """In seconds, from cold caches, so that compile time counts."""
    jax.clear_caches()
    start = time.perf_counter()
    action()
    return time.perf_counter() - start
