"""The records that `probe` returns: what a device was seen to do.

A probe runs a few small programs and passes no verdict. `engine.targets.probe` fills these records,
and `reporting.probe` prints them.
"""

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
    """How many of the 24 significand bits the mode keeps."""
    rounding: str | None
    """How the rest are dropped: one of `emulate`'s roundings, "other", or None if all are kept."""


class UnitProbe(msgspec.Struct, frozen=True, kw_only=True):
    """Which models of matrix units give the bits of a product, and gave those of the earlier ones."""

    dtype: str
    matching: tuple[str, ...]


class AccuracyProbe(msgspec.Struct, frozen=True, kw_only=True):
    """What a value of `accuracy=` does to an op in float32, on a sample of ordinary inputs."""

    op: str
    mode: str
    max_ulp: float | None = None
    """None if a result is NaN or infinite, or if it was skipped."""
    changed: bool = False
    """Whether any result differs from that without the argument."""
    skipped: str | None = None


class Probe(msgspec.Struct, frozen=True, kw_only=True):
    """What a device was seen to do."""

    jax: str
    platform: str
    device_kind: str
    formats: dict[str, FormatProbe]
    matmul: tuple[MatmulProbe, ...]
    accuracy: tuple[AccuracyProbe, ...] = ()
    units: tuple[UnitProbe, ...] = ()

    @property
    def matrix_unit(self) -> tuple[str, ...]:
        """The devices whose matrix unit gave every bit of every product. Empty if none did."""
        return self.units[-1].matching if self.units else ()
