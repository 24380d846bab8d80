"""The public function `probe`, which finds out how a device does its arithmetic.

It runs small programs whose results reveal one behaviour each: whether subnormals are flushed,
whether a * b + c is fused, how many operand bits a matrix product keeps, which matrix unit adds its
terms, and what `accuracy=` changes. It passes and fails nothing.
"""

from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jax import lax

from xla_ops import catalog, ops, precision
from xla_ops.engine.targets import accuracy
from xla_ops.engine.targets.devices import (
    find_device,
    jit_on,
    placed,
    refusal,
    why_unsupported,
    x64_for,
)
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, FloatFormat
from xla_ops.precision._request import Request
from xla_ops.precision._routes import route_of
from xla_ops.precision._setting import MODES
from xla_ops.precision._units import UNITS
from xla_ops.records.probes import (
    AccuracyProbe,
    Extent,
    FormatProbe,
    MatmulProbe,
    Probe,
    Subnormals,
    UnitProbe,
)

# Large enough to be shared out to a CPU's thread pool, whose threads have flags of their own.
LARGE = 1 << 20
# Backends pick their kernel by shape, and small ones may not use the matrix hardware.
_MATMUL_SIZES = (2, 8, 512)


def probe(device: jax.Device | str | None = None) -> Probe:
    """Measures how a device, or the first one of a platform, treats the common floats and each mode."""
    device = find_device(device)
    return Probe(
        jax=jax.__version__,
        platform=device.platform,
        device_kind=device.device_kind,
        formats={
            dtype.name: probe_format(fmt, device)
            for dtype, fmt in formats.FORMATS.items()
            if not fmt.rare
        },
        matmul=tuple(probe_matmul(mode, size, device) for mode in MODES for size in _MATMUL_SIZES),
        units=tuple(probe_units(device)),
        accuracy=tuple(
            probe_accuracy(op, mode, device) for op in accuracy.OPS for mode in accuracy.MODES
        ),
    )


def probe_format(
    fmt: FloatFormat, device: jax.Device, mul: Callable[..., jax.Array] = lax.mul
) -> FormatProbe:
    if reason := why_unsupported(device, fmt.dtype):
        return FormatProbe(skipped=reason)

    def flushes(operands: list[float], size: int, constant: bool) -> Extent:
        return _extent(_run(mul, fmt, operands, size, constant, device) == 0)

    subnormals = tuple(
        Subnormals(
            when="constant" if constant else "run_time",
            size=size,
            inputs_flushed=flushes([fmt.tiny / 2, 4], size, constant),
            outputs_flushed=flushes([fmt.tiny, 0.25], size, constant),
        )
        for constant in (False, True)
        for size in (1, LARGE)
    )
    # The product is just below 16, and 16 once rounded.
    ulp = 2.0 ** (1 - fmt.precision)
    residual = _run(
        lambda a, b, c: mul(a, b) + c, fmt, [16 * (1 + ulp), 1 - ulp, -16], LARGE, False, device
    )
    return FormatProbe(subnormals=subnormals, fused=_extent(residual != 0))


