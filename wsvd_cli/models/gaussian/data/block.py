"""A block of cells in the form that the fits work on: values, and weights that rows share where they can.

Rows with the same weights form a *group*. The weights of the groups are the sum of two parts:

- the *background*, a few dense rows known to every block: one row for complete data, or a row for each
  level of depth for counts;
- the block's *own* part, dense or sparse. Over a background it holds only the departures from it.

So complete data costs its stored entries times k, and scattered data its observed entries times k².
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import Array, Rows
from wsvd_cli.models.gaussian.data.products import Levelled, Operand, times, transposed_times, weigh_stored


@dataclass(frozen=True)
class Block:
    """The cells of a block that have something observed."""

    used: Array  # which of the block's rows these are
    values: Rows  # 0 where missing
    group: Array | None  # None: each row is a group. Without an own part, a row of the background.
    background: bool
    own: Rows | None  # s², infinite where missing; or fixed weights if `variance` is None
    variance: Array | None  # s² of each stored value; None where there are no standard errors
    square: Array | None = None  # Σ_i x_ij², where the weights are fixed
    batch: Array | None = None  # of each row

    def with_fixed_weights(self) -> Block:
        """Weights of 1 for observed and 0 for missing. The caller multiplies by 1/σ², gene by gene."""
        own = self.own if self.variance is None else self.own_weights(np.ones(self.values.shape[1]))
        if own is not None:
            own = own.astype(self.values.dtype, copy=False)
        return replace(self, own=own, variance=None, square=_squares(self.values)[0])

    def with_values(self, values: Rows) -> Block:
        """Other values under the same weights."""
        return replace(self, values=values, square=None if self.square is None else _squares(values)[0])

    def entry_weights(self, sigma2: Array) -> Array:
        """The weight of each value. Over a background, which must have no own part, zeros count as values."""
        own = self.own_weights(sigma2)
        if own is None:
            return np.ones(self.values.shape, sigma2.dtype)
        return stored_values(own if self.group is None else own[self.group])

    def own_weights(self, sigma2: Array, of: Callable[[Array], Array] = np.asarray) -> Rows | None:
        """The own part of `of(w)`, with w = 1/(s² + σ²)."""
        if self.own is None or self.variance is None:
            return self.own
        if isinstance(self.own, np.ndarray):
            return of(1 / (self.own + sigma2))
        noise = sigma2[self.own.indices]
        weights = of(1 / (self.own.data + noise))
        return with_data(self.own, weights - of(1 / noise) if self.background else weights)

    def weighed(self, sigma2: Array) -> Weighed:
        """The block under the weights that `sigma2` gives."""
        if self.square is not None:
            return Weighed(self, self.values, self.own, self.square)
        own, x = self.own_weights(sigma2), self.values
        if isinstance(x, np.ndarray):
            return Weighed.dense(self, x * own, own)
        assert self.variance is not None
        (once, twice), squares = weigh_stored(x, self.variance, sigma2)
        return Weighed(self, with_data(x, once), own, squares[0], (with_data(x, twice), squares[1]))

    def presence(self) -> Weighed:
        """The block under weights of 1 for observed and 0 for missing."""
        ones = np.ones(self.values.shape[1], self.values.dtype)
        return Weighed(self, self.values, self.own_weights(ones, np.sign), ones)

    def group_sizes(self, levels: int) -> Array:
        """The number of rows in each group, given the number of rows of the background."""
        if self.group is None:
            return np.ones(self.values.shape[0])
        return np.bincount(self.group, minlength=levels if self.own is None else self.own.shape[0])

    def membership(self, groups: int) -> sparse.csr_array:
        """Rows × groups, with a 1 for each row's group."""
        n_rows = self.values.shape[0]
        return sparse.csr_array((np.ones(n_rows), self.group, np.arange(n_rows + 1)), shape=(n_rows, groups))


