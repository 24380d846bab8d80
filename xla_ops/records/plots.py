"""Draws errors with matplotlib, for `Measurement.plot` and `Comparison.plot`.

A measurement becomes a curve over one operand, or a map over two. A comparison becomes a map of the
scores over its worst output. Matplotlib is optional, so it is imported only for drawing.
"""

import io
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from xla_ops.errors import UsageError
from xla_ops.numbers import formats, notation
from xla_ops.numbers.formats import Array
from xla_ops.records.error_grid import Axis, ErrorGrid, FaultKind
from xla_ops.records.file_kinds import FileKind

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FAULT_COLOURS = ("#8c8c8c", "#d62728", "#ff7f0e", "#9467bd", "#000000", "#e377c2")
_MARKERS = "s", "x", "^", "o", "+", "D"
# Larger errors are drawn at this height, since matplotlib's scales overflow near the end of float64.
_MAX_DRAWN = 1e100
# Above this error, the scale of errors is logarithmic.
_MAX_LINEAR = 50
# Tick labels closer than this share of the axis would overlap.
_TICK_GAP = 0.068
# The candidates for ticks on a logarithmic axis. The simplest come first, and so get the room.
_TICK_SIZES = [
    10.0**power for power in (0, 2, -2, 1, -1, 38, 300, 4, -4, 20, -20, 100, -100, 10, -10, 3, -3)
]
# A saved plot is recognised by its size, so a change to these must keep the old ones known.
_WIDTH, _DPI = 8, 110
_HEIGHTS = {"curve": 4.2, "map": 6.6, "scores": 4.8, "drift": 6.6}
_POINTS_PER_INCH = 72
# How matplotlib states the size of an SVG, a PDF and a PostScript file, in points.
_VECTOR_SIZE = re.compile(
    rb'(?:viewBox="|/MediaBox \[ |%%HiResBoundingBox: )[0.]+ [0.]+ ([\d.]+) ([\d.]+)'
)
_QUANTITIES = re.compile(
    rb"error in ULPs|share of the allowance|score; red is over|of the final error"
)


def fault_name(kind: str) -> str:
    """Names a kind of fault for a reader, to whom "wrong" alone is a comparison's verdict."""
    return "wrong value" if kind == "wrong" else kind


def _is_our_plot(data: bytes) -> bool:
    """Whether a picture has exactly the size and resolution that we draw at.

    Not every format can name its author, and the plots of earlier releases do not.
    """
    from PIL import Image  # Matplotlib depends on it.

    if (match := _VECTOR_SIZE.search(data)) and b"matplotlib.org" in data:
        # Of these formats, only SVG keeps the labels as text that can be searched.
        if match[0].startswith(b"viewBox") and not _QUANTITIES.search(data):
            return False
        size = [float(points) / _POINTS_PER_INCH for points in match.groups()]
    else:
        try:
            with Image.open(io.BytesIO(data)) as image:
                image.load()
                if round(image.info.get("dpi", [_DPI])[0]) != _DPI:
                    return False
                if image.format == "PNG" and "Matplotlib" not in image.info.get("Software", ""):
                    return False
                size = [pixels / _DPI for pixels in image.size]
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            return False
    return any(np.allclose(size, (_WIDTH, height)) for height in _HEIGHTS.values())


PLOT = FileKind("a plot from xla_ops", _is_our_plot)


def save(figure: "Figure", path: str | os.PathLike[str]) -> None:
    import matplotlib

    if isinstance(path, str | os.PathLike):
        if not os.path.splitext(path)[1].strip("."):
            # Matplotlib would add this suffix itself, and so write to a file that was not checked.
            path = f"{os.fspath(path).rstrip('.')}.{matplotlib.rcParams['savefig.format']}"
        PLOT.require_replaceable(Path(path))
    # A user's style must not crop the picture to another size.
    with matplotlib.rc_context({"savefig.bbox": "standard"}):
        figure.savefig(path, dpi=_DPI)


def require_matplotlib() -> "type[Figure]":
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise UsageError(
            'plots need matplotlib, which comes with the extra `plot`: pip install ".[plot]"'
        ) from None
    return Figure


