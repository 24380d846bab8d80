"""What `probe` saw a device do, as plain data."""

from typing import Literal

import msgspec

Extent = Literal["yes", "no", "partly"]


class Subnormals(msgspec.Struct, frozen=True, kw_only=True):
    """Whether a multiplication reads subnormals as zero, and whether it turns them into zero."""

    when: Literal["run_time", "constant"]
    size: int
    inputs_flushed: Extent
    outputs_flushed: Extent


class FormatProbe(msgspec.Struct, frozen=True, kw_only=True):
    subnormals: tuple[Subnormals, ...] = ()
    fused: Extent | None = None
    """Whether a * b + c is rounded only once."""
    skipped: str | None = None


class MatmulProbe(msgspec.Struct, frozen=True, kw_only=True):
    """What a mode does to the float32 operands of a product of square matrices."""

    mode: str
    size: int
    bits: int
    """How many significand bits it keeps, of 24."""
    rounding: str | None
    """How it drops the rest: one of `emulate`'s roundings or "other". None if it keeps all."""


class Probe(msgspec.Struct, frozen=True, kw_only=True):
    """What a device was seen to do."""

    jax: str
    platform: str
    device_kind: str
    formats: dict[str, FormatProbe]
    matmul: tuple[MatmulProbe, ...]
