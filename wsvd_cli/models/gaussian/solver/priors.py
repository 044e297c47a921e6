"""What the three forms of the model assume about U and V. Everything else they share.

A fit is free to trade any linear map between U and V. Each iteration makes E[uu'] and E[V'V] diagonal, and
`balance` says how to split each factor's size between the two.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from wsvd_cli.engine.simd import cholesky
from wsvd_cli.engine.source import Array
from wsvd_cli.models.gaussian.solver.expectation import Expectation
from wsvd_cli.models.gaussian.solver.genes import Genes


@dataclass(frozen=True)
class Prior:
    """PPCA: u_i ~ N(0, I) is integrated out, and V has no prior."""

    uncertain_cells: ClassVar[bool] = True
    uncertain_genes: ClassVar[bool] = False

    def cell_precision(self, sigma2: Array) -> float:
        """The precision of the prior on each u_ik."""
        return 1.0

    def gene_precision(self, sigma2: Array) -> Array | float:
        """The precision of the prior on each v_jk."""
        return 0.0

    def gene_scale(self) -> Array | float:
        """g_j, by which a gene's loadings are measured, as a column."""
        return 1.0

    def balance(self, power: Array, found: Expectation) -> tuple[Self, Array]:
        """From Σ_j E v_jk² / g_j when E u_ik² = 1: the new prior, and the factor on each of those sums."""
        return self, np.ones_like(power)

    def rescaled(self, genes: Genes) -> Self:
        """The prior after new loadings."""
        return self

    def residual(self, genes: Genes, found: Expectation) -> float:
        """What the penalty adds to the sum of squared residuals, in the estimate of σ²."""
        return 0.0

    def objective(self, genes: Genes, found: Expectation, log_determinant: float) -> float:
        """The gene side's term. `log_determinant` is Σ_j log |Cov ṽ_j|."""
        return 0.0


@dataclass(frozen=True)
class Ridge(Prior):
    """Point estimates under the penalty λ/2 (‖U‖² + ‖V‖²), which at its least is λ‖UV'‖_*."""

    penalty: float
    over_sigma2: bool  # λ/σ² in place of λ: softImpute's scale, where all weights are 1/σ²
    uncertain_cells: ClassVar[bool] = False

    def cell_precision(self, sigma2: Array) -> float:
        return float(self.penalty / sigma2[0] if self.over_sigma2 else self.penalty)

    def gene_precision(self, sigma2: Array) -> float:
        return self.cell_precision(sigma2)

    def balance(self, power: Array, found: Expectation) -> tuple[Self, Array]:
        # A factor that the penalty has removed is held just above 0, from where it can return.
        least = max(1e-16 / found.weight.mean(), 1e-12 * power.max())
        return self, np.sqrt(found.n_cells / np.maximum(power, least))

    def residual(self, genes: Genes, found: Expectation) -> float:
        return 2 * self.penalty * _nuclear_norm(genes, found) if self.over_sigma2 else 0.0

    def objective(self, genes: Genes, found: Expectation, log_determinant: float) -> float:
        # The cells have already paid for ‖U‖².
        paid = np.trace(found.moment[: genes.rank, : genes.rank]) / 2
        return self.cell_precision(genes.sigma2) * (paid - _nuclear_norm(genes, found))


@dataclass(frozen=True)
class Learned(Prior):
    """Variational empirical Bayes: u_i ~ N(0, I), v_jk ~ N(0, g_j γ_k), and a flat prior on μ_j."""

    gamma: Array
    scale: Array  # g_j
    scale_guess: Array | None  # g_j is drawn to this as if by one more loading; None holds g_j at 1
    least: float = np.inf  # γ_k stays above the least variance that a factor can be detected at
    uncertain_genes: ClassVar[bool] = True

    def gene_precision(self, sigma2: Array) -> Array:
        return 1 / np.outer(self.scale, self.gamma)

    def gene_scale(self) -> Array:
        return self.scale[:, None]

    def balance(self, power: Array, found: Expectation) -> tuple[Self, Array]:
        n, p = found.n_cells, len(self.scale)
        least = min(self.least, np.sqrt(n * p) / (found.weight @ self.scale))
        # With γ at its bound, the best factor c solves (power / γ) c² + (n − p) c − n = 0.
        ratio = np.maximum(power / least, 1e-12 * p)
        bounded = (p - n + np.sqrt((n - p) ** 2 + 4 * n * ratio)) / (2 * ratio)
        prior = replace(self, gamma=np.maximum(power / p, least), least=least)
        return prior, np.where(power / p < least, bounded, 1)

    def rescaled(self, genes: Genes) -> Self:
        if self.scale_guess is None:
            return self
        total = ((genes.loadings**2 + _variances(genes)) / self.gamma).sum(axis=1)
        return replace(self, scale=(total + self.scale_guess) / (len(self.gamma) + 1))

    def objective(self, genes: Genes, found: Expectation, log_determinant: float) -> float:
        precision = self.gene_precision(genes.sigma2)
        terms = np.log(precision) + 1 - precision * (genes.loadings**2 + _variances(genes))
        total = (terms.sum() + log_determinant) / 2
        if self.scale_guess is not None:
            ratio = self.scale_guess / self.scale
            total += (np.log(ratio) + 1 - ratio).sum() / 2
        return float(total)

    def support(self, genes: Genes, found: Expectation) -> Array:
        """For each factor, a bound from above on what the objective would lose without it."""
        precision, variances = self.gene_precision(genes.sigma2), _variances(genes)
        divergence = precision * (genes.loadings**2 + variances) - 1 - np.log(precision * variances)
        assert found.evidence is not None
        return found.evidence[: genes.rank] - divergence.sum(axis=0) / 2


def _variances(genes: Genes) -> Array:
    assert genes.covariance is not None
    return genes.covariance[:, cholesky.diagonal(genes.rank)]


def _nuclear_norm(genes: Genes, found: Expectation) -> float:
    triangle = np.linalg.qr(genes.loadings, mode="r")
    return float(
        np.linalg.svd(triangle @ root(found.moment[: genes.rank, : genes.rank]), compute_uv=False).sum()
    )


def root(moment: Array) -> Array:
    """L with LL' = `moment`, invertible even if that is singular, and accurate for its smallest factors."""
    sd = np.sqrt(np.maximum(np.diag(moment), 1e-30 * np.trace(moment) + 1e-200))
    values, vectors = np.linalg.eigh(moment / np.outer(sd, sd))
    return sd[:, None] * vectors * np.sqrt(np.maximum(values, 1e-12))