def new_figure(kind: str) -> "Figure":
    """Returns an empty figure of the size by which a saved plot of this kind is recognised."""
    return require_matplotlib()(figsize=(_WIDTH, _HEIGHTS[kind]), layout="constrained")


def _centres(axis: Axis) -> Array:
    return (np.arange(axis.cells) + 0.5) / axis.cells


@dataclass(frozen=True)
class Plot:
    grid: ErrorGrid
    peak: float
    worst: tuple[np.generic, ...]
    bound: float | None
    counts: Mapping[FaultKind, int]
    allowance: str | None = None
    """The allowed error in words, if the grid holds shares of that error and not ULPs."""

    @property
    def _quantity(self) -> str:
        quantity = "share of the allowance" if self.allowance else "error in ULPs"
        return f"{quantity} (cut off at {_MAX_DRAWN:g})" if self.peak > _MAX_DRAWN else quantity

    def draw(self, title: str, path: str | os.PathLike[str] | None) -> "Figure":
        profile = self.grid
        figure = new_figure("curve" if len(profile.axes) == 1 else "map")
        axes = figure.subplots()
        errors, faults = profile.grids()
        errors = np.minimum(errors, _MAX_DRAWN)
        draw = self._draw_curve if errors.ndim == 1 else self._draw_map
        draw(axes, errors, faults)
        for axis, drawn in zip(profile.axes, (axes.xaxis, axes.yaxis), strict=False):
            drawn.set_ticks(*ticks(axis))
            drawn.set_label_text(axis_title(axis))
        axes.set_title(notation.printable(title), parse_math=False)
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside lower center", ncols=4, frameon=False)
        if path is not None:
            save(figure, path)
        return figure

    def _worst_position(self) -> list[float]:
        parts = coordinates(self.worst)
        return [axis.position(part)[0] for axis, part in zip(self.grid.axes, parts, strict=False)]

    def _fault_marks(self, faults: Array) -> list[tuple[Array, dict[str, Any]]]:
        return [
            (
                faults >> bit & 1 == 1,
                {
                    "color": FAULT_COLOURS[bit],
                    "marker": _MARKERS[bit],
                    "s": 14,
                    "label": f"{fault_name(kind)}: {self.counts[kind]:,}",
                },
            )
            for bit, kind in enumerate(get_args(FaultKind))
            if kind in self.counts
        ]

    def _draw_curve(self, axes: "Axes", errors: Array, faults: Array) -> None:
        centres = _centres(self.grid.axes[0])
        axes.bar(
            centres,
            errors,
            width=1 / len(centres),
            color="#4c78a8",
            linewidth=0,
            label="largest share" if self.allowance else "largest error",
        )
        top = max(min(self.peak, _MAX_DRAWN), min(self.bound or 0, _MAX_DRAWN), 0.5)
        if top > _MAX_LINEAR:
            axes.set_yscale("symlog", linthresh=1)
        if self.bound is not None and self.bound <= _MAX_DRAWN:
            axes.axhline(
                self.bound,
                color="#d62728",
                linestyle="--",
                linewidth=1,
                label=f"allowed: {self.allowance}" if self.allowance else f"bound: {self.bound:g}",
            )
        if self.worst:
            place = notation.decimal(self.worst[0])
            axes.plot(
                *self._worst_position(),
                min(self.peak, _MAX_DRAWN),
                "k*",
                label=f"worst, at {place}",
                clip_on=False,
            )
        for row, (mask, style) in enumerate(self._fault_marks(faults)):
            axes.scatter(
                centres[mask],
                np.full(mask.sum(), 0.975 - 0.027 * row),
                transform=axes.get_xaxis_transform(),
                clip_on=False,
                **style,
            )
        headroom = top**1.25 if top > _MAX_LINEAR else top * 1.25
        axes.set(xlim=(0, 1), ylim=(0, headroom), ylabel=self._quantity)

    def _draw_map(self, axes: "Axes", errors: Array, faults: Array) -> None:
        from matplotlib import colormaps, colors

        bound = self.bound if self.bound and self.bound < _MAX_DRAWN else None
        top = bound or max(np.nanmax(errors, initial=0), 0.5)
        norm = (
            colors.SymLogNorm(1, vmin=0, vmax=top)
            if top > _MAX_LINEAR
            else colors.Normalize(0, top)
        )
        palette = colormaps["YlGnBu"].with_extremes(over="#d62728", bad="#eeeeee")
        image = axes.imshow(errors.T, origin="lower", extent=(0, 1, 0, 1), norm=norm, cmap=palette)
        limit = self.allowance or f"the bound of {bound or 0:g}"
        label = f"largest {self._quantity}" + (f"; red is over {limit}" if bound else "")
        axes.figure.colorbar(image, label=label, extend="max" if bound else "neither")
        x, y = np.meshgrid(*map(_centres, self.grid.axes), indexing="ij")
        for mask, style in self._fault_marks(faults):
            axes.scatter(x[mask], y[mask], **style)
        if self.worst:
            axes.plot(
                *self._worst_position(),
                "*",
                color="white",
                markeredgecolor="black",
                markersize=14,
                label="worst",
                clip_on=False,
            )


