"""What is subtracted from the log-likelihood: a fixed ridge, or the variational terms.

Both are quadratic in the factors U and in the loadings V, so both act as ridges within a step.
`moment` is always U'U.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from wsvd_cli.engine.source import Array

GENE_SCALE_FREEDOM = 4.0  # ν in the prior of g: the loadings have tails like Student's t
_LEAST_SIGNAL = 0.02  # a floor under γ, in units of a mean gene's sampling variance


@dataclass(frozen=True)
class GeneRidge:
    """The penalty's curvature in gene j's loadings: diag(diagonal_j) + weight_j · shared."""

    diagonal: Array
    weight: Array
    shared: Array

    def times(self, loadings: Array) -> Array:
        return self.diagonal * loadings + self.weight[:, None] * (loadings @ self.shared)

    def centre(self, loadings: Array) -> Array:
        """The vector that, taken from every gene's loadings, lowers the penalty most."""
        total = np.diag(np.ones(len(loadings)) @ self.diagonal) + self.weight.sum() * self.shared
        pull = np.einsum("jk,jk->k", self.diagonal, loadings) + self.weight @ loadings @ self.shared
        return np.linalg.solve(total, pull) if total.any() else loadings.mean(axis=0)


@dataclass(frozen=True)
class Ridge:
    """λ/2 (‖U‖² + ‖V‖²)."""

    strength: float
    shape: tuple[int, int]  # of V

    @property
    def cell_ridge(self) -> Array:
        return np.full(self.shape[1], self.strength)

    @property
    def gene_ridge(self) -> GeneRidge:
        n_genes, rank = self.shape
        return GeneRidge(np.full(self.shape, self.strength), np.zeros(n_genes), np.zeros((rank, rank)))

    def penalty(self, moment: Array, loadings: Array) -> float:
        return self.strength / 2 * float(np.trace(moment) + np.vdot(loadings, loadings))

    def weight_slope(self, moment: Array, loadings: Array) -> Array | float:
        return 0.0

    def weighted(self, weight: Array) -> Self:
        return self

    def for_cells(self, n_cells: int, weight: Array, loadings: Array) -> Self:
        return self

    def refit(self, moment: Array, loadings: Array) -> tuple[Self, Array]:
        """The change of basis V → V R that balances the two sides, which is where the penalty is least."""
        root = np.linalg.cholesky(_definite(moment))
        turn, singular, _ = np.linalg.svd(root.T @ np.linalg.cholesky(_definite(loadings.T @ loadings)))
        return self, root @ turn / np.sqrt(singular)


