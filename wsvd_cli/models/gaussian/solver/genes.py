"""The gene side of the model, and what it predicts for given cells."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from wsvd_cli.engine.simd import cholesky
from wsvd_cli.engine.source import Array
from wsvd_cli.models.gaussian.data.preprocessing import Preprocessing
from wsvd_cli.models.gaussian.solver.cells import GeneMoments
from wsvd_cli.models.gaussian.solver.layout import INTERCEPT, cell_rows, parts, transformed


@dataclass(frozen=True)
class BatchOffsets:
    """The posterior of each gene's offset in each batch, under a prior of N(0, τ_j²)."""

    mean: Array  # batches × genes
    variance: Array  # what an offset adds to the variance of a prediction
    prior: Array  # τ_j²
    misfit: Array | float = 0.0  # what the offsets' variances add to a gene's mean squared residual
    objective: float = 0.0  # and to the objective, with their prior


@dataclass(frozen=True)
class Genes:
    """ṽ_j and σ_j², and any offsets for batches."""

    mean: Array  # a row for each gene, as in `layout.py`
    sigma2: Array
    covariance: Array | None = None  # packed, in the variational form
    cell_intercept: bool = False
    offsets: BatchOffsets | None = None

    @classmethod
    def of(cls, loadings: Array, mu: Array, sigma2: Array, cell_intercept: bool = False) -> Self:
        ones = np.ones((len(mu), int(cell_intercept)))
        return cls(np.column_stack([loadings, ones, mu]), sigma2, cell_intercept=cell_intercept)

    @property
    def rank(self) -> int:
        """The number of factors, and so the column of any cell intercept."""
        return self.mean.shape[1] - 1 - self.cell_intercept

    @property
    def loadings(self) -> Array:
        return self.mean[:, : self.rank]

    @property
    def mu(self) -> Array:
        return self.mean[INTERCEPT]

    def with_loadings(self, loadings: Array) -> Self:
        """Other loadings, of any rank, that are taken as certain."""
        return replace(self, mean=np.hstack([loadings, self.mean[:, self.rank :]]), covariance=None)

    def with_mu(self, mu: Array) -> Self:
        mean = self.mean.copy()
        mean[INTERCEPT] = mu
        return replace(self, mean=mean)

    def towards(self, other: Genes, share: float) -> Self:
        """Part of the way to `other`, once its axes are turned to match these."""
        left, _, right = np.linalg.svd(other.loadings.T @ self.loadings)
        turn = np.eye(self.mean.shape[1])
        turn[: self.rank, : self.rank] = left @ right

        def blend(ours: Array, theirs: Array) -> Array:
            return ours + share * (theirs - ours)

        genes = replace(
            self, mean=blend(self.mean, other.mean @ turn), sigma2=blend(self.sigma2, other.sigma2)
        )
        if self.covariance is not None and other.covariance is not None:
            genes = replace(genes, covariance=blend(self.covariance, transformed(other.covariance, turn.T)))
        if self.offsets is not None and other.offsets is not None:
            genes = replace(
                genes, offsets=replace(self.offsets, mean=blend(self.offsets.mean, other.offsets.mean))
            )
        return genes

    def second_moments(self, dtype: type) -> Array:
        """Packed E[ṽ_j ṽ_j']."""
        second = cholesky.pack_outer(self.mean.astype(dtype))
        if self.covariance is not None:
            second += self.covariance
        return second

    def moments(self, preprocessing: Preprocessing, precision: float, uncertain: bool = False) -> GeneMoments:
        """What the blocks need to find their cells' posteriors. A cell's intercept has a flat prior."""
        dtype, factor = preprocessing.dtype, preprocessing.gene_factor(self.sigma2)[:, None]
        second = self.second_moments(dtype)
        second *= factor.astype(dtype)
        return GeneMoments(
            sigma2=self.sigma2.astype(dtype),
            first=(self.mean * factor).astype(dtype),
            second=second,
            background=preprocessing.background(self.sigma2).weights.astype(dtype) @ second,
            precision=np.array([precision] * self.rank + [0] * self.cell_intercept, dtype),
            uncertain=uncertain,
            offsets=None if self.offsets is None else self.offsets.mean.astype(dtype),
        )

    def fitted(self, cell_params: Array, batch: Array | None) -> Array:
        """The mean of the predictor, cells × genes."""
        fitted = cell_rows(cell_params) @ self.mean.T
        return fitted if self.offsets is None else fitted + self.offsets.mean[batch]

    def fitted_variance(self, cell_params: Array, cell_covariance: Array, batch: Array | None) -> Array:
        """Var(ũ_i·ṽ_j) = trace(Cov ũ_i · E[ṽ_j ṽ_j']) + E ũ_i' · Cov ṽ_j · E ũ_i, plus an offset's."""
        second, covariance = self._doubled
        variance = cell_covariance @ second.T
        if covariance is not None:
            variance += cholesky.pack_outer(cell_rows(cell_params)) @ covariance.T
        if self.offsets is not None:
            variance += self.offsets.variance[batch]
        return np.maximum(variance, 0)

    @cached_property
    def _doubled(self) -> tuple[Array, Array | None]:
        """With their off-diagonal entries doubled, a dot product of packed matrices is a trace."""
        twice = cholesky.pack(2 - np.eye(self.mean.shape[1]))
        second = parts(self.second_moments(np.float64) * twice).cell_params
        return second, None if self.covariance is None else self.covariance * twice