def coordinates(inputs: tuple[np.generic, ...]) -> list[Array]:
    """Returns an input's value on each axis of a grid: its floats, with a complex one as two."""
    floats = (value for value in inputs if formats.is_inexact(value.dtype))
    return [part for value in floats for part in formats.split(np.array([value]))]


def axis_title(axis: Axis) -> str:
    if axis.exponents is None:
        return axis.name
    return f"{axis.name} (logarithmic, squeezed at both extremes)"


def ticks(axis: Axis, gap: float = _TICK_GAP) -> tuple[Array, list[str]]:
    """Returns the positions and the labels of an axis's ticks, the most wanted first."""
    if axis.exponents is None:
        rough = max((axis.high - axis.low) / 7, 1e-300)
        decade = 10 ** np.floor(np.log10(rough))
        step = next(k * decade for k in (1, 2, 5, 10) if k * decade >= rough)
        values = (
            (np.floor(axis.low / step) + np.arange(10)) * step
            if axis.low < axis.high
            else np.array([axis.low])
        )
    else:
        signed = [sign * size for size in _TICK_SIZES for sign in (1, -1)]
        values = np.array([0, *signed, axis.low, axis.high])
    values = values[(axis.low <= values) & (values <= axis.high)]
    labels: dict[float, str] = {}
    for value, position in zip(values, axis.position(values), strict=True):
        if all(abs(position - other) > gap for other in labels):
            labels[position] = f"{value + 0.0:.8g}".replace("e+", "e")
    return np.array(list(labels)), list(labels.values())


def draw_scores(
    scores: Array, limit: float, title: str, path: str | os.PathLike[str] | None
) -> "Figure":
    """Draws a map of scores, with all axes but the last as rows. A pixel shows its largest score."""
    figure = new_figure("scores")
    from matplotlib import colormaps, colors

    table = shown = np.minimum(
        scores.reshape(-1, scores.shape[-1] if scores.ndim else 1), _MAX_DRAWN
    )
    for axis, length in enumerate(table.shape):
        shown = np.maximum.reduceat(shown, np.arange(0, length, -(-length // 256)), axis)
    axes, (rows, columns) = figure.subplots(), table.shape
    image = axes.imshow(
        np.where(shown < 0, np.nan, shown),
        extent=(-0.5, columns - 0.5, rows - 0.5, -0.5),
        aspect="auto",
        interpolation="nearest",
        norm=colors.Normalize(0, limit),
        cmap=colormaps["YlGnBu"].with_extremes(over="#d62728", bad="#eeeeee"),
    )
    figure.colorbar(image, label=f"score; red is over the limit of {limit:g}", extend="max")
    axes.set(xlabel="last axis", ylabel=f"other axes, of shape {scores.shape[:-1]}")
    axes.locator_params(integer=True, min_n_ticks=1)
    axes.set_title(notation.printable(title), parse_math=False)
    if path is not None:
        save(figure, path)
    return figure
