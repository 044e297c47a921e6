"""Columns of obs: reading them, sampling cells by them, and how the components go with them."""

from collections.abc import Iterable, Mapping

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.errors import UsageError, suggestion
from wsvd_cli.io.dataset import Categories, Dataset

type Column = Array | Categories

MOST_DRAWN = 10_000
MOST_GROUPS = 40
_LEAST_PER_GROUP = 50


def read_column(dataset: Dataset, name: str, as_groups: bool = False) -> Column:
    """An obs column. Booleans and a few whole numbers, such as clusters, count as groups."""
    if name not in dataset.keys("obs"):
        raise UsageError(
            f"{dataset.name} has no obs column {name!r}. {suggestion(name, dataset.keys('obs'))}"
        )
    column = dataset.column("obs", name)
    if isinstance(column, Categories):
        return column
    present = np.isfinite(column)
    levels = np.unique(column[present])
    if not as_groups and (len(levels) > MOST_GROUPS or np.any(levels % 1)):
        return np.where(present, column, np.nan)
    names = [str(level).removesuffix(".0") for level in levels]
    return Categories(np.where(present, np.searchsorted(levels, column), -1), np.array(names, object))


def rows_of(column: Column, cells: Array) -> Column:
    """Those cells' part of a column."""
    return Categories(column.codes[cells], column.levels) if isinstance(column, Categories) else column[cells]


def group_sizes(groups: Categories) -> Array:
    """The number of cells at each level."""
    return np.bincount(groups.codes[groups.codes >= 0], minlength=len(groups.levels))


def largest_groups(groups: Categories) -> Array:
    """The levels that get a colour, in their own order."""
    sizes = group_sizes(groups)
    largest = np.argsort(-sizes, kind="stable")[:MOST_GROUPS]
    return np.sort(largest[sizes[largest] > 0])


def cells_to_draw(used: Array, columns: Iterable[Column]) -> Array:
    """A seeded sample in random order, topped up so that small groups can be seen."""
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(used))
    drawn = np.arange(len(shuffled)) < MOST_DRAWN
    for column in (column for column in columns if isinstance(column, Categories)):
        groups = Categories(column.codes[shuffled], column.levels)
        for level in largest_groups(groups):
            drawn[np.flatnonzero(groups.codes == level)[:_LEAST_PER_GROUP]] = True
    return shuffled[drawn]


def correlations(embedding: Array, columns: Mapping[str, Column]) -> dict[str, Array]:
    """Each component's Pearson r with numbers, or correlation ratio with groups, where that is defined."""
    found = {name: _correlations(embedding, column) for name, column in columns.items()}
    return {name: r for name, r in found.items() if r is not None}


def _correlations(embedding: Array, column: Column) -> Array | None:
    """The ratio is adjusted for the number of groups, so that many small ones do not score by chance."""
    present = column.codes >= 0 if isinstance(column, Categories) else np.isfinite(column)
    if present.sum() < 3:
        return None
    centred = embedding[present] - embedding[present].mean(axis=0, dtype=np.float64)
    unit = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
    if not isinstance(column, Categories):
        values = column[present] - column[present].mean(dtype=np.float64)
        return values @ unit / np.linalg.norm(values) if np.ptp(values) > 0 else None
    _, codes, sizes = np.unique(column.codes[present], return_inverse=True, return_counts=True)
    if not 1 < len(sizes) < len(codes):
        return None
    between = np.array([(np.bincount(codes, component) ** 2 / sizes).sum() for component in unit.T])
    return np.sqrt(np.maximum(1 - (1 - between) * (len(codes) - 1) / (len(codes) - len(sizes)), 0))
