"""The names of `measurement`, `results` and `reports`, for modules that still import them here."""

from xla_ops.records.measurement import (
    MAX_OPERANDS,
    Fault,
    Finding,
    FixedInputs,
    Histogram,
    Measurement,
    Property,
    PropertyName,
    Region,
    RegionKind,
    Unit,
    Unspecified,
    Witness,
)
from xla_ops.records.reports import Environment, Machine, Report, Shard, differences
from xla_ops.records.results import Result, Verdict

__all__ = [
    "MAX_OPERANDS",
    "Environment",
    "Fault",
    "Finding",
    "FixedInputs",
    "Histogram",
    "Machine",
    "Measurement",
    "Property",
    "PropertyName",
    "Region",
    "RegionKind",
    "Report",
    "Result",
    "Shard",
    "Unit",
    "Unspecified",
    "Verdict",
    "Witness",
    "differences",
]