@dataclass(frozen=True)
class CountBlock(Block):
    """Logged counts, whose s² depend on the gene and the cell's level of depth.

    `variance` and `square` have a row for each level that is present. So no weight is ever held for an entry.
    """

    order: Array = field(kw_only=True)
    bounds: Array = field(kw_only=True)

    @classmethod
    def of(cls, used: Array, values: sparse.csr_array, level: Array, variance: Array) -> CountBlock:
        """`variance` has a row for every level."""
        present, place, sizes = np.unique(level, return_inverse=True, return_counts=True)
        square = _squares(values, place)
        order, bounds = np.argsort(place, kind="stable"), np.append(0, sizes.cumsum())
        return cls(used, values, level, True, None, variance[present], square, order=order, bounds=bounds)

    def with_values(self, values: Rows) -> Block:
        return replace(self, values=values, square=_squares(values, self._places()))

    def entry_weights(self, sigma2: Array) -> Array:
        return (1 / (self.variance + sigma2)).astype(sigma2.dtype)[self._places()]

    def weighed(self, sigma2: Array) -> Weighed:
        assert self.square is not None
        weights, x = 1 / (self.variance + sigma2), self.values
        squares = [np.einsum("ij,ij->j", w, self.square) for w in (weights, weights**2)]
        if isinstance(x, np.ndarray):
            each = self.entry_weights(sigma2)
            return Weighed(self, x * each, None, squares[0], (x * each * each, squares[1]))
        once, twice = (Levelled(x, self.order, self.bounds, w) for w in (weights, weights**2))
        return Weighed(self, once, None, squares[0], (twice, squares[1]))

    def _places(self) -> Array:
        """Each cell's row of `variance`."""
        assert self.group is not None
        return np.unique(self.group, return_inverse=True)[1]


def _squares(values: Rows, group: Array | None = None) -> Array:
    """Σ_i x_ij² for each group of rows, or for all as one group, in double precision."""
    width, groups = values.shape[1], 1 if group is None else group.max(initial=-1) + 1
    if isinstance(values, np.ndarray):
        parts = [values] if group is None else (values[group == place] for place in range(groups))
        return np.reshape([np.einsum("ij,ij->j", x, x, dtype=np.float64) for x in parts], (groups, width))
    places = values.indices + (0 if group is None else np.repeat(group * width, np.diff(values.indptr)))
    return np.bincount(places, np.square(values.data, dtype=float), groups * width).reshape(groups, width)


class Weighed(NamedTuple):
    """A block with its weights applied."""

    block: Block
    values: Operand  # w·x
    own: Rows | None
    square: Array  # Σ_i w_ij x_ij²
    twice: tuple[Operand, Array] | None = None  # `values` and `square` with w² for w, if found on the way

    @classmethod
    def dense(cls, block: Block, values: Array, own: Rows | None) -> Weighed:
        return cls(block, values, own, np.einsum("ij,ij->j", values, block.values))

    def squared(self, sigma2: Array) -> Weighed:
        """The same with w² for w. The block must have standard errors."""
        if self.twice is None:
            assert isinstance(self.values, np.ndarray) and self.own is not None
            return self.dense(self.block, self.values * self.own, self.own**2)
        return Weighed(self.block, self.twice[0], self.block.own_weights(sigma2, np.square), self.twice[1])

    def over_genes(self, table: Array, background_sums: Array) -> Array:
        """Σ_j w_ij table_j for each group, given that sum for each row of the background."""
        if self.own is None:
            return background_sums.copy()
        sums = times(self.own, table)
        if self.block.background:
            sums += background_sums
        return sums

    def over_cells(self, table: Array, name: str) -> dict[str, Array]:
        """Σ_i w_ij table_i in two parts, from the table's sums by group. `Background.total` joins them."""
        if self.own is None:
            return {f"{name} by level": table}
        sums = {name: transposed_times(self.own, table)}
        if self.block.background:
            sums[f"{name} by level"] = table.sum(axis=0, keepdims=True)
        return sums


class Background(NamedTuple):
    """The background's weights, levels × genes."""

    weights: Array

    def total(self, sums: dict[str, Array], name: str) -> Array:
        """Σ_i w_ij table_i for each gene, from a sweep's sums of `Weighed.over_cells`."""
        if f"{name} by level" not in sums:
            return sums[name]
        return self.weights.T @ sums[f"{name} by level"] + sums.get(name, 0)


def stored_values(rows: Rows) -> Array:
    """All the entries of a dense matrix, or those that a sparse one holds."""
    return rows if isinstance(rows, np.ndarray) else rows.data


def with_data(matrix: sparse.csr_array, data: Array) -> sparse.csr_array:
    """A sparse matrix with other values in the same places."""
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)
