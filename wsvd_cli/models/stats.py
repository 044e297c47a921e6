"""One pass over a matrix that finds what kind of values it holds, and its totals."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wsvd_cli.engine.jit import kernel
from wsvd_cli.engine.source import Array, Rows, RowSource, csr_parts, first_large_decimal
from wsvd_cli.engine.sweep import Runner, Sums

_ODDITIES = ("missing", "infinite", "negative", "fractional")
_LOGS = np.log(np.arange(256).clip(1))


class Entry(NamedTuple):
    """A place in the matrix and what it holds."""

    cell: int
    gene: int
    value: float


@dataclass(frozen=True)
class MatrixStats:
    """Totals over the positive, finite entries, and the first entry of each kind that a count is not."""

    cell_total: Array
    gene_total: Array
    gene_cells: Array  # the number of cells in which the gene is positive
    sum_y_log_share: Array  # Σ_i y_ij log(y_ij / cell_total_i)
    sum_pairs_share: Array  # Σ_i y_ij (y_ij − 1) / cell_total_i
    cell_entry: Array  # one entry of each cell, as if at random: its gene, or −1, and its value
    missing: Entry | None
    infinite: Entry | None
    negative: Entry | None
    fractional: Entry | None

    @property
    def is_counts(self) -> bool:
        """Whether every entry is present, whole and non-negative."""
        return not (self.missing or self.infinite or self.negative or self.fractional)


def measure_matrix(runner: Runner, source: RowSource, genes: Array | None = None) -> MatrixStats:
    """Look at every value of `source`. With a mask `genes`, the totals leave out the other columns."""
    counted = np.ones(source.shape[1], bool) if genes is None else np.require(genes, bool, ["C", "W"])
    blocks = runner.load([source], _entries, keep=False)
    _, sums = runner.sweep(blocks, _survey_block, counted)
    first: dict[str, Entry | None] = dict.fromkeys(_ODDITIES)
    for (start, _), found in zip(blocks.spans, sums["odd"], strict=True):
        for kind, (cell, gene, value) in zip(_ODDITIES, found, strict=True):
            if cell >= 0 and first[kind] is None:
                first[kind] = Entry(start + int(cell), int(gene), float(value))
    total, cells, entropy, pairs = np.ascontiguousarray(sums["genes"].T)
    return MatrixStats(
        np.concatenate(sums["cell_total"]),
        total,
        cells,
        entropy,
        pairs,
        np.concatenate(sums["entry"]),
        **first,
    )


class _Entries(NamedTuple):
    offsets: Array
    columns: Array
    values: Array  # float32
    rounded: tuple[int, int, float] | None  # the first entry that is whole only by rounding


def _entries(rows: Rows) -> _Entries:
    """As `csr_parts`, but a well-filled block keeps its zeros, which cost less to look at than to remove."""
    dtype = np.float64 if rows.dtype == np.float64 else np.float32
    if not isinstance(rows, np.ndarray) or 3 * np.count_nonzero(rows[::16]) < rows[::16].size:
        offsets, columns, values = csr_parts(rows, dtype)
    else:
        height, width = rows.shape
        offsets, columns = np.arange(height + 1) * width, np.tile(np.arange(width, dtype=np.int32), height)
        values = np.require(rows, dtype, ["C", "W"]).ravel()
    at = first_large_decimal(values) if rows.dtype.kind == "f" else None
    rounded = (
        None if at is None else (int(np.searchsorted(offsets, at, "right")) - 1, columns[at], values[at])
    )
    return _Entries(offsets, columns, values.astype(np.float32, copy=False), rounded)


def _survey_block(parts: _Entries, _: None, counted: Array) -> tuple[None, Sums]:
    cell_total, genes = np.zeros(len(parts.offsets) - 1), np.zeros((len(counted), 4))
    odd = np.full((len(_ODDITIES), 3), -1.0)
    entry = np.full((len(cell_total), 2), -1.0)
    _tally(*parts[:3], counted, cell_total, genes, odd, entry)
    if parts.rounded and odd[-1, 0] < 0:
        odd[-1] = parts.rounded
    return None, {"entry": [entry], "cell_total": [cell_total], "genes": genes, "odd": [odd]}


@kernel
def _tally(
    offsets: Array,
    columns: Array,
    values: Array,
    counted: Array,
    cell_total: Array,
    genes: Array,
    odd: Array,
    entry: Array,
) -> None:
    for cell in range(len(cell_total)):
        first, last = np.uint64(offsets[cell]), np.uint64(offsets[cell + 1])
        total, whole = 0.0, True
        for at in range(first, last):
            y = values[at]
            total += y if (y > 0) & (y < np.inf) & counted[np.uint32(columns[at])] else 0.0
            whole &= (y >= 0) & (y < np.inf) & (y == np.floor(y))
        cell_total[cell], log_total, per_total = total, np.log(total), 1 / max(total, 1e-300)
        shuffle = np.int64(min(16 * total, 2.0**30)) * 1640531527
        least = np.int64(0x100000000)
        for at in range(first, last):
            y, gene = np.float64(values[at]), np.uint32(columns[at])
            if y > 0 and y < np.inf and counted[gene]:
                genes[gene, 0] += y
                genes[gene, 1] += 1
                place = (np.int64(gene) * 2654435761 + shuffle) & 0xFFFFFFFF
                if place < least:
                    least = place
                    entry[cell, 0], entry[cell, 1] = gene, y
                genes[gene, 2] += y * ((_LOGS[int(y)] if whole and y < len(_LOGS) else np.log(y)) - log_total)
                genes[gene, 3] += y * max(y - 1, 0.0) * per_total
            if not whole and not (y >= 0 and y < np.inf and y == np.floor(y)):
                kind = 0 if y != y else 1 if abs(y) == np.inf else 2 if y < 0 else 3
                if odd[kind, 0] < 0:
                    odd[kind, 0], odd[kind, 1], odd[kind, 2] = cell, gene, y