def probe_matmul(
    mode: str, size: int, device: jax.Device, matmul: Callable[..., jax.Array] = ops.matmul
) -> MatmulProbe:
    """Multiplies by the identity from either side, which shows what is done to an operand."""
    rng = np.random.default_rng(0)
    # Row i holds numbers of i + 1 significand bits. One bit too many makes a tie.
    steps = 2.0 ** -np.arange(24)[:, np.newaxis]
    values = (
        (np.floor(rng.uniform(1, 2, (24, 16)) / steps).astype(int) | 1)
        * steps
        * np.resize([1, -1], 16)
    ).astype(np.float32)
    matrices = np.resize(values, (-(-values.size // size**2), size, size))
    identity, run = jax.device_put(np.eye(size, dtype=np.float32), device), jax.jit(matmul)
    with precision.scope(mode):
        sides = [[run(m, identity) for m in matrices], [run(identity, m) for m in matrices]]
    # The values repeat to fill the matrices, and every copy counts: tiles may be treated apart.
    rows = np.resize(np.arange(24).repeat(values.shape[1]), matrices.shape)
    kept = [int(rows[np.asarray(side) != matrices].min(initial=24)) for side in sides]
    bits = min(kept)
    if bits == 24:
        return MatmulProbe(mode=mode, size=size, bits=bits, rounding=None)
    scaled, unit = matrices.astype(np.float64) * 2.0 ** (bits - 1), 2.0 ** (1 - bits)
    roundings = {
        "nearest_even": np.rint(scaled),
        "nearest_away": np.trunc(scaled + np.copysign(0.5, scaled)),
        "toward_zero": np.trunc(scaled),
    }
    worst = np.array([side for side, count in zip(sides, kept, strict=True) if count == bits])
    matching = (name for name, integers in roundings.items() if (integers * unit == worst).all())
    return MatmulProbe(mode=mode, size=size, bits=bits, rounding=next(matching, "other"))


def _in_float32(a: jax.Array, b: jax.Array) -> jax.Array:
    return lax.dot(a, b, precision="default", preferred_element_type=np.float32)


def probe_units(
    device: jax.Device, matmul: Callable[..., jax.Array] = _in_float32
) -> Iterator[UnitProbe]:
    """Holds a few products against each unit's model, until none is left.

    The terms' exponents vary, so the size of a block and the bits that it keeps both show. k is too
    short for a library to split it. Float32 operands fit TF32, so that their rounding plays no part.
    """
    rng, units = np.random.default_rng(0), [*UNITS]
    for name in ("float16", "bfloat16", "float32", "float8_e4m3fn"):
        dtype = formats.dtype_named(name)
        if not units or why_unsupported(device, dtype):
            return
        values = np.ldexp(rng.normal(size=(2, 128, 128)), rng.integers(-4, 5, (2, 128, 128)))
        values = values.astype(np.float16).astype(dtype)
        a, b = jax.device_put([values[0, :, :64], values[1, :64]], device)
        got = np.asarray(jit_on(device, matmul)(a, b))
        request = Request(
            kind="dot",
            dtypes=(name, name),
            shapes=(),
            precisions=("default",) * 2,
            result="float32",
        )
        routes = {unit: route_of(unit, request) for unit in units}
        units = [
            unit
            for unit, route in routes.items()
            if not route or formats.identical(np.asarray(route.matmul(a, b)), got).all()
        ]
        yield UnitProbe(dtype=name, matching=tuple(name for unit in units for name in unit.names))


@np.errstate(all="ignore")
def probe_accuracy(
    op: str,
    mode: str,
    device: jax.Device,
    in_mode: Callable[[str, str], Callable[..., jax.Array]] = accuracy.in_mode,
) -> AccuracyProbe:
    if reason := accuracy.absence(op) or refusal(device, in_mode(op, mode), [formats.FLOAT32]):
        return AccuracyProbe(op=op, mode=mode, skipped=reason)
    sizes = np.geomspace(2.0**-10, 80, 1 << 13).astype(np.float32)
    x, fmt = np.concatenate([sizes, -sizes]), formats.FORMATS[formats.FLOAT32]
    exact = catalog.ALL[op].reference([fmt.dtype]).fast(x.astype(np.float64))
    ordinary = np.isfinite(exact) & (abs(exact) >= fmt.tiny)
    got, plain = (
        np.asarray(jit_on(device, function)(*placed([x], device)))[ordinary]
        for function in (in_mode(op, mode), getattr(lax, op))
    )
    ulps = np.ldexp(abs(got - exact[ordinary]), fmt.precision - np.frexp(exact[ordinary])[1])
    worst = float(ulps.max()) if np.isfinite(ulps).all() else None
    return AccuracyProbe(op=op, mode=mode, max_ulp=worst, changed=not np.array_equal(got, plain))


def _run(
    function: Callable[..., jax.Array],
    fmt: FloatFormat,
    values: Sequence[float],
    size: int,
    constant: bool,
    device: jax.Device,
) -> Array:
    def operands() -> list[jax.Array]:
        return [lax.full((size,) if size > 1 else (), fmt.round(value)) for value in values]

    with x64_for(fmt.dtype), jax.default_device(device):
        result = (
            jax.jit(lambda: function(*operands()))() if constant else jax.jit(function)(*operands())
        )
    return formats.widen(np.asarray(result))


def _extent(happened: Array) -> Extent:
    if happened.all():
        return "yes"
    return "partly" if happened.any() else "no"
