"""Finds a device, and what it can do with a dtype."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import jax
import numpy as np

from xla_ops import formats
from xla_ops.errors import UsageError, UsageTypeError
from xla_ops.formats import DType


def find_device(spec: Any) -> Any:
    """A device, the first of a platform, or JAX's default. An absent platform is an error."""
    if spec is None:
        spec = jax.config.values["jax_default_device"]
    if isinstance(spec, jax.Device):
        return spec
    if not isinstance(spec, str | None):
        raise UsageTypeError(f"device must be a JAX device or a platform name, got {spec!r}")
    try:
        return jax.local_devices(backend=spec and spec.strip().lower())[0]
    except (RuntimeError, AssertionError) as error:
        # JAX asserts when JAX_PLATFORMS names only platforms that it skips.
        platform = spec or jax.config.values["jax_platforms"]
        raise UsageError(f"platform {platform!r} is not available. {error}".strip()) from None


def x64_for(*dtypes: DType) -> AbstractContextManager[Any]:
    """A scope in which JAX keeps these dtypes as they are."""
    return jax.enable_x64(True) if any(map(formats.needs_x64, dtypes)) else nullcontext()


@cache
def lack(device: Any, dtype: DType) -> str | None:
    """Why a device cannot hold and move values of a dtype, if it cannot."""
    values = np.array([0, 1], dtype)
    try:
        with x64_for(dtype):
            np.asarray(_reverse(jax.device_put(values, device)))
    except RuntimeError as error:
        # Any other failure, such as a lost device, must show as an error of the case.
        if any(
            word in str(error).lower() for word in ("unimplemented", "unsupported", "not supported")
        ):
            return f"{device.device_kind} lacks {dtype}: {str(error).splitlines()[0]}"
    return None


@jax.jit
def _reverse(values: jax.Array) -> jax.Array:
    return values[::-1]


@cache
def flushes(device: Any, dtype: DType) -> bool:
    """Whether a multiplication on a device reads or writes a subnormal of `dtype` as zero."""
    fmt = formats.format_of(dtype)
    operands = [fmt.round(np.resize(pair, 64)) for pair in ([fmt.tiny / 2, fmt.tiny], [4, 0.25])]
    with x64_for(dtype):
        products = jax.jit(jax.lax.mul)(*jax.device_put(operands, device))
    return not formats.widen(np.asarray(products)).all()
