"""The report's pictures, as data URLs. They hold numbers only; users' labels go in the page, as text."""

import base64
import io
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from wsvd_cli.engine.source import Array
from wsvd_cli.io.dataset import Categories
from wsvd_cli.report.evidence import Column

_INK = "#2563a8"
GREY = "#d4d4d4"
PALETTE = [
    *(to_hex(colormaps["tab20"](number)) for number in (*range(0, 20, 2), *range(1, 20, 2))),
    *(to_hex(colormaps["tab20b"](number)) for shade in range(4) for number in range(shade, 20, 4)),
]


def trace(values: Sequence[float] | Array, label: str, log: bool = False) -> str:
    """A value after each iteration."""
    axes = _axes("Iteration", label)
    axes.plot(np.arange(1, len(values) + 1), values, ".-", color=_INK, linewidth=1, markersize=4)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if log:
        axes.set_yscale("log")
    return _picture(axes)


def explained(ratio: Array, of: str) -> str:
    """Each component's share."""
    axes = _axes("Component", f"% of {of}")
    axes.bar(np.arange(1, len(ratio) + 1), 100 * ratio, color=_INK)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlim(0.3, len(ratio) + 0.7)
    return _picture(axes)


def dispersion(mean: Array, sigma2: Array, are_counts: bool) -> str:
    """Each gene's σ² against its mean."""
    axes = _axes("Mean count" if are_counts else "Mean", "σ²")
    _dots(axes, mean, sigma2, color=_INK, alpha=0.5)
    axes.set(xscale="log" if are_counts else "linear", yscale="log")
    return _picture(axes)


def cells(x: Array, y: Array, names: tuple[str, str], colour: Column | None, numbered: bool = False) -> str:
    """A dot for each cell. Groups come coded by their place in the palette, or as -1 for grey."""
    axes = _axes(*names, size=(4.4, 4.2))
    if isinstance(colour, Categories):
        order = np.argsort(colour.codes >= 0, kind="stable")
        _dots(axes, x[order], y[order], color=np.array([*PALETTE, GREY])[colour.codes[order]])
        if numbered:
            _number_groups(axes, np.column_stack([x, y]), colour.codes)
    elif colour is not None and np.isfinite(colour).any():
        low, high = np.nanpercentile(colour, [1, 99])
        shades = colormaps["viridis"].with_extremes(bad=GREY)
        _dots(axes, x, y, c=colour, vmin=low, vmax=high, cmap=shades, plotnonfinite=True)
        axes.figure.colorbar(axes.collections[0], ax=axes, shrink=0.6, aspect=25)
    else:
        _dots(axes, x, y, color=_INK)
    return _picture(axes)


def _number_groups(axes: Axes, points: Array, codes: Array) -> None:
    """Put each group's number on its cell nearest to the group's median."""
    for code in np.unique(codes[codes >= 0]):
        members = points[codes == code]
        x, y = members[np.abs(members - np.median(members, axis=0)).sum(axis=1).argmin()]
        box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": PALETTE[code], "alpha": 0.85}
        axes.annotate(str(code + 1), (x, y), (4, 4), textcoords="offset points", fontsize=8, bbox=box)


def _dots(axes: Axes, x: Array, y: Array, **style: Any) -> None:
    axes.scatter(x, y, s=np.clip(15_000 / len(x), 2, 24), linewidths=0, **style)


def _axes(x: str, y: str, size: tuple[float, float] = (3.6, 2.7)) -> Axes:
    axes = Figure(size, dpi=160, layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.tick_params(which="both", labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _picture(axes: Axes) -> str:
    """A PNG of 256 colours, which is a third of the size."""
    full, small = io.BytesIO(), io.BytesIO()
    cast(Figure, axes.figure).savefig(full, format="tiff")
    Image.open(full).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(small, "png")
    return f"data:image/png;base64,{base64.b64encode(small.getvalue()).decode()}"
