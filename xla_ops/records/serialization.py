"""Records as JSON, with the migration and the checks of stored reports."""

import re
import shlex
from collections import Counter
from typing import Any, TypeVar, get_args

import msgspec
import numpy as np

from xla_ops.errors import UsageError
from xla_ops.numbers import formats, notation
from xla_ops.records import shell
from xla_ops.records.measurements import FORMAT_VERSION, Finding, Report, Result, Unit

_DTYPES = {dtype.name: dtype for dtype in formats.DTYPES}
_Record = TypeVar("_Record")


def to_json(record: msgspec.Struct, indent: int = 1) -> bytes:
    data = msgspec.json.encode(record, enc_hook=_encode_scalar)
    return (msgspec.json.format(data, indent=indent) if indent else data) + b"\n"


def from_json(data: bytes | str, kind: type[_Record]) -> _Record:
    try:
        return msgspec.json.decode(data, type=kind, dec_hook=_decode_scalar)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"it is not a whole xla_ops report: {error}") from None


class _Versioned(msgspec.Struct):
    format_version: int


def report_from_json(data: bytes | str) -> Report:
    version = from_json(data, _Versioned).format_version
    if not 1 <= version <= FORMAT_VERSION:
        raise UsageError(
            f"it has format version {version}, and this xla_ops reads 1 to {FORMAT_VERSION}; a newer one may read it"
        )
    report = from_json(data, Report)
    require_consistent(report.results)
    return _from_version_1(report) if version == 1 else report


def _from_version_1(report: Report) -> Report:
    """Its commands lack the run's flags, and those that run a check its config."""
    environment, replace = report.environment, msgspec.structs.replace
    prefix = shell.settings({"XLA_FLAGS": environment.xla_flags})

    def completed(finding: Finding) -> Finding:
        if not (command := finding.command):
            return finding
        if command.startswith("xla-ops check") and environment.config != environment.platform:
            command += f" --config {shlex.quote(environment.config)}"
        return replace(finding, command=prefix + command)

    results = (replace(r, findings=(*map(completed, r.findings),)) for r in report.results)
    return replace(report, format_version=FORMAT_VERSION, results=tuple(results))


def require_consistent(results: tuple[Result, ...]) -> None:
    """Refuses stored results that no run can have written."""
    repeats = Counter(result.id for result in results)
    for result in results:
        if flaw := "is there more than once" if repeats[result.id] > 1 else _flaw(result):
            raise UsageError(f"the case {result.id} {flaw}")


def _flaw(result: Result) -> str | None:
    if result.dtype not in _DTYPES and result.test is None:
        return f"has the unknown dtype {result.dtype!r}"
    findings = result.findings
    if any(f.kind in get_args(Unit) and None in (f.limit, f.witness.ulp) for f in findings):
        return "has a finding without its `limit` or its witness's `ulp`"
    if result.verdict == "error":
        return None
    shown = "fail" if any(not f.cause for f in findings) else "known" if findings else "pass"
    was_refused = result.verdict == "fail" and result.reason
    if result.verdict == "skipped" or was_refused:
        contradictions = {"it was measured": bool(result.count or findings)}
    elif result.test is not None and result.verdict != "known":
        passes = result.verdict == "pass"
        contradictions = {
            "its `failure` says otherwise": bool(result.failure) != (result.verdict == "fail"),
            "it has findings": bool(findings) and result.verdict != "fail",
            "not all was judged": passes and (not result.count or result.undecided > 0),
            "a score is over its bound": passes
            and max(result.scores.values(), default=0) > (result.bound or 0),
        }
    else:
        over = result.bound is not None and result.max_ulp > result.bound
        contradictions = {
            f"its findings say {shown}": result.verdict != shown,
            "no input was judged": not result.count,
            "some inputs are undecided": result.undecided > 0,
            "it gives the reason of an error or a skip": bool(result.reason),
            "no finding accounts for its error": over and not findings,
            # Only flushing can be allowed outright.
            "no finding accounts for its faults": bool(result.faults.keys() - {"flushed"})
            and not findings,
        }
    return next(
        (
            f"has the verdict {result.verdict}, but {why}"
            for why, holds in contradictions.items()
            if holds
        ),
        None,
    )


def _encode_scalar(scalar: np.generic) -> dict[str, Any]:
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


def _decode_scalar(_: type, data: Any) -> np.generic:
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
