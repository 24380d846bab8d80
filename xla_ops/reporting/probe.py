"""A probe as text."""

from xla_ops.records import FormatProbe, Probe

_ROW = "{:<14}" + "{:<17}" * 4 + "{}"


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
    return "\n".join(lines)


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