@dataclass(frozen=True)
class Variational:
    """u_i ~ N(0, I) and v_jk ~ N(0, g_j γ_k), with Gaussian posteriors of covariance S and diag(t_j).

    The posterior variance of η_ij costs half a weight c_j that is the same in every cell, which makes S and
    t closed forms that need no pass over the counts.
    """

    n_cells: int
    weight: Array  # c
    factor_scale: Array  # γ
    gene_scale: Array  # g
    factor_covariance: Array  # S

    @cached_property
    def shrinkage(self) -> Array:
        """The share of each loading that comes from the data and not from the prior."""
        return (self._signal / (1 + self._signal)).T

    @property
    def loading_variance(self) -> Array:
        """t, at its optimum."""
        return (np.outer(self.factor_scale, self.gene_scale) / (1 + self._signal)).T

    @cached_property
    def cell_ridge(self) -> Array:
        return 1 + self._freedom / self.n_cells

    @cached_property
    def gene_ridge(self) -> GeneRidge:
        from_prior = np.outer(1 / self.gene_scale, 1 / self.factor_scale)
        return GeneRidge(from_prior, self.weight, self.n_cells * self.factor_covariance)

    def penalty(self, moment: Array, loadings: Array) -> float:
        covariance = self.factor_covariance
        correlation = self.n_cells * (np.log(np.diag(covariance)).sum() - np.linalg.slogdet(covariance)[1])
        hyperprior = GENE_SCALE_FREEDOM * (np.log(self.gene_scale) + 1 / self.gene_scale - 1).sum()
        return float(self._factor_costs(moment, loadings).sum() + (correlation + hyperprior) / 2)

    def weight_slope(self, moment: Array, loadings: Array) -> Array | float:
        """The penalty's derivative in each c_j."""
        summed = self.n_cells * self.factor_covariance
        uncertain = self.loading_variance @ np.diag(moment + summed)
        return (np.einsum("jk,jk->j", loadings @ summed, loadings) + uncertain) / 2

    def worth(self, moment: Array, loadings: Array) -> Array:
        """About what each factor adds to the log-likelihood, over what it adds to the penalty."""
        gain = np.diag(moment) * (self.weight @ loadings**2 / 2 + self.cell_ridge)
        return gain / self._factor_costs(moment, loadings)

    def weighted(self, weight: Array) -> Self:
        return replace(self, weight=weight)

    def for_cells(self, n_cells: int, weight: Array, loadings: Array) -> Self:
        """The same scales, for other cells."""
        return replace(self, n_cells=n_cells, weight=weight).with_factor_covariance(loadings)

    def keep(self, kept: Array) -> Self:
        covariance = self.factor_covariance[np.ix_(kept, kept)]
        return replace(self, factor_scale=self.factor_scale[kept], factor_covariance=covariance)

    def refit(self, moment: Array, loadings: Array) -> tuple[Self, Array]:
        """New S, γ and g, with the change of basis V → V R that suits them (parameter expansion).

        In the new basis the factors have E[uu'] = I and the loadings are uncorrelated.
        """
        prior, basis = self._turned(moment, loadings)
        loadings = loadings @ basis
        squares = loadings**2
        prior = prior._with_factor_scale(squares).with_gene_scale(squares)
        return prior.with_factor_covariance(loadings), basis

    def with_factor_covariance(self, loadings: Array) -> Self:
        return replace(self, factor_covariance=np.linalg.inv(self._factor_precision(loadings)))

    def with_gene_scale(self, squares: Array) -> Self:
        """MacKay's update of g, given the squared loadings."""
        freedom = self.shrinkage @ np.ones(squares.shape[1]) + GENE_SCALE_FREEDOM
        return replace(self, gene_scale=(squares @ (1 / self.factor_scale) + GENE_SCALE_FREEDOM) / freedom)

    def _with_factor_scale(self, squares: Array) -> Self:
        scale = (1 / self.gene_scale) @ squares / self._freedom
        return replace(self, factor_scale=np.maximum(scale, self._least_scale))

    @cached_property
    def _signal(self) -> Array:
        """Each loading's prior over its sampling variance. Genes come last, where numpy's loops are long."""
        return np.outer(self.factor_scale, self.n_cells * self.weight * self.gene_scale)

    @cached_property
    def _freedom(self) -> Array:
        """Each factor's effective number of loadings."""
        return np.ones(len(self.weight)) @ self.shrinkage

    @property
    def _least_scale(self) -> float:
        return _LEAST_SIGNAL / (self.n_cells * float(self.weight.mean()))

    def _factor_precision(self, loadings: Array) -> Array:
        return (loadings.T * self.weight) @ loadings + np.diag(self.cell_ridge)

    def _turned(self, moment: Array, loadings: Array) -> tuple[Self, Array]:
        root = np.linalg.cholesky(moment / self.n_cells + np.linalg.inv(self._factor_precision(loadings)))
        precision = 1 / self.gene_scale
        uncertainty = (precision / (self.n_cells * self.weight)) @ self.shrinkage
        loading_moment = (loadings.T * precision) @ loadings + np.diag(uncertainty)
        scale, turn = np.linalg.eigh(root.T @ loading_moment @ root / len(loadings))
        return replace(self, factor_scale=np.maximum(scale[::-1], self._least_scale)), root @ turn[:, ::-1]

    def _factor_costs(self, moment: Array, loadings: Array) -> Array:
        """The penalty by factor, but for the terms that belong to no one factor."""
        s = np.diag(self.factor_covariance)
        of_cells = (np.diag(moment) + self.n_cells * (s - 1)) * self.cell_ridge - self.n_cells * np.log(s)
        of_genes = (1 / self.gene_scale) @ loadings**2 / self.factor_scale
        of_genes += self.n_cells * np.vecdot((loadings.T * self.weight) @ loadings, self.factor_covariance)
        of_genes += np.log1p(self._signal).sum(axis=1)
        return (of_cells + of_genes) / 2


type Prior = Ridge | Variational


def _definite(matrix: Array) -> Array:
    return matrix + (1e-10 * np.trace(matrix) + 1e-30) * np.eye(len(matrix))
