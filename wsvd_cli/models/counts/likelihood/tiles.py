"""A block's counts, sorted into the tiles that the kernels work on."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from wsvd_cli.engine.jit import kernel
from wsvd_cli.engine.simd.vectors import aligned, from_panels, load, store, to_panels
from wsvd_cli.engine.source import Array, Rows, csr_parts
from wsvd_cli.models.counts.likelihood.dispersion import count_table

TILE = 128
STRIP = 16  # rows of a tile that are worked on at a time, in the first level of cache
BINS = 2 * TILE // STRIP
LANES = 32  # entries to a vector
_LARGE_COUNT = np.float32(500)  # above it, float32 would lose the likelihood's last digits
_TALLIED = 32  # counts below this are tallied in a dense table


class Tiles(NamedTuple):
    """The non-zero counts of some cells, tile after tile along each band of `TILE` cells.

    A tile has `BINS` runs of them: for each of its strips, the ordinary counts and then the large ones.
    The methods are those of `PlainCounts`.
    """

    n_cells: int
    n_genes: int
    starts: Array  # of the runs
    places: Array  # within the tile: cell × TILE + gene
    values: Array  # followed by a vector of zeros, so that the last of them can be loaded as one

    @property
    def n_across(self) -> int:
        return -(-self.n_genes // TILE)

    def take(self, wanted: Array) -> Self:
        """The cells marked in `wanted`."""
        row, n_cells = np.where(wanted, wanted.cumsum() - 1, -1), int(wanted.sum())
        starts = np.zeros(BINS * self.n_across * -(-n_cells // TILE) + 3, np.int64)
        places, counts = _take(self.starts, self.places, self.values, self.n_across, row, starts)
        return type(self)(n_cells, self.n_genes, starts[:-2], places, counts)

    def count_table(self) -> sparse.csr_array:
        small = np.zeros((self.n_across * TILE, _TALLIED + 1), np.float32)
        _tally(self.starts, self.places, self.values, self.n_across, small)
        small[:, :2] = 0
        small_genes, small_counts = np.nonzero(small)
        rest = np.flatnonzero(self.values >= _TALLIED)
        tile = (np.searchsorted(self.starts, rest, side="right") - 1) // BINS
        genes = tile % self.n_across * TILE + self.places[rest] % TILE
        return count_table(
            np.append(small_genes, genes),
            np.append(small_counts, self.values[rest]),
            np.append(small[small_genes, small_counts], np.ones(len(rest))),
            self.n_genes,
        )

    def detected(self, column: Array, wanted: Array) -> sparse.csr_array:
        cells, columns = np.empty((2, len(self.places) + 1), np.int32)
        count = _detect(self.starts, self.places, self.values, self.n_across, column, wanted, cells, columns)
        shape = self.n_cells, int(column.max()) + 1
        return sparse.csr_array((np.ones(count, np.int8), (cells[:count], columns[:count])), shape)

    def clipped(self, cell_scale: Array, gene_scale: Array, cell_limit: Array, gene_limit: Array) -> Array:
        values = np.empty(len(self.places), np.float32)
        cells = np.stack([cell_scale, cell_limit], axis=1, dtype=np.float32)
        genes = np.stack([gene_scale, gene_limit], axis=1, dtype=np.float32)
        _clip(self.starts, self.places, self.values, self.n_across, cells, genes, values)
        return values

    def times(self, values: Array, matrix: Array, *, transposed: bool = False) -> Array:
        panels = to_panels(matrix, LANES)
        results = aligned(len(panels), self.n_genes if transposed else self.n_cells, LANES)
        for by_cell, by_gene in zip(*((panels, results) if transposed else (results, panels)), strict=True):
            _times(self.starts, self.places, values, self.n_across, transposed, by_cell, by_gene)
        return from_panels(results, matrix.shape[1])

    def by_level(self, values: Array, cell_weight: Array, level: Array, n_levels: int) -> Array:
        totals = np.zeros((self.n_across, n_levels, TILE), np.float32)
        _by_level(self.starts, self.places, values, cell_weight.astype(np.float32).ravel(), level, totals)
        return from_panels(totals, self.n_genes)


def sort_into_tiles(rows: Rows, position: Array, n_genes: int) -> Tiles:
    offsets, columns, values = csr_parts(rows)
    n_cells, n_across = rows.shape[0], -(-n_genes // TILE)
    starts = np.zeros(BINS * n_across * -(-n_cells // TILE) + 3, np.int64)
    places, counts = np.empty(len(values), np.uint16), np.empty(len(values), np.float32)
    _sort(offsets, columns, values, position.astype(np.int32), n_across, starts, places, counts)
    places.resize(starts[-3], refcheck=False)
    counts.resize(starts[-3] + LANES, refcheck=False)
    counts[-LANES:] = 0
    return Tiles(n_cells, n_genes, starts[:-2], places, counts)


@kernel
def _sort(
    offsets: Array,
    columns: Array,
    values: Array,
    position: Array,
    n_across: int,
    starts: Array,
    places: Array,
    counts: Array,
) -> None:
    """A counting sort: one round to size the bins, one to fill them."""
    for filling in range(2):
        for cell in range(len(offsets) - 1):
            first_bin = cell // TILE * n_across * BINS + cell % TILE // STRIP * 2
            first_place = cell % TILE * TILE
            for at in range(np.uint64(offsets[cell]), np.uint64(offsets[cell + 1])):
                gene = position[np.uint32(columns[at])]
                # Entries that are left out overwrite one place at the end, which is cheaper than a branch.
                kept = first_bin + gene // TILE * BINS + (values[at] > _LARGE_COUNT)
                slot = np.uint64((kept if gene >= 0 else len(starts) - 3) + 2 - filling)
                if filling:
                    to = np.uint64(starts[slot])
                    places[to], counts[to] = first_place + gene % TILE, values[at]
                starts[slot] += gene >= 0
        if not filling:
            for later in range(1, len(starts)):
                starts[later] += starts[later - 1]


@kernel
def _take(
    starts: Array, places: Array, counts: Array, n_across: int, row: Array, new_starts: Array
) -> tuple[Array, Array]:
    """The counting sort again, of the cells that have a `row`."""
    new_places, new_counts = places[:0], counts[:0]
    for filling in range(2):
        for run in range(len(starts) - 1):
            top, across = run // BINS // n_across * TILE, run // BINS % n_across
            for at in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
                if row[np.uint64(top + places[at] // TILE)] >= 0:
                    cell = row[np.uint64(top + places[at] // TILE)]
                    strip = (cell // TILE * n_across + across) * BINS + cell % TILE // STRIP * 2
                    slot = np.uint64(strip + run % 2 + 2 - filling)
                    if filling:
                        to = np.uint64(new_starts[slot])
                        new_places[to], new_counts[to] = cell % TILE * TILE + places[at] % TILE, counts[at]
                    new_starts[slot] += 1
        if not filling:
            for later in range(1, len(new_starts)):
                new_starts[later] += new_starts[later - 1]
            new_places = np.empty(new_starts[-1], np.uint16)
            new_counts = np.zeros(new_starts[-1] + LANES, np.float32)
    return new_places, new_counts


@kernel
def _tally(starts: Array, places: Array, counts: Array, n_across: int, table: Array) -> None:
    for tile in range(len(starts) // BINS):
        left = tile % n_across * TILE
        for at in range(np.uint64(starts[BINS * tile]), np.uint64(starts[BINS * tile + BINS])):
            if counts[at] < _TALLIED:
                gene, whole = np.uint64(left + places[at] % TILE), np.uint32(counts[at])
                fraction = counts[at] - np.float32(whole)
                table[gene, whole] += np.float32(1) - fraction
                table[gene, whole + np.uint32(1)] += fraction


@kernel
def _detect(
    starts: Array,
    places: Array,
    counts: Array,
    n_across: int,
    column: Array,
    wanted: Array,
    cells: Array,
    columns: Array,
) -> int:
    """Each entry is written, and the next overwrites it unless it is kept, which is cheaper than a branch."""
    kept = 0
    for tile in range(len(starts) // BINS):
        top, left = tile // n_across * TILE, tile % n_across * TILE
        for at in range(np.uint64(starts[BINS * tile]), np.uint64(starts[BINS * tile + BINS])):
            cell, to = np.uint64(top + places[at] // TILE), column[np.uint64(left + places[at] % TILE)]
            cells[np.uint64(kept)], columns[np.uint64(kept)] = cell, to
            kept += wanted[cell] & (to >= 0) & (counts[at] > 0)
    return kept


@kernel
def _clip(
    starts: Array, places: Array, counts: Array, n_across: int, cells: Array, genes: Array, values: Array
) -> None:
    for tile in range(len(starts) // BINS):
        top, left = tile // n_across * TILE, tile % n_across * TILE
        for at in range(np.uint64(starts[BINS * tile]), np.uint64(starts[BINS * tile + BINS])):
            cell, gene = np.uint64(top + places[at] // TILE), np.uint64(left + places[at] % TILE)
            limit = np.float32(1) + cells[cell, 1] * genes[gene, 1]
            values[at] = min(counts[at] * cells[cell, 0] * genes[gene, 0], limit)


@kernel
def _by_level(
    starts: Array, places: Array, values: Array, weight: Array, level: Array, totals: Array
) -> None:
    for tile in range(len(starts) // BINS):
        top, across = tile // len(totals) * TILE, tile % len(totals)
        for at in range(np.uint64(starts[BINS * tile]), np.uint64(starts[BINS * tile + BINS])):
            cell = np.uint64(top + places[at] // TILE)
            totals[across, np.uint32(level[cell]), places[at] % TILE] += weight[cell] * values[at]


@kernel
def _times(
    starts: Array, places: Array, values: Array, n_across: int, to_genes: bool, by_cell: Array, by_gene: Array
) -> None:
    """A cell's counts in a tile lie together, so its row stays in a register while they are gone through."""
    for tile in range(len(starts) // BINS):
        cells, genes = by_cell[tile // n_across * TILE :], by_gene[tile % n_across * TILE :]
        at, last = np.uint64(starts[BINS * tile]), np.uint64(starts[BINS * tile + BINS])
        while at < last:
            cell = places[at] // TILE
            row = load(cells, cell * LANES, LANES)
            while at < last and places[at] // TILE == cell:
                gene = places[at] % TILE * LANES
                if to_genes:
                    store(genes, gene, load(genes, gene, LANES) + values[at] * row)
                else:
                    row += values[at] * load(genes, gene, LANES)
                at += np.uint64(1)
            store(cells, cell * LANES, row)
