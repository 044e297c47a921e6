"""Maps of the cells, one for each column that colours them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.io.dataset import Categories
from wsvd_cli.report import plots
from wsvd_cli.report.columns import Column, group_sizes, largest_groups, read_column
from wsvd_cli.report.evidence import Evidence
from wsvd_cli.report.umap import umap


class Key(NamedTuple):
    """A line of a legend."""

    colour: str
    label: str
    number: int | None = None
    size: int | None = None


@dataclass(frozen=True)
class Picture:
    """A plot, with a sentence on how to read it. Without a plot, the sentence says why."""

    title: str
    caption: str = ""
    plot: plots.Plot | None = None
    legend: list[Key] = field(default_factory=list)


class _Colouring(NamedTuple):
    codes: Array  # of the drawn cells
    colours: list[str]
    legend: list[Key]


def maps(evidence: Evidence) -> list[Picture]:
    """A UMAP in each colouring, then the first four components in pairs, in the first colouring."""
    points, columns = evidence.points, _columns(evidence)
    colourings = {name: _colouring(column, evidence) for name, column in columns.items()}
    colourings = colourings or {"UMAP": _Colouring(np.zeros(len(points), int), [plots.INK], [])}
    pictures = []
    if len(points) > 2:
        layout = umap(points, evidence.neighbours)
        for name, (codes, colours, legend) in colourings.items():
            plot = plots.cells(
                layout, ["UMAP 1", "UMAP 2"], codes, colours, isinstance(columns.get(name), Categories)
            )
            pictures.append(Picture(name, "", plot, legend))
    codes, colours, _ = next(iter(colourings.values()))
    for first in range(1, min(points.shape[1], 4), 2):
        names = [f"Component {first}", f"Component {first + 1}"]
        plot = plots.cells(points[:, first - 1 : first + 1], names, codes, colours)
        caption = "Coloured as the first map." if columns else ""
        pictures.append(Picture(f"Components {first} and {first + 1}", caption, plot))
    return pictures


def _columns(evidence: Evidence) -> dict[str, Column]:
    """Those that were asked for, the batches, and what a projection adds. Failing all, depth."""
    stored, result = evidence.stored, evidence.result
    columns = evidence.colours | evidence.batches
    if stored.is_projection and (label := stored.slots.named("label")) in stored.dataset.keys("obs"):
        columns[label] = read_column(stored.dataset, label)
    if result.novelty is not None:
        columns[stored.slots.named("novelty")] = result.novelty
    if not columns and result.of_counts and result.cell_intercept is not None:
        columns["relative depth"] = np.exp(result.cell_intercept)
    return columns


def _colouring(column: Column, evidence: Evidence) -> _Colouring:
    if not isinstance(column, Categories):
        return _shading(column[evidence.drawn])
    used = evidence.result.cells_used
    groups = Categories(column.codes[used], column.levels)
    shown, sizes = largest_groups(groups), group_sizes(groups)
    place = np.full(len(column.levels) + 1, -1)  # the last serves the code -1
    place[shown] = np.arange(len(shown))
    legend = [
        Key(plots.PALETTE[at], str(column.levels[level]), at + 1, sizes[level])
        for at, level in enumerate(shown)
    ]
    if rest := used.sum() - sizes[shown].sum():
        legend.append(
            Key(plots.GREY, "no label" if sizes[shown].sum() == sizes.sum() else "all others", size=rest)
        )
    return _Colouring(place[column.codes[evidence.drawn]], plots.PALETTE, legend)


def _shading(values: Array) -> _Colouring:
    present, last = np.isfinite(values), len(plots.SHADES) - 1
    if not present.any():
        return _Colouring(np.full(len(values), -1), [], [Key(plots.GREY, "no value")])
    low, high = np.percentile(values[present], [1, 99])
    levels = np.linspace(low, high, last + 1)
    codes = np.where(present, np.searchsorted((levels[1:] + levels[:-1]) / 2, values), -1)
    return _Colouring(
        codes, plots.SHADES, [Key(plots.SHADES[at], f"{levels[at]:.3g}") for at in range(0, last + 1, 3)]
    )
