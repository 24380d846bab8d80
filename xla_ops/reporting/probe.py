"""A probe as text."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from xla_ops.numbers import notation
from xla_ops.records.probes import AccuracyProbe, FormatProbe, Probe

_ROW = "{:<14}" + "{:<17}" * 4 + "{}"
_MATMUL_ROW = "{:<14}{:<10}{:<12}{}"


def describe(probe: Probe) -> str:
    lines = [
        f"jax {probe.jax} on {probe.platform} ({probe.device_kind})\n",
        "Which subnormals a multiplication flushes, and whether a * b + c is rounded only once:\n",
        _ROW.format(
            "dtype", "run time, 1", "run time, 2^20", "constant, 1", "constant, 2^20", "fused"
        ),
    ]
    for name, found in probe.formats.items():
        lines.append(
            f"{name:<14}skipped: {found.skipped}"
            if found.skipped
            else _ROW.format(name, *_cells(found))
        )
    lines.append("\nWhat each matmul mode keeps of float32 operands:\n")
    lines.append(_MATMUL_ROW.format("mode", "shape", "bits of 24", "rounding"))
    for seen in probe.matmul:
        lines.append(
            _MATMUL_ROW.format(
                seen.mode, f"{seen.size}x{seen.size}", seen.bits, seen.rounding or "none"
            )
        )
    if all(seen.bits == 24 for seen in probe.matmul if seen.mode == "tensorfloat32"):
        lines.append("\ntensorfloat32 is ignored on this device: it gives full float32.")
        lines.append("To foresee a GPU's results here, use xla_ops.precision.emulate.")
    return "\n".join([*lines, *_accuracies(probe.accuracy)])


def _accuracies(found: Sequence[AccuracyProbe]) -> Iterator[str]:
    def cell(seen: AccuracyProbe) -> str:
        error = "faulty" if seen.max_ulp is None else notation.ulps(seen.max_ulp)
        return "-" if seen.skipped else error + "*" * seen.changed

    def row(first: str, cells: Iterable[str]) -> str:
        return (f"{first:<14}" + "".join(f"{each:<10}" for each in cells)).rstrip()

    yield "\nThe error in float32 for each value of `accuracy=`, in ULPs and on a sample:\n"
    yield row("op", dict.fromkeys(seen.mode.removeprefix("accuracy_") for seen in found))
    yield from (row(op, map(cell, modes)) for op, modes in groupby(found, lambda seen: seen.op))
    if any(seen.changed for seen in found):
        yield "\n* The results differ from those without the argument."
    else:
        yield "\naccuracy= is ignored on this device: no result changes."
    if any(seen.skipped for seen in found):
        yield "- This jax or the compiler refuses it; --json says why."


def _cells(found: FormatProbe) -> list[str]:
    cells = []
    for seen in found.subnormals:
        sides = {"inputs": seen.inputs_flushed, "outputs": seen.outputs_flushed}
        flushed = [
            side if extent == "yes" else f"some {side[:-4]}"
            for side, extent in sides.items()
            if extent != "no"
        ]
        cells.append(", ".join(flushed) or "none")
    return [*cells, str(found.fused)]
