"""The count likelihood in plain numpy and double precision.

A count y with mean m = exp(η) is negative binomial, with variance m (1 + σ²m). Its log-likelihood is

    y (η − log(1 + σ²m)) − log(1 + σ²m) / σ² + terms without η, which `dispersion.py` adds.

The kernels are tested against this file, and it runs in their place under NUMBA_DISABLE_JIT=1. To try
another likelihood, change the formulas here and in `dispersion.py`, and run with that setting.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import Array, Rows, as_sparse
from wsvd_cli.models.counts.likelihood.dispersion import count_table, fisher_weight
from wsvd_cli.models.counts.likelihood.parameters import MAX_ETA, MIN_ETA, GeneDerivatives, Predictor


def score(y: Array, mean: Array, sigma2: Array) -> Array:
    """The log-likelihood's derivative in η."""
    return (y - mean) / (1 + sigma2 * mean)


def weight(y: Array, mean: Array, sigma2: Array) -> Array:
    """Minus the score's derivative in η. Its expectation is `fisher_weight`."""
    return mean * (1 + sigma2 * y) / (1 + sigma2 * mean) ** 2


def posterior_rate(y: Array, mean: Array, sigma2: Array) -> Array:
    """The expectation of the entry's own rate, which is Gamma about m before its count is seen."""
    return mean * (1 + sigma2 * y) / (1 + sigma2 * mean)


def mean_of(eta: Array) -> Array:
    """The inverse of the link."""
    return np.exp(eta.clip(MIN_ETA, MAX_ETA))


@dataclass(frozen=True)
class PlainCounts:
    """A block's counts, and every sum that is taken over them."""

    matrix: sparse.coo_array

    @classmethod
    def of(cls, rows: Rows, position: Array) -> Self:
        """Column j of `rows` becomes gene `position[j]`, or is left out where that is −1."""
        entries = as_sparse(rows).tocoo()
        kept = position[entries.col] >= 0
        places = entries.row[kept], position[entries.col[kept]]
        shape = rows.shape[0], int(position.max()) + 1
        return cls(sparse.coo_array((entries.data[kept].astype(np.float64), places), shape))

    def take(self, wanted: Array) -> Self:
        """The cells marked in `wanted`."""
        return type(self)(self.matrix.tocsr()[wanted].tocoo())

    def cell_derivatives(self, predictor: Predictor, basis: Array) -> tuple[Array, Array]:
        """score · [v | 1], and weight · `basis`. If `basis` has no columns, the sum of the weights."""
        y, mean, genes = self.matrix.toarray(), mean_of(predictor.eta()), predictor.genes
        basis = basis if basis.shape[1] else np.ones((len(basis), 1))
        gradient = score(y, mean, genes.sigma2) @ genes.design_for_cells
        return gradient.astype(np.float32), (weight(y, mean, genes.sigma2) @ basis).astype(np.float32)

    def gene_derivatives(
        self, predictor: Predictor, design: Array, basis: Array, group: Array, n_groups: int
    ) -> GeneDerivatives:
        """The scores times `design`, and the weights times `basis` and added up by each cell's `group`."""
        y, eta, sigma2 = self.matrix.toarray(), predictor.eta(), predictor.genes.sigma2
        mean, n_levels = mean_of(eta), len(predictor.levels) * bool(len(predictor.genes.batch_offsets))
        scores, weights = score(y, mean, sigma2), weight(y, mean, sigma2)
        log_inflation, in_batch = np.log1p(sigma2 * mean), _members(predictor.batch, n_levels)
        return GeneDerivatives(
            count_term=(y * (np.minimum(eta, MAX_ETA) - log_inflation)).sum(),
            log_inflation=log_inflation.sum(axis=0),
            fisher_weight=fisher_weight(mean, sigma2).sum(axis=0),
            fitted_total=mean.sum(axis=0),
            gradient=scores.T @ design,
            curvature=weights.T @ basis,
            batch_score=in_batch @ scores,
            batch_weight=in_batch @ weights,
            group_weight=_members(group, n_groups) @ weights,
        )

    def profiles(self, predictor: Predictor, pseudo: Predictor) -> Iterator[tuple[Array, Array]]:
        """log(1 + rate / π) with log π from `pseudo`, and each cell's Σ Fisher weight, for runs of cells.

        A run is valid until the next is asked for.
        """
        y, mean, sigma2 = self.matrix.toarray(), mean_of(predictor.eta()), predictor.genes.sigma2
        profile = np.log1p(posterior_rate(y, mean, sigma2) / np.exp(pseudo.eta()))
        yield profile, fisher_weight(mean, sigma2).sum(axis=1)

    @property
    def values(self) -> Array:
        """The non-zero counts. The methods below take other values in their place, in this order."""
        return self.matrix.data

    def count_table(self) -> sparse.csr_array:
        return count_table(self.matrix.col, self.values, np.ones(self.matrix.nnz), self.matrix.shape[1])

    def detected(self, column: Array, wanted: Array) -> sparse.csr_array:
        """1 for each count of the `wanted` cells. Gene j goes to `column[j]`, or nowhere if that is −1."""
        cell, gene = self.matrix.coords
        kept = wanted[cell] & (column[gene] >= 0) & (self.values > 0)
        shape = len(wanted), int(column.max()) + 1
        return sparse.csr_array((np.ones(kept.sum(), np.int8), (cell[kept], column[gene[kept]])), shape)

    def clipped(self, cell_scale: Array, gene_scale: Array, cell_limit: Array, gene_limit: Array) -> Array:
        """For each count y, min(y · cell_scale · gene_scale, 1 + cell_limit · gene_limit)."""
        cell, gene = self.matrix.coords
        limit = 1 + cell_limit[cell] * gene_limit[gene]
        return np.minimum(self.values * cell_scale[cell] * gene_scale[gene], limit)

    def times(self, values: Array, matrix: Array, *, transposed: bool = False) -> Array:
        """The sparse matrix of `values`, or its transpose, times `matrix`."""
        entries = sparse.csr_array((values, self.matrix.coords), self.matrix.shape)
        return (entries.T if transposed else entries) @ matrix

    def by_level(self, values: Array, cell_weight: Array, level: Array, n_levels: int) -> Array:
        """Levels × genes: Σ cell_weight · value over each level's cells."""
        return self.times(values, (_members(level, n_levels) * cell_weight.ravel()).T, transposed=True).T


def _members(level: Array, n_levels: int) -> Array:
    """Levels × cells, with 1 where the cell is in the level."""
    return (np.arange(n_levels)[:, None] == level).astype(np.float64)
