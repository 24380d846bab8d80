"""Lays out a `Probe` as text, for `xla-ops probe`.

The tables show how the device treats subnormals and a * b + c, what each matmul mode keeps of its
operands, which matrix unit it has, and what each value of `accuracy=` changes.
"""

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
    for name, format_probe in probe.formats.items():
        lines.append(
            f"{name:<14}skipped: {format_probe.skipped}"
            if format_probe.skipped
            else _ROW.format(name, *_cells(format_probe))
        )
    lines.append("\nWhat each matmul mode keeps of float32 operands:\n")
    lines.append(_MATMUL_ROW.format("mode", "shape", "bits of 24", "rounding"))
    for matmul in probe.matmul:
        lines.append(
            _MATMUL_ROW.format(
                matmul.mode, f"{matmul.size}x{matmul.size}", matmul.bits, matmul.rounding or "none"
            )
        )
    if all(matmul.bits == 24 for matmul in probe.matmul if matmul.mode == "tensorfloat32"):
        lines.append("\ntensorfloat32 is ignored on this device: it gives full float32.")
        lines.append("To foresee a GPU's results here, use xla_ops.precision.emulate.")
    return "\n".join([*lines, *_units(probe), *_accuracies(probe.accuracy)])


def _units(probe: Probe) -> Iterator[str]:
    if probe.matrix_unit:
        yield f"\nIts products match the matrix unit of the {' or '.join(probe.matrix_unit)}, bit for bit."
    elif probe.units:
        yield "\nIts products match no matrix unit that precision.mma models, bit for bit."
        for each in probe.units[:-1]:
            yield f"In {each.dtype} they match that of the {' or '.join(each.matching)}."


def _accuracies(probes: Sequence[AccuracyProbe]) -> Iterator[str]:
    def cell(probe: AccuracyProbe) -> str:
        error = "faulty" if probe.max_ulp is None else notation.ulps(probe.max_ulp)
        if probe.skipped:
            return "-"
        return f"{error}*" if probe.changed else error

    def row(first: str, cells: Iterable[str]) -> str:
        return (f"{first:<14}" + "".join(f"{text:<10}" for text in cells)).rstrip()

    yield "\nThe error in float32 for each value of `accuracy=`, in ULPs and on a sample:\n"
    yield row("op", dict.fromkeys(probe.mode.removeprefix("accuracy_") for probe in probes))
    yield from (row(op, map(cell, modes)) for op, modes in groupby(probes, lambda probe: probe.op))
    if any(probe.changed for probe in probes):
        yield "\n* The results differ from those without the argument."
    else:
        yield "\naccuracy= is ignored on this device: no result changes."
    if any(probe.skipped for probe in probes):
        yield "- This jax or the compiler refuses it; --json says why."


def _cells(probe: FormatProbe) -> list[str]:
    cells = []
    for subnormals in probe.subnormals:
        sides = {"inputs": subnormals.inputs_flushed, "outputs": subnormals.outputs_flushed}
        flushed = [
            side if extent == "yes" else f"some {side[:-4]}"
            for side, extent in sides.items()
            if extent != "no"
        ]
        cells.append(", ".join(flushed) or "none")
    return [*cells, str(probe.fused)]
