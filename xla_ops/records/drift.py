"""How rounding errors build up through the scopes of a model, as a table and as a plot.

The rows come in the order in which the function enters the scopes, a parent before its children.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec
from rich.cells import cell_len

from xla_ops.errors import UsageError
from xla_ops.numbers import notation
from xla_ops.records import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# In characters: the bar of the whole error, and the longest name in the table and in the plot.
_BAR_LENGTH, _TABLE_NAME_LENGTH, _PLOT_NAME_LENGTH = 20, 48, 32
# So many names fit along the plot's axis.
_MAX_LABELS = 42
# By depth, the outermost first. Deeper scopes share the last colour.
_COLOURS = ("#1f3f66", "#5b93c9", "#b0c4d8")


class ScopeDrift(msgspec.Struct, frozen=True, kw_only=True):
    scope: str
    """The path of `jax.named_scope`s, joined by slashes. It is empty for what lies in no scope."""
    depth: int
    """How many of the other rows it lies inside. Its error and its share are part of theirs."""
    error: float | None
    """The relative error, by root mean square, of the values that leave it. None if it is not finite."""
    share: float
    """The share of the final error that its own roundings make, from 0 to 1."""


def cells(row: ScopeDrift) -> tuple[str, str, str]:
    """Returns the scope, the error and the share as text. The HTML page uses them too."""
    error = "not finite" if row.error is None else f"{row.error:.1e}" if row.error else "0"
    return notation.one_line(row.scope) or "(no scope)", error, f"{row.share:.1%}"


def _name(row: ScopeDrift, length: int) -> str:
    """A long path keeps its end, since the rows above it show how it starts."""
    name = cells(row)[0]
    return name if len(name) <= length else f"...{name[3 - length :]}"


def table(rows: Sequence[ScopeDrift]) -> list[str]:
    """Returns a header and a line for each scope, or nothing if there are no scopes."""
    if not rows:
        return []
    names = ["  " * row.depth + _name(row, _TABLE_NAME_LENGTH) for row in rows]
    width = max(map(cell_len, ["scope", *names]))
    lines = [f"{'scope':<{width}}  relative error  share of the final error"]
    for name, row in zip(names, rows, strict=True):
        _, error, share = cells(row)
        padding, bar = " " * (width - cell_len(name)), "#" * round(row.share * _BAR_LENGTH)
        lines.append(f"{name}{padding}  {error:>14}  {share:>6} {bar}".rstrip())
    return lines


def draw(
    rows: Sequence[ScopeDrift], title: str, path: str | os.PathLike[str] | None = None
) -> "Figure":
    """Draws the errors and the shares side by side, with the scopes from top to bottom."""
    if not rows:
        raise UsageError("there is no drift to plot, since no scope was measured")
    figure = plots.new_figure("drift")
    errors, shares = figure.subplots(1, 2, sharey=True)
    colours = [_COLOURS[min(row.depth, len(_COLOURS) - 1)] for row in rows]
    _draw_errors(errors, rows, colours)
    # The edge keeps a bar in sight where a row is thinner than a pixel.
    percentages = [100 * row.share for row in rows]
    shares.barh(range(len(rows)), percentages, color=colours, edgecolor=colours, linewidth=0.5)
    shares.set(xlabel="share of the final error, in %", xlim=(0, None))
    labelled = _labelled(rows)
    names = [_name(rows[index], _PLOT_NAME_LENGTH) for index in labelled]
    errors.set_yticks(labelled, names, fontsize=8, parse_math=False)
    margin = 0.5 + len(rows) / 100
    errors.set_ylim(len(rows) - 1 + margin, -margin)
    if any(row.depth for row in rows):
        errors.set_ylabel("scopes in order; the inner ones are paler")
    for axes in (errors, shares):
        axes.grid(color="#eeeeee")
        axes.set_axisbelow(True)
    figure.suptitle(notation.printable(title), parse_math=False)
    if errors.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
    if path is not None:
        plots.save(figure, path)
    return figure


def _draw_errors(axes: "Axes", rows: Sequence[ScopeDrift], colours: Sequence[str]) -> None:
    sizes = {index: row.error for index, row in enumerate(rows) if row.error}
    axes.set(xscale="log", xlabel="relative error of what leaves the scope")
    # Limits well beyond the errors leave the edges free, and always hold a power of ten.
    axes.set_xlim(min(sizes.values(), default=1e-8) / 4, max(sizes.values(), default=1) * 4)
    axes.scatter([*sizes.values()], [*sizes], s=16, color=[colours[index] for index in sizes])
    # A logarithmic axis has no place for these errors, so they are marked on its edges.
    at_edges = (0, 0, "<", "#18794e", "exact"), (None, 1, "x", "#d62728", "not finite")
    for error, edge, marker, colour, label in at_edges:
        if places := [index for index, row in enumerate(rows) if row.error == error]:
            axes.plot(
                [edge] * len(places),
                places,
                marker,
                color=colour,
                label=label,
                transform=axes.get_yaxis_transform(),
                clip_on=False,
            )


def _labelled(rows: Sequence[ScopeDrift]) -> list[int]:
    """Chooses the rows whose names are shown. Large shares and outer scopes get the room first."""
    chosen: list[int] = []
    for index in sorted(range(len(rows)), key=lambda i: (-round(rows[i].share, 1), rows[i].depth)):
        if all(abs(index - other) >= len(rows) / _MAX_LABELS for other in chosen):
            chosen.append(index)
    return sorted(chosen)
