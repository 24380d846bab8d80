"""Finds a device, and what it can do with a dtype."""

import re
import textwrap
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import jax
import numpy as np

from xla_ops.engine.targets.foreign import XLA, Foreign, Refused, find_backend, is_built_in, is_xla
from xla_ops.errors import UsageError, UsageTypeError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType
from xla_ops.ops._operands import ABORTING_DTYPES

# XLA's words for a dtype that a device lacks.
_REFUSALS = ("unimplemented", "unsupported", "not supported")
# jaxlib's words for a dtype that `jax.numpy` names, but that it can pass to or from no device yet.
_UNKNOWN_TO_JAXLIB = ("unknown numpy dtype", "invalid xla primitivetype")
# The places in its own sources and in a program that XLA's messages name.
_PLACES = re.compile(r"\(\S+\.cc:\d+\) |<unknown>:0: error: loc\(.*?\): ")


def find_device(spec: Any, backend: Any = None) -> Any:
    """A device, the first of a platform, or JAX's default. An absent platform is an error.

    Another backend than XLA stands in the place of a device.
    """
    if not is_xla(backend):
        require_no_device(spec, backend)
        return find_backend(backend)
    if isinstance(spec, Foreign):
        return spec
    if spec is None:
        spec = jax.config.values["jax_default_device"]
    if isinstance(spec, jax.Device):
        return spec
    if not isinstance(spec, str | None):
        raise UsageTypeError(f"device must be a JAX device or a platform name, got {spec!r}")
    if spec and is_built_in(spec):
        raise UsageError(f"{spec} is a backend, not a platform: give it as backend= or --backend")
    try:
        return jax.local_devices(backend=spec and spec.strip().lower())[0]
    except (RuntimeError, AssertionError) as error:
        # JAX asserts when JAX_PLATFORMS names only platforms that it skips.
        platform = spec or jax.config.values["jax_platforms"]
        raise UsageError(f"platform {platform!r} is not available. {error}".strip()) from None


def require_no_device(spec: Any, backend: Any) -> None:
    named = str(getattr(spec, "platform", spec or "cpu")).strip().lower()
    if named != "cpu" and not is_xla(backend):
        raise UsageError(f"{spec} is one of XLA's platforms, so it cannot go with another backend")


def backend_of(device: Any) -> str:
    return device.name if isinstance(device, Foreign) else XLA


def max_inputs(device: Any) -> int | None:
    """How many inputs a slow backend takes, in a sample or in one call."""
    return device.max_inputs if isinstance(device, Foreign) else None


def holder(device: Any) -> Any:
    """The JAX device that holds its arrays."""
    return find_device("cpu") if isinstance(device, Foreign) else device


def jit_on(device: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """A JAX device is chosen by the arguments, or as the default device."""
    if isinstance(device, Foreign):
        return device.jit(function)
    # A new function object each time, so that a changed closure is never served from a cache.
    return jax.jit(lambda *operands: function(*operands))


def placed(arrays: Sequence[Array], device: Any) -> list[Any]:
    return [*arrays] if isinstance(device, Foreign) else jax.device_put([*arrays], device)


def x64_for(*dtypes: DType) -> AbstractContextManager[Any]:
    """A scope in which JAX keeps these dtypes as they are."""
    return jax.enable_x64(True) if any(map(formats.needs_x64, dtypes)) else nullcontext()


@cache
def jax_lacks(dtype: DType, device: Any = None) -> bool:
    """Whether the installed jax has no such dtype, or names it but cannot work with its arrays."""
    if dtype not in formats.RARE:
        return False
    if not hasattr(jax.numpy, dtype.name) or dtype in ABORTING_DTYPES:
        return True
    if isinstance(device, jax.Device):
        try:
            np.asarray(_reverse(jax.device_put(np.array([0, 1], dtype), device)))
        except RuntimeError as error:
            return any(words in str(error).lower() for words in _UNKNOWN_TO_JAXLIB)
    return False


@cache
def lack(device: Any, dtype: DType) -> str | None:
    """Why a device cannot hold and move values of a dtype, if it cannot."""
    if jax_lacks(dtype, device):
        return f"the installed jax has no {dtype}"
    if isinstance(device, Foreign):
        # It refuses each program for itself.
        return None
    values = np.array([0, 1], dtype)
    try:
        with x64_for(dtype):
            np.asarray(_reverse(jax.device_put(values, device)))
            if dtype in (np.float64, np.complex128) and not _keeps_float64(device):
                return f"{device.device_kind} only emulates float64, with less range or precision"
    except RuntimeError as error:
        # Any other failure, such as a lost device, must show as an error of the case.
        if any(words in str(error).lower() for words in _REFUSALS):
            return _reason(f"{device.device_kind} lacks {dtype}", error)
    return None


def _keeps_float64(device: Any) -> bool:
    """A TPU makes it of narrower floats, which lose its range or its last bits in any arithmetic.

    One op that keeps them is enough, so a fault in the other is a failure and not a skip.
    """
    values = np.array([2.0**1000, 2.0**-1000, np.pi, 4 / 3, 2 - 2.0**-52])
    return any(
        np.array_equal(jit_on(device, op)(*placed([values, np.full(5, unit)], device)), values)
        for op, unit in ((jax.lax.add, 0.0), (jax.lax.mul, 1.0))
    )


def refusal(device: Any, function: Callable[..., Any], dtypes: Sequence[DType]) -> str | None:
    """Why a device's compiler refuses an elementwise function, if it does. Nothing is run."""
    if isinstance(device, Foreign) or not _responds(device):
        return None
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


def _responds(device: Any) -> bool:
    """After some errors a GPU fails every call, and would seem to refuse every program."""
    try:
        np.asarray(_reverse(jax.device_put(np.zeros(2, np.float32), device)))
    except RuntimeError:
        return False
    return True


def _reason(what: str, error: Exception) -> str:
    said = _PLACES.sub("", str(error).splitlines()[0])
    return textwrap.fill(f"{what}: {said}", 96)


@jax.jit
def _reverse(values: jax.Array) -> jax.Array:
    return values[::-1]


def flushes(device: Any, dtype: DType) -> bool:
    """Whether a multiplication on a device reads or writes a subnormal of `dtype` as zero."""
    return flushes_operands(device, dtype) or flushes_results(device, dtype)


def flushes_operands(device: Any, dtype: DType) -> bool:
    return _product_vanishes(device, dtype, 0.5, 2)


def flushes_results(device: Any, dtype: DType) -> bool:
    return _product_vanishes(device, dtype, 1, 0.5)


@cache
def _product_vanishes(device: Any, dtype: DType, share: float, factor: float) -> bool:
    """Whether `share` of the smallest normal number, multiplied by `factor`, gives zero."""
    fmt = formats.format_of(dtype)
    if fmt.smallest == fmt.tiny:
        return False
    operands = [fmt.round(np.full(64, value)) for value in (share * fmt.tiny, factor)]
    try:
        with x64_for(dtype):
            products = jit_on(device, jax.lax.mul)(*placed(operands, device))
    except Refused:
        return False
    return not formats.widen(np.asarray(products)).all()
