"""The values of some of the cells. The sample is bounded, so its cost does not grow with the data."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from wsvd_cli.api.matrix import other_matrices
from wsvd_cli.api.storage.origin import Origin
from wsvd_cli.api.storage.reading import Stored
from wsvd_cli.engine.source import Array, Rows, RowSource, csr_parts
from wsvd_cli.errors import DataError
from wsvd_cli.models.result import Result

MOST_READ = 5000
_MOST_ENTRIES = 2**24
_RUN = 50  # cells read from the matrix at a time

DEPTH, OBSERVED = "log₁₀ total count", "number of values observed"
MITOCHONDRIAL, RIBOSOMAL = "mitochondrial share", "ribosomal share"
_FAMILIES = {  # by symbol, perhaps after a genome's prefix
    MITOCHONDRIAL: re.compile(r"(^|_)mt[-.:]", re.IGNORECASE),
    RIBOSOMAL: re.compile(r"(^|_)rp[ls]-?(\d+[axy]?\d?|p[012]|a)$", re.IGNORECASE),
}


@dataclass(frozen=True)
class Sample:
    """Rows of the fitted matrix, in random order."""

    cells: Array
    rows: Rows

    @classmethod
    def of(cls, source: RowSource, used: Array) -> Sample:
        """The cells that were used: all, or if there are many, short runs evenly spread over the file."""
        most = min(MOST_READ, _MOST_ENTRIES * len(used) // max(source.stored, 1))
        starts = np.unique(np.flatnonzero(used) // _RUN) * _RUN
        picks = np.linspace(0, len(starts) - 1, max(most // _RUN, 4)).round().astype(int)
        runs = [(start, min(start + _RUN, len(used))) for start in starts[np.unique(picks)].tolist()]
        parts, cells = [source.read(*run) for run in runs], np.concatenate([np.arange(*run) for run in runs])
        rows = np.concatenate(parts) if isinstance(parts[0], np.ndarray) else sparse.vstack(parts, "csr")
        order = np.random.default_rng(0).permutation(np.flatnonzero(used[cells]))
        return cls(cells[order], rows[order])

    def observed(self) -> dict[str, Array]:
        """What stands for depth where the values are not counts."""
        return {OBSERVED: (self._present() != 0).sum(axis=1)}

    def depth_and_shares(self, symbols: Array, counted: Array | None) -> dict[str, Array]:
        """Each cell's total over the `counted` genes, and the share of it in each family of genes."""
        rows = self._present()
        total = rows.sum(axis=1) if counted is None else rows @ counted.astype(np.float32)
        total = np.where(total > 0, total, np.nan)
        found = {DEPTH: np.log10(total)}
        for name, pattern in _FAMILIES.items():
            members = np.array([bool(pattern.search(symbol)) for symbol in symbols], np.float32)
            found[name] = rows @ members / total
        return found

    def _present(self) -> sparse.csr_array:
        offsets, columns, values = csr_parts(self.rows)
        return sparse.csr_array((np.where(np.isfinite(values), values, 0), columns, offsets), self.rows.shape)


def read_sample(stored: Stored, result: Result) -> Sample | None:
    """From the matrix that was fitted, wherever it has been moved; None if it is gone."""
    dataset, was = stored.dataset, stored.params.get("layer")
    is_whole = result.of_counts and not stored.params.get("allow_fractional")
    origin = Origin(is_whole) if stored.is_projection else stored.origin()
    for layer in [was, *other_matrices(dataset, was)]:
        with suppress(DataError):
            if origin.matches(source := dataset.matrix(layer)):
                return Sample.of(source, result.cells_used)
    return None
