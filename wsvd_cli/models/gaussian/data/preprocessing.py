"""From rows as they are stored to the blocks that the fits work on."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import Array, Rows, as_sparse, dense
from wsvd_cli.models.gaussian.data import logged_counts
from wsvd_cli.models.gaussian.data.block import Background, Block, CountBlock, stored_values, with_data

_SCATTERED_BELOW = 0.08  # the share of entries observed under which sparse products beat BLAS
_FULL_ABOVE = 0.25  # the share of entries stored over which sparse standard errors are made dense


@dataclass(frozen=True)
class Preprocessing:
    """Which columns to take, and what their values mean."""

    columns: Array
    zeros_missing: bool = False
    depth: logged_counts.Depth | None = None  # with it, values are normalised and logged
    poisson: Array | None = None  # s² for each level of depth and each column taken
    weighted: bool = False  # whether any observed value has a standard error above 0
    shift: Array | None = None  # taken off each column, so that sums of squares do not cancel
    dtype: type = np.float64
    intensities: bool = False  # whether values are taken to base-2 logarithms, with 0 as missing
    has_offsets: bool = False  # for cells or batches; sparse blocks with gaps are then made dense

    def gene_factor(self, sigma2: Array) -> Array:
        """What the blocks' weights must be multiplied by."""
        return np.ones_like(sigma2) if self.weighted else 1 / sigma2

    def background(self, sigma2: Array) -> Background:
        """The background's weights, before `gene_factor`."""
        if self.poisson is not None:
            return Background(1 / (self.poisson + sigma2))
        # σ² may be 0 only where no s is, and then no block stands on this row.
        return Background(1 / np.where(self.weighted & (sigma2 > 0), sigma2, 1)[None])

    def values(self, rows: Rows) -> tuple[Rows, Array | None]:
        """The columns on the model's scale, and each cell's size if they are logged."""
        if self.intensities:
            taken = dense(self.select(rows))
            return np.log2(taken, out=np.full(taken.shape, np.nan), where=taken > 0, dtype=float), None
        if self.depth is None:
            return self.select(rows), None
        rows = as_sparse(rows)
        values, sizes = as_sparse(self.select(rows)), self.depth.sizes(_without_nan(rows))
        scale: Array = np.repeat(1 / np.where(sizes > 0, sizes, 1), np.diff(values.indptr)).astype(self.dtype)
        return with_data(values, np.log1p(values.data * scale)), sizes

    def select(self, rows: Rows) -> Rows:
        """The columns as floats. A sparse result is a copy, a dense one perhaps not."""
        dtype = rows.dtype if rows.dtype in (np.float32, np.float64) else np.float64
        if not isinstance(rows, np.ndarray):
            taken = rows[:, self.columns]
            return with_data(taken, taken.data.astype(dtype, copy=False))
        if not np.array_equal(self.columns, np.arange(rows.shape[1])):
            rows = rows.take(self.columns, axis=1)
        return np.ascontiguousarray(rows, dtype)

    def dense(self, rows: Rows, errors: Rows | None = None) -> tuple[Array, Array]:
        """Values, NaN where missing, and their s², infinite where missing. Neither is shifted."""
        values, sizes = self.values(rows)
        values = dense(values)
        if self.poisson is not None and sizes is not None:
            variance = self.poisson[logged_counts.level(np.where(sizes > 0, sizes, 1))]
        else:
            errors = self._errors(errors, values)
            variance = np.zeros(values.shape) if errors is None else _variance(dense(errors))
        missing = self._missing(values) | (variance == np.inf)
        if sizes is not None:
            missing[sizes == 0] = True
        return np.where(missing, np.nan, values), np.where(missing, np.inf, variance)

    def block(self, rows: Rows, errors: Rows | None = None, batch: Array | None = None) -> Block:
        """The block for these rows of the matrix, of its standard errors and of the cells' batches."""
        values, sizes = self.values(rows)
        errors = self._errors(errors, values)
        if isinstance(values, np.ndarray):
            block = self._from_dense(values, errors)
        elif self.zeros_missing:
            block = self._from_observed(values, errors)
        elif self._stays_sparse(values, errors):
            block = self._from_sparse(values, errors, sizes)
        else:
            block = self._from_dense(self.dense(rows)[0], errors)
        block = block if self.weighted else block.with_fixed_weights()
        return block if batch is None else replace(block, batch=batch[block.used])

    def weighted_block(self, values: Array, variance: Array, batch: Array | None) -> Block:
        """A block with a weight for every entry, from arrays such as `dense` gives."""
        observed = variance < np.inf
        used = observed.any(axis=1)
        values = np.where(observed, values - (0 if self.shift is None else self.shift), 0)
        values, variance = values[used].astype(self.dtype), variance[used].astype(self.dtype)
        return Block(
            used, values, None, False, variance, variance, batch=None if batch is None else batch[used]
        )

    def _errors(self, errors: Rows | None, values: Rows) -> Rows | None:
        """The standard errors on the model's scale; for logarithms, to first order."""
        if errors is None:
            return None
        errors = self.select(errors)
        return dense(errors) / (np.log(2) * np.exp2(dense(values))) if self.intensities else errors

    def _stays_sparse(self, values: sparse.csr_array, errors: Rows | None) -> bool:
        if self.has_offsets:
            return errors is None and not np.isnan(values.data).any()
        return errors is None or errors.size < _FULL_ABOVE * values.shape[0] * values.shape[1]

    def _missing(self, values: Array) -> Array:
        return np.isnan(values) | (values == 0) if self.zeros_missing else np.isnan(values)

    def _from_dense(self, values: Array, errors: Rows | None) -> Block:
        observed = ~self._missing(values)
        if errors is not None:
            errors = dense(errors)
            observed &= errors < np.inf
        if np.count_nonzero(observed) < _SCATTERED_BELOW * observed.size:
            places = as_sparse(observed)
            return self._from_observed(with_data(places, values[observed]), errors)
        used = np.asarray(observed.any(axis=1))
        rows = slice(None) if used.all() else used
        observed = observed[rows]
        shifted: Array = np.empty(observed.shape, self.dtype)
        np.subtract(values[rows], 0 if self.shift is None else self.shift, out=shifted, casting="same_kind")
        # Branch-free: a mask that is half true defeats the predictor in np.where.
        bits = shifted.view(f"i{shifted.itemsize}")
        bits *= observed
        if self.weighted and errors is not None:
            variance = np.where(observed, _variance(errors[rows], self.dtype), np.inf)
            return Block(used, shifted, None, False, variance, variance)
        if observed.all():
            return Block(used, shifted, np.zeros(len(observed), np.intp), True, None, None)
        first, group = _patterns(observed)
        return Block(used, shifted, group, False, observed[first], None)

    def _from_observed(self, values: sparse.csr_array, errors: Rows | None) -> Block:
        """Only stored entries are observed."""
        variance = _variance(_at_stored(errors, values), self.dtype)
        observed = ~self._missing(values.data) & (variance < np.inf)
        offsets = np.append(0, np.cumsum(observed))[values.indptr]
        used = np.diff(offsets) > 0
        columns, data = values.indices[observed], values.data[observed]
        if self.shift is not None:
            data = data - self.shift[columns]
        parts = (data.astype(self.dtype), columns, np.append(0, offsets[1:][used]).astype(columns.dtype))
        kept, variance = sparse.csr_array(parts, shape=(used.sum(), values.shape[1])), variance[observed]
        return Block(used, kept, None, False, with_data(kept, variance), variance)

    def _from_sparse(self, values: sparse.csr_array, errors: Rows | None, sizes: Array | None) -> Block:
        """Entries that are not stored are observed zeros, which rules out a shift."""
        used = np.ones(values.shape[0], bool) if sizes is None else sizes > 0
        values = with_data(values, values.data.astype(self.dtype, copy=False))
        if self.poisson is not None and sizes is not None:
            return CountBlock.of(
                used, values if used.all() else values[used], logged_counts.level(sizes[used]), self.poisson
            )
        own = with_data(values, np.where(np.isnan(values.data), np.inf, 0)).copy()
        own.eliminate_zeros()
        if errors is not None:
            own += with_data(errors, _variance(stored_values(errors)))
        used &= (own == np.inf).sum(axis=1) < values.shape[1]
        values, own = values[used], own[used]
        variance: Array = _at_stored(own, values).astype(self.dtype)
        values.data[variance == np.inf] = 0
        block = Block(used, values, None, True, own.astype(self.dtype), variance)
        return block if own.nnz else replace(block, group=np.zeros(used.sum(), np.intp), own=None)


def _patterns(observed: Array) -> tuple[Array | slice, Array | None]:
    """One row for each pattern of missing entries, and each row's pattern; unless few rows share one."""
    bits = np.packbits(observed, axis=1)
    _, first, group = np.unique(
        bits.view(f"V{bits.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    return (first, group) if len(first) < 0.9 * len(observed) else (slice(None), None)


def _variance(errors: Array, dtype: type = np.float64) -> Array:
    with np.errstate(over="ignore"):
        return np.fmin(np.square(errors, dtype=dtype), np.inf)


def _at_stored(matrix: Rows | None, places: sparse.csr_array) -> Array:
    if matrix is None or matrix.size == 0 or places.nnz == 0:
        return np.zeros(places.nnz, np.float32)
    return matrix[np.repeat(np.arange(places.shape[0]), np.diff(places.indptr)), places.indices]


def _without_nan(rows: sparse.csr_array) -> sparse.csr_array:
    return with_data(rows, np.nan_to_num(rows.data)) if np.isnan(rows.data).any() else rows
