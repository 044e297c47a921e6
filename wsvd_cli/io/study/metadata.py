"""A table of cell metadata, joined to a data set by cell name."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from wsvd_cli.engine.source import Array, RowSource
from wsvd_cli.errors import DataError
from wsvd_cli.events import log
from wsvd_cli.io.conventions import CELL_HEADING, squeezed
from wsvd_cli.io.dataset import Axis, Categories, Dataset, Slot
from wsvd_cli.io.failures import listed
from wsvd_cli.io.study.cell_names import CellNames, Match, match_cells
from wsvd_cli.io.study.columns import as_labels, free_name, is_missing, overlay, take
from wsvd_cli.io.study.dataset import samples_of
from wsvd_cli.io.study.labels import BARCODE, SAMPLE
from wsvd_cli.io.study.records import Column, Records, read_records
from wsvd_cli.io.text.table.orientation import is_heading

LEAST_MATCHED = 0.1  # of the cells or the rows, whichever are fewer; other runs share a few barcodes

_SAMPLE_HEADINGS = ("sample", "sampleid", "samplename", "origident", "library", "libraryid")


class WithMetadata(Dataset):
    """A data set with more obs columns. `added` must be written with any other results."""

    def __init__(self, inner: Dataset, added: dict[str, Column]) -> None:
        self.inner, self.added = inner, added
        self.name, self.shape = inner.name, inner.shape
        self.cells_in, self.corner = inner.cells_in, inner.corner
        self.annotations = inner.annotations

    @property
    def has_x(self) -> bool:
        return self.inner.has_x

    def real_cells(self) -> Array | None:
        return self.inner.real_cells()

    def labels(self, axis: Axis) -> Array:
        return self.inner.labels(axis)

    def keys(self, group: str) -> list[str]:
        return list(dict.fromkeys([*self.inner.keys(group), *(self.added if group == "obs" else ())]))

    def column(self, axis: Axis, name: str) -> Array | Categories:
        return self.added[name] if axis == "obs" and name in self.added else self.inner.column(axis, name)

    def get(self, slot: Slot) -> Any:
        return self.inner.get(slot)

    def matrix(self, layer: str | None = None) -> RowSource:
        return self.inner.matrix(layer)

    def start_saving(self, output: Path) -> None:
        self.inner.start_saving(output)

    def save(self, path: Path) -> None:
        self.inner.save(path)


def join_metadata(dataset: Dataset, path: Path) -> WithMetadata:
    """Add the table's columns to obs. Cells that have no row get missing values."""
    records = read_records(
        path, lambda fields: len(fields) > 1 and (not fields[0] or any(map(is_heading, fields)))
    )
    cells = CellNames(
        dataset.labels("obs").tolist(), *(_text(dataset, x) for x in (BARCODE, SAMPLE, "short_name"))
    )
    key, match = _best_match(records, cells)
    _check(path, dataset, records, key, match)
    found = match.rows >= 0
    table = records.take(match.rows[found].tolist()).typed([key])
    if not table:
        raise DataError(
            f"{path} holds cell names and nothing else. Give a table with a column for each fact."
        )
    new = {name: take(column, np.where(found, np.cumsum(found) - 1, -1)) for name, column in table.items()}
    added = _merged(dataset, new, path)
    log.info(f"Joined {listed(list(table))} from {path} to {found.sum():,} cells, by {match.how}.")
    if not found.all():
        first = cells.names[found.argmin()]
        log.warning(
            f"{path} has no row for {(~found).sum():,} cells, first {first!r}. Their values are missing."
        )
    return WithMetadata(dataset, added)


def _merged(dataset: Dataset, new: dict[str, Column], path: Path) -> dict[str, Column]:
    """The columns to write. The table's replace the data set's own, but never a study's samples."""
    old = {name: dataset.column("obs", name) for name in dataset.keys("obs") if name in new}
    new = {name: column for name, column in new.items() if not _says_less(column, old.get(name))}
    if SAMPLE in new and samples_of(dataset):
        new[name := free_name(SAMPLE, [*dataset.keys("obs"), *new])] = new.pop(SAMPLE)
        log.info(f"obs[{SAMPLE!r}] names the study's samples, so that column of {path} is kept as {name!r}.")
    return overlay(old, new, str(path), dataset.keys("obs"))


def _text(dataset: Dataset, name: str) -> list[str] | None:
    return as_labels(dataset.column("obs", name)).text().tolist() if name in dataset.keys("obs") else None


def _best_match(records: Records, cells: CellNames) -> tuple[int, Match]:
    """The column that names the most cells: the first, or one that is headed or filled as such."""
    headings = list(map(squeezed, records.header))
    samples = next((records.columns[headings.index(x)] for x in _SAMPLE_HEADINGS if x in headings), None)
    headed = [at for at, heading in enumerate(headings) if re.fullmatch(CELL_HEADING, heading)]
    known = {name for name in (*cells.names, *(cells.short_names or ())) if not name.isdigit()}
    naming = [at for at, column in enumerate(records.columns) if not known.isdisjoint(column[:1000])]
    matches: list[tuple[int, Match]] = []
    for key in dict.fromkeys([*headed, 0, *naming]):
        matches.append((key, match_cells(cells, records.columns[key], samples)))
        if matches[-1][1].is_complete:
            break
    return max(matches, key=lambda pair: pair[1].score)


def _check(path: Path, dataset: Dataset, records: Records, key: int, match: Match) -> None:
    names, cells = records.columns[key], dataset.labels("obs")
    if match.unclear is not None:
        line, name = records.lines[match.unclear], names[match.unclear]
        raise DataError(
            f"{path}, row {line:,}: {name!r} stands for several cells, here or in {dataset.name}. "
            "Add a column 'sample' if they are of different samples, or else remove the repeats."
        )
    if (found := (match.rows >= 0).sum()) < LEAST_MATCHED * min(len(names), len(cells)):
        raise DataError(
            f"{path} names {f'only {found:,}' if found else 'none'} of the {len(cells):,} cells of "
            f"{dataset.name}. Its names are like {names[0]!r}, and theirs like {cells[0]!r}. "
            "Put the cells' names in its first column, or in one headed 'barcode'."
        )
    if (heading := records.header[key]) and heading in cells[match.rows < 0]:
        raise DataError(f"{path} starts with the cell {heading!r}. Add a header that names its columns.")


def _says_less(new: Column, old: Column | None) -> bool:
    """Whether the data set's own column has every value of the table's."""
    return old is not None and bool(
        np.all((as_labels(new).text() == as_labels(old).text()) | is_missing(new))
    )
