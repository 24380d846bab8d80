"""Writes records as JSON and reads them back, for `storage`, the journal and `--json`.

A NumPy scalar is stored with its dtype and its bits, so that it comes back exactly. A report of an
older format is migrated as it is read. A report whose verdicts contradict its own figures is
refused, so that a damaged or edited file cannot show a pass.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeVar, get_args

import msgspec
import numpy as np

from xla_ops.errors import UsageError
from xla_ops.numbers import formats, notation
from xla_ops.records import migrations
from xla_ops.records.measurements import Unit
from xla_ops.records.reports import FORMAT_VERSION, Report
from xla_ops.records.results import (
    AnyResult,
    ComparisonResult,
    MeasurementResult,
    Result,
    verdict_of,
)

_DTYPES = {dtype.name: dtype for dtype in formats.DTYPES}
_Record = TypeVar("_Record")


def to_json(record: msgspec.Struct, indent: int = 1) -> bytes:
    fields: object = record
    if isinstance(record, Report) and (coverage := record.coverage):
        # This is for other programs. We derive it from the results again, so it cannot go stale.
        fields = msgspec.structs.asdict(record) | {"coverage": coverage}
    data = msgspec.json.encode(fields, enc_hook=_encode_scalar)
    return (msgspec.json.format(data, indent=indent) if indent else data) + b"\n"


def from_json(data: bytes | str, kind: type[_Record]) -> _Record:
    try:
        return msgspec.json.decode(data, type=kind, dec_hook=_decode_scalar)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"it is not a complete xla_ops report: {error}") from None


class _Versioned(msgspec.Struct):
    format_version: int


def report_from_json(data: bytes | str) -> Report:
    version = from_json(data, _Versioned).format_version
    if not 1 <= version <= FORMAT_VERSION:
        raise UsageError(
            f"it has format version {version}, and this xla_ops reads 1 to {FORMAT_VERSION}; a newer one may read it"
        )
    if version == FORMAT_VERSION:
        report = from_json(data, Report)
    else:
        report = migrations.migrate(from_json(data, migrations.OldReport))
    require_consistent(report.results)
    return report


def require_consistent(results: Sequence[AnyResult]) -> None:
    """Refuses stored results that no run can have written."""
    repeats = Counter(result.id for result in results)
    for result in results:
        if repeats[result.id] > 1:
            raise UsageError(f"the case {result.id} is there more than once")
        if isinstance(result, ComparisonResult):
            contradictions = _comparison_contradictions(result)
        else:
            _require_well_formed(result)
            contradictions = _measurement_contradictions(result)
        if why := next(contradictions, None):
            raise UsageError(f"the case {result.id} has the verdict {result.verdict}, but {why}")


def _require_well_formed(result: Result) -> None:
    if result.dtype not in _DTYPES and not isinstance(result, MeasurementResult):
        raise UsageError(f"the case {result.id} has the unknown dtype {result.dtype!r}")
    if any(f.kind in get_args(Unit) and None in (f.limit, f.witness.ulp) for f in result.findings):
        raise UsageError(
            f"the case {result.id} has a finding without its `limit` or its witness's `ulp`"
        )


def _comparison_contradictions(result: ComparisonResult) -> Iterator[str]:
    if (result.verdict == "pass") != (result.comparison_verdict == "pass"):
        yield f"its comparison says {result.comparison_verdict}"
    if result.verdict == "pass" and (not result.count or result.undecided):
        yield "not all was judged"
    if result.verdict == "pass" and max([result.score, *result.scores.values()]) > result.limit:
        yield "a score is over its limit"


def _measurement_contradictions(result: Result) -> Iterator[str]:
    if result.verdict == "error":
        return
    was_refused = result.verdict == "fail" and result.reason
    if result.verdict == "skipped" or was_refused:
        if result.count or result.findings:
            yield "it was measured"
    elif isinstance(result, MeasurementResult) and result.verdict != "known":
        if bool(result.failure) != (result.verdict == "fail"):
            yield "its `failure` says otherwise"
        if result.findings and result.verdict != "fail":
            yield "it has findings"
        if result.verdict == "pass" and (not result.count or result.undecided):
            yield "not all was judged"
    else:
        yield from _check_contradictions(result)


def _check_contradictions(result: Result) -> Iterator[str]:
    if result.verdict != (verdict := verdict_of(result.findings)):
        yield f"its findings say {verdict}"
    if not result.count:
        yield "no input was judged"
    if result.undecided:
        yield "some inputs are undecided"
    if result.reason:
        yield "it gives the reason of an error or a skip"
    if not result.findings and result.bound is not None and result.max_ulp > result.bound:
        yield "no finding accounts for its error"
    # Only flushing can be allowed outright.
    if not result.findings and result.faults.keys() - {"flushed"}:
        yield "no finding accounts for its faults"


def _encode_scalar(scalar: np.generic) -> dict[str, str]:
    parts = [scalar.real, scalar.imag] if scalar.dtype.kind == "c" else [scalar]
    patterns = formats.bits(np.array(parts))
    return {
        "dtype": scalar.dtype.name,
        "value": notation.decimal(scalar),
        "bits": ",".join(f"0x{pattern:0{2 * patterns.itemsize}x}" for pattern in patterns.tolist()),
    }


class _StoredScalar(msgspec.Struct):
    dtype: str
    bits: str


def _decode_scalar(_: type, data: object) -> np.generic:
    try:
        stored = msgspec.convert(data, _StoredScalar)
    except msgspec.ValidationError as error:
        raise ValueError(f"a value needs its dtype and its bits: {error}") from None
    if (dtype := _DTYPES.get(stored.dtype)) is None:
        raise ValueError(f"a value has the unknown dtype {stored.dtype!r}")
    parts = 2 if dtype.kind == "c" else 1
    size = dtype.itemsize // parts
    pattern = "0x0[01]" if dtype.kind == "b" else f"0x[0-9a-f]{{{2 * size}}}"
    if not re.fullmatch(",".join([pattern] * parts), stored.bits, re.IGNORECASE):
        raise ValueError(f"a value of {dtype} cannot have {stored.bits[:80]!r} as its bits")
    return np.array([int(word, 16) for word in stored.bits.split(",")], f"u{size}").view(dtype)[0]
