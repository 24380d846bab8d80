"""What a device does with subnormals and with a * b + c, found by running it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from xla_ops import formats
from xla_ops.accuracy.subject import find_device, lack, x64_for
from xla_ops.formats import Array, FloatFormat
from xla_ops.records import Extent, FormatProbe, Probe, Subnormals

# Large enough to be shared out to a CPU's thread pool, whose threads have flags of their own.
LARGE = 1 << 20


def probe(device: Any = None) -> Probe:
    """Measures how a device, or the first one of a platform, treats each float format."""
    device = find_device(device)
    return Probe(
        jax=jax.__version__,
        platform=device.platform,
        device_kind=device.device_kind,
        formats={dtype.name: probe_format(fmt, device) for dtype, fmt in formats.FORMATS.items()},
    )


def probe_format(
    fmt: FloatFormat, device: Any, mul: Callable[..., jax.Array] = lax.mul
) -> FormatProbe:
    if reason := lack(device, fmt.dtype):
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
    rest = _run(
        lambda a, b, c: mul(a, b) + c, fmt, [16 * (1 + ulp), 1 - ulp, -16], LARGE, False, device
    )
    return FormatProbe(subnormals=subnormals, fused=_extent(rest != 0))


def _run(
    function: Callable[..., jax.Array],
    fmt: FloatFormat,
    values: Sequence[float],
    size: int,
    constant: bool,
    device: Any,
) -> Array:
    operands = [np.full(size if size > 1 else (), fmt.round(value)) for value in values]
    with x64_for(fmt.dtype), jax.default_device(device):
        result = (
            jax.jit(lambda: function(*operands))() if constant else jax.jit(function)(*operands)
        )
    return formats.widen(np.asarray(result))


def _extent(happened: Array) -> Extent:
    return "yes" if happened.all() else "partly" if happened.any() else "no"
