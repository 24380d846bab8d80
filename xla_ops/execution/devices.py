"""Finds a device, and what it can do with a dtype."""

import re
import textwrap
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import jax
import numpy as np

from xla_ops import formats
from xla_ops.errors import UsageError, UsageTypeError
from xla_ops.formats import DType

# XLA's words for a dtype that a backend lacks. The last two are those of one that is only half there.
_REFUSALS = (
    *("unimplemented", "unsupported", "not supported"),
    *("unknown numpy dtype", "invalid xla primitivetype"),
)
# The places in its own sources and in a program that XLA's messages name.
_PLACES = re.compile(r"\(\S+\.cc:\d+\) |<unknown>:0: error: loc\(.*?\): ")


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
    if dtype in formats.RARE and not hasattr(jax.numpy, dtype.name):
        return f"the installed jax has no {dtype}"
    values = np.array([0, 1], dtype)
    try:
        with x64_for(dtype):
            np.asarray(_reverse(jax.device_put(values, device)))
    except RuntimeError as error:
        # Any other failure, such as a lost device, must show as an error of the case.
        if any(words in str(error).lower() for words in _REFUSALS):
            return _reason(f"{device.device_kind} lacks {dtype}", error)
    return None


def refusal(device: Any, function: Callable[..., Any], dtypes: Sequence[DType]) -> str | None:
    """Why a device's compiler refuses an elementwise function, if it does. Nothing is run."""
    sharding = jax.sharding.SingleDeviceSharding(device)
    operands = [jax.ShapeDtypeStruct((64,), dtype, sharding=sharding) for dtype in dtypes]
    try:
        with jax.enable_x64(True):
            jax.jit(function).lower(*operands).compile()
    except jax.errors.JaxRuntimeError as error:
        return _reason(f"{device.device_kind} cannot compile it", error)
    except Exception:
        # It never reached the compiler, so the fault is the function's.
        return None
    return None


def _reason(what: str, error: Exception) -> str:
    said = _PLACES.sub("", str(error).splitlines()[0])
    return textwrap.fill(f"{what}: {said}", 96)


@jax.jit
def _reverse(values: jax.Array) -> jax.Array:
    return values[::-1]


@cache
def flushes(device: Any, dtype: DType) -> bool:
    """Whether a multiplication on a device reads or writes a subnormal of `dtype` as zero."""
    fmt = formats.format_of(dtype)
    if fmt.smallest == fmt.tiny:
        return False
    operands = [fmt.round(np.resize(pair, 64)) for pair in ([fmt.tiny / 2, fmt.tiny], [2, 0.5])]
    with x64_for(dtype):
        products = jax.jit(jax.lax.mul)(*jax.device_put(operands, device))
    return not formats.widen(np.asarray(products)).all()
