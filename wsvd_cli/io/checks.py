"""What must hold of a matrix before memory is set aside for it or a kernel indexes by it."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from wsvd_cli.engine.pool import threaded
from wsvd_cli.engine.source import Array, MemorySource, RowSource, as_sparse, first_large_decimal
from wsvd_cli.errors import DataError

MAX_CELLS = 500_000_000
MAX_GENES = 50_000_000
_SAMPLE_CELLS = 256


def check_shape(name: str, shape: tuple[int, ...]) -> None:
    """Refuse a cells × genes shape that is empty or beyond any real experiment."""
    n_cells, n_genes = shape
    described = f"{n_cells:,} cells × {n_genes:,} genes"
    if min(shape) < 1:
        raise DataError(f"{name} is empty: it holds {described}.")
    if n_cells > MAX_CELLS or n_genes > MAX_GENES:
        raise DataError(
            f"{name} claims {described}, beyond the limits of {MAX_CELLS:,} cells and {MAX_GENES:,} genes. "
            "Check that the file is not damaged."
        )


def value_type(name: str, dtype: Any) -> np.dtype[Any]:
    """The native type, known to scipy's sparse matrices, that holds values stored as `dtype`."""
    if dtype.kind not in "biuf":
        raise DataError(
            f"{name} holds values of type {dtype}, not real numbers. Save it as a numeric matrix."
        )
    return np.dtype(np.float32) if dtype.str[1:] == "f2" else dtype.newbyteorder("=")


def checked_offsets(name: str, offsets: Array, n_rows: int, n_entries: int) -> Array:
    """The `indptr` of a compressed matrix, or of some of its rows, as int64."""
    if offsets.dtype.kind not in "iuf" or offsets.shape != (n_rows + 1,):
        raise damaged(name, f"it has {offsets.size:,} offsets where its shape needs {n_rows + 1:,}")
    offsets = offsets.astype(np.int64)
    if offsets[0] < 0 or offsets[-1] > n_entries or (offsets[1:] < offsets[:-1]).any():
        raise damaged(name, f"its offsets do not rise from 0 to its {n_entries:,} entries")
    return offsets


def checked_csr(name: str, values: Array, indices: Array, offsets: Array, width: int) -> sparse.csr_array:
    """A matrix whose indices are in range, from `offsets` that are checked already and start at 0."""
    if indices.size and not _in_range(indices, width):
        wrong = indices[~((indices >= 0) & (indices < width))][0]
        raise damaged(name, f"it holds the sparse index {wrong}, outside 0 to {width - 1:,}")
    index_type = sparse.get_index_dtype(maxval=max(width, len(offsets), len(indices)))
    values = values.astype(value_type(name, values.dtype), copy=False)
    parts = values, indices.astype(index_type, copy=False), offsets.astype(index_type, copy=False)
    return sparse.csr_array(parts, shape=(len(offsets) - 1, width))


def canonical(matrix: sparse.csr_array, threads: int = 1) -> sparse.csr_array:
    """Sort each row's indices, in place, and add up repeated entries.

    Every sum then runs in the same order, whichever tool wrote the file.
    """
    if matrix.has_canonical_format:
        return matrix
    whole = MemorySource(matrix)
    spans = pairwise(np.linspace(0, matrix.shape[0], 4 * threads + 1).astype(int).tolist())
    if all(list(threaded(_sort_distinct, (whole.read(*span) for span in spans), threads))):
        matrix.has_canonical_format = True
        return matrix
    summed = matrix.astype(np.result_type(matrix.dtype, np.float32))  # small integers would wrap round
    summed.sum_duplicates()
    return summed


def starts_with_counts(source: RowSource) -> bool:
    """Whether the first rows hold whole numbers from 0 up, and not only zeros."""
    values = as_sparse(source.read(0, min(_SAMPLE_CELLS, source.shape[0]))).data
    are_whole = np.all((values >= 0) & (values == np.floor(values))) and first_large_decimal(values) is None
    return bool(values.any() and are_whole)


def damaged(name: str, fault: str) -> DataError:
    """The error for a matrix whose parts contradict each other."""
    return DataError(f"{name} is damaged: {fault}. Write it again from its source.")


def _in_range(indices: Array, width: int) -> bool:
    if indices.dtype.kind == "i" and indices.itemsize >= 4:  # one pass: as unsigned, a negative is huge
        return indices.view(indices.dtype.str.replace("i", "u")).max() < width
    return 0 <= indices.min() <= indices.max() < width


def _sort_distinct(rows: Any) -> bool:
    rows.sort_indices()
    return rows.has_canonical_format
