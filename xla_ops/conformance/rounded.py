"""The functions, inputs and references of `check --rounded`, which tests `xla_ops.rounded`.

`cases` calls this module. Elementwise ops get the usual experiment, with extra inputs whose exact
results lie near a rounding tie. Ops on arrays must match their definitions bit for bit. A *form* is
one of an op's two implementations: the one that users call, and the one in integer arithmetic
alone.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jax.typing import DTypeLike

from xla_ops import rounded
from xla_ops.catalog.record import Op
from xla_ops.conformance import reductions
from xla_ops.conformance.config import ROUNDED
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.inputs.choices import Sample
from xla_ops.engine.inputs.terms import Terms
from xla_ops.engine.measure import reference
from xla_ops.engine.metrics.definition import Definition
from xla_ops.engine.targets.devices import Device, max_inputs
from xla_ops.engine.targets.target import ArrayFunction
from xla_ops.errors import UsageError
from xla_ops.numbers import formats, reproducible
from xla_ops.numbers.formats import FLOAT32, Array, DType, FloatFormat
from xla_ops.rounded import _elementwise, _products, _tables
from xla_ops.rounded._floats import DTYPES

OPS = (
    *(name for name in rounded.__all__ if name != "convert"),
    *(f"convert_to_{d}" for d in DTYPES),
)
# The second form is checked only for ops that have a separate fast path on the CPU.
FORMS = (ROUNDED, f"{ROUNDED}_integers")


def require(ops: Iterable[Op], dtypes: Iterable[DTypeLike]) -> None:
    if lacking := [op.name for op in ops if op.family.rpartition(".")[2] not in rounded.__all__]:
        raise UsageError(f"xla_ops.rounded has no {lacking[0]}, only {', '.join(rounded.__all__)}")
    if others := [d for d in map(formats.dtype_named, dtypes) if d not in DTYPES]:
        raise UsageError(f"xla_ops.rounded takes {', '.join(map(str, DTYPES))}; not {others[0]}")


def forms(op: Op, dtype: DType) -> tuple[str, ...]:
    return FORMS if op.name == "matmul" or _elementwise.has_fast_path(op.name, dtype) else FORMS[:1]


def function(op: Op, form: str) -> Callable[..., jax.Array]:
    if op.target is not None:
        return partial(rounded.convert, dtype=op.target)
    if form == ROUNDED:
        public = getattr(rounded, op.name)
        return partial(public, axis=-1) if op.formula else public
    if op.name == "matmul":
        return partial(_products.contracted, numbers=(((1,), (0,)), ((), ())), fast=False)

    def in_integers(*operands: jax.Array) -> jax.Array:
        return _elementwise.computed(op.name, operands, operands[0].dtype, fast=False)

    in_integers.__name__ = op.name
    return in_integers


@np.errstate(all="ignore")
def _powers_at_ties(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    """Hard bases and exponents for `pow`.

    If w is odd and w^n has about `precision + 1` bits, then w^n is exact or a tie. It is asked for
    as (w^root)^(n / root), where root is a power of two, and is scaled to any binade or, half of
    the time, to the edge of underflow. The other inputs have bases just beside 1.
    """
    n, root = rng.integers(1, 16, 8192), 2.0 ** rng.integers(4, size=8192)
    bits = rng.uniform(fmt.precision - 1, fmt.precision + 1, n.size) / np.maximum(n, root)
    w = 2 * np.floor(2**bits / 2) + 1
    scale = np.where(
        rng.random(n.size) < 0.5,
        fmt.emin - fmt.precision,
        rng.integers(fmt.emin, fmt.emax, n.size) - fmt.precision,
    )
    bases = (w * 2.0 ** ((scale + rng.integers(-3, 2, n.size)) // n)) ** root
    offsets = rng.integers(-64, 64, 4096) * 2.0**-fmt.precision
    exponents = rng.integers(-64, 64, offsets.size) / 2.0 ** rng.integers(5, size=offsets.size)
    return [
        fmt.round(np.concatenate([bases, 1 + offsets])),
        fmt.round(np.concatenate([n / root, exponents])),
    ]


def with_hard_cases(experiment: Experiment, op: str, seed: int) -> Experiment:
    """Adds the inputs whose results lie nearest to a tie, if the experiment runs on a sample."""
    inputs, fmt = experiment.inputs, formats.format_of(experiment.target.dtypes[0])
    if not isinstance(inputs, Sample):
        return experiment
    if op == "pow":
        hard = _powers_at_ties(fmt, np.random.default_rng(seed))
    elif op in _elementwise.UNARY and fmt.dtype == FLOAT32:
        listed = _tables.stored(_tables.HARD_INPUTS)[op]["inputs"]
        hard = [np.array([int(bits, 16) for bits in listed], np.uint32).view(FLOAT32)]
    else:
        return experiment
    return replace(experiment, inputs=replace(inputs, landmarks=hard))


def _exponentials_and_sum(x: Array, largest: Array) -> tuple[Array, Array]:
    exponentials = reference("exp", reference("sub", x, largest))
    return exponentials, reproducible.total(exponentials).astype(FLOAT32)[:, np.newaxis]


def _softmax(rows: Array) -> Array:
    x = rows.astype(FLOAT32)
    return formats.widen(reference("div", *_exponentials_and_sum(x, x.max(1, keepdims=True))))


def _logsumexp(rows: Array) -> Array:
    x = rows.astype(FLOAT32)
    largest = np.nan_to_num(x.max(1, keepdims=True), posinf=0, neginf=0)
    _, total = _exponentials_and_sum(x, largest)
    return formats.widen(reference("add", reference("log", total), largest))[:, 0]


_DEFINITIONS: dict[str, Callable[..., Array]] = {
    "sum": reproducible.total,
    "mean": partial(reproducible.total, mean=True),
    "softmax": _softmax,
    "logsumexp": _logsumexp,
    "matmul": reproducible.product,
}


def on_arrays(
    op: str, fn: Callable[..., jax.Array], dtype: DType, device: Device, seed: int
) -> Experiment:
    stepwise = op in ("softmax", "logsumexp")
    caveat = "held to its definition, which is not correctly rounded" if stepwise else ""
    return Experiment(
        target=ArrayFunction(
            function=fn, name=op, dtypes=[dtype], result_dtype=dtype, device=device
        ),
        inputs=Terms(dtype, seed, 2 if op == "matmul" else 1, max_inputs(device)),
        metric=Definition(_DEFINITIONS[op]),
        note="; ".join(filter(None, [caveat, reductions.fewer(device)])),
    )
