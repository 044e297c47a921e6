"""The numbers behind the report. Samples of the cells keep their cost apart from the size of the data."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import Array, RowSource, csr_parts
from wsvd_cli.errors import UsageError, suggestion
from wsvd_cli.io.dataset import Categories, Dataset

type Column = Array | Categories

MOST_CELLS = 10_000
MOST_GROUPS = 40
_RUN = 100  # cells read from the matrix at a time
_LEAST_PER_GROUP = 50


@dataclass(frozen=True)
class Depth:
    """How much was seen of some cells."""

    cells: Array
    total: Array
    detected: Array  # entries that are neither zero nor missing


def measure_depth(source: RowSource, used: Array) -> Depth:
    """Read the cells that were used: all, or if there are many, short runs evenly spread over the file."""
    starts = np.unique(np.flatnonzero(used) // _RUN) * _RUN
    starts = starts[np.unique(np.linspace(0, len(starts) - 1, MOST_CELLS // _RUN).round().astype(int))]
    cells, total, detected = [], [], []
    for start in starts.tolist():
        stop = min(start + _RUN, len(used))
        offsets, columns, values = csr_parts(source.read(start, stop))
        values = np.where(np.isfinite(values), values, 0)
        rows = sparse.csr_array((values, columns, offsets), shape=(stop - start, source.shape[1]))
        rows = rows[used[start:stop]]
        cells.append(start + np.flatnonzero(used[start:stop]))
        total.append(rows.sum(axis=1))
        detected.append((rows != 0).sum(axis=1))
    return Depth(np.concatenate(cells), np.concatenate(total), np.concatenate(detected))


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


def cells_to_draw(used: Array, column: Column | None) -> Array:
    """A seeded sample in random order, topped up so that small groups can be seen."""
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(used))
    drawn = np.arange(len(shuffled)) < MOST_CELLS
    if isinstance(column, Categories):
        groups = Categories(column.codes[shuffled], column.levels)
        for level in largest_groups(groups):
            drawn[np.flatnonzero(groups.codes == level)[:_LEAST_PER_GROUP]] = True
    return shuffled[drawn]


def correlations(scores: Array, column: Column) -> Array | None:
    """Each component's Pearson r with numbers, or correlation ratio with groups; None if undefined.

    The ratio is adjusted for the number of groups, so that many small ones do not score by chance.
    """
    present = column.codes >= 0 if isinstance(column, Categories) else np.isfinite(column)
    if present.sum() < 3:
        return None
    centred = scores[present] - scores[present].mean(axis=0, dtype=np.float64)
    unit = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
    if not isinstance(column, Categories):
        values = column[present] - column[present].mean(dtype=np.float64)
        return values @ unit / np.linalg.norm(values) if np.ptp(values) > 0 else None
    _, codes, sizes = np.unique(column.codes[present], return_inverse=True, return_counts=True)
    if not 1 < len(sizes) < len(codes):
        return None
    between = np.array([(np.bincount(codes, component) ** 2 / sizes).sum() for component in unit.T])
    return np.sqrt(np.maximum(1 - (1 - between) * (len(codes) - 1) / (len(codes) - len(sizes)), 0))
