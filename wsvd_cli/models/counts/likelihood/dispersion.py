"""The terms of the log-likelihood that depend on σ² and the counts alone, and the update of σ²."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from wsvd_cli.engine.source import Array
from wsvd_cli.models.counts.likelihood.parameters import POISSON, GeneDerivatives

MAX_COUNT = 2**50
PRIOR_SD = 1.0  # of log σ²_j about its centre
LOG_BOUNDS = (np.log(1e-4), np.log(1e3))
_DIFFERENCE = 0.01  # the step in log σ² for the derivatives of the Γ terms


def fisher_weight(mean: Array, sigma2: Array) -> Array:
    """The information on η in one count of this mean."""
    return mean / (1 + sigma2 * mean)


def count_table(genes: Array, counts: Array, times: Array, n_genes: int) -> sparse.csr_array:
    """How often each gene (row) has each count (column) above 1, from the `times` that it has `counts`.

    A fractional count is shared between the whole numbers on either side of it.
    """
    fraction, whole = np.modf(counts.astype(np.float64))
    shares, columns = np.append(times * (1 - fraction), times * fraction), np.append(whole, whole + 1)
    kept = (shares > 0) & (columns > 1)
    places = np.tile(genes, 2)[kept], columns[kept].astype(np.int64)
    return sparse.csr_array((shares[kept], places), shape=(n_genes, MAX_COUNT + 2))


@dataclass(frozen=True)
class CountTable:
    """How often each gene has each count above 1: all that the likelihood's Γ terms depend on."""

    genes: Array
    counts: Array
    times: Array
    totals: Array  # each gene's sum of counts

    @classmethod
    def of(cls, table: sparse.csr_array, totals: Array) -> Self:
        genes = np.repeat(np.arange(len(totals)), np.diff(table.indptr))
        return cls(genes, table.indices.astype(np.float64), table.data, totals)

    @cached_property
    def log_factorials(self) -> float:
        return float(self.times @ gammaln(self.counts + 1))

    def rising(self, sigma2: Array) -> Array:
        """Σ_i log[Γ(y + 1/σ²) σ²ʸ / Γ(1/σ²)] for each gene."""
        size = 1 / sigma2
        terms = gammaln(self.counts + size[self.genes]) - gammaln(size)[self.genes]
        terms -= self.counts * np.log(size)[self.genes]
        return np.bincount(self.genes, self.times * terms, len(sigma2))


@dataclass(frozen=True)
class Dispersion:
    """σ² for each gene.

    `kind` is "gene", "common" or "none". For more genes under a fitted centre, "about the centre" or "fixed".
    """

    kind: str
    table: CountTable
    log_sigma2: Array
    centre: float

    @classmethod
    def equal(cls, kind: str, table: CountTable, sigma2: float) -> Self:
        log_sigma2 = float(np.log(sigma2))
        return cls(kind, table, np.full(len(table.totals), log_sigma2), log_sigma2)

    @classmethod
    def by_moments(cls, kind: str, table: CountTable, squared_means: Array) -> Self:
        """A share of each gene's whole overdispersion; factors will explain the rest. Give Σ_i m_ij²."""
        if kind == "none":
            return cls.equal(kind, table, POISSON)
        pairs = np.bincount(table.genes, table.times * table.counts * (table.counts - 1), len(squared_means))
        whole = np.log(np.clip((pairs + 1) / (squared_means + 1) - 1, 0.1, 30) / 4)
        centre = float(np.median(whole))
        return cls(kind, table, centre + (whole - centre) * (kind == "gene") / 2, centre)

    @cached_property
    def sigma2(self) -> Array:
        """Rounded to single precision, as the kernels will see it."""
        return np.exp(self.log_sigma2).astype(np.float32).astype(np.float64)

    @property
    def penalty(self) -> float:
        return float(((self.log_sigma2 - self.centre) ** 2).sum()) / (2 * PRIOR_SD**2)

    def log_likelihood(self, sums: GeneDerivatives) -> float:
        per_gene = self._rising - sums.log_inflation / self.sigma2
        return float(sums.count_term + per_gene.sum()) - self.table.log_factorials

    @cached_property
    def saturated_log_likelihood(self) -> float:
        """The log-likelihood with every mean equal to its count."""
        table = self.table
        ones = table.totals - np.bincount(table.genes, table.times * table.counts, len(table.totals))
        counts, times = np.r_[table.counts, np.ones(len(ones))], np.r_[table.times, ones]
        sigma2 = np.r_[self.sigma2[table.genes], self.sigma2]
        terms = counts * np.log(counts) - (counts + 1 / sigma2) * np.log1p(sigma2 * counts)
        return float(times @ terms + self._rising.sum()) - table.log_factorials

    def stepped(
        self, sums: GeneDerivatives, weight: Array, other_slope: Array | float, step_scale: float
    ) -> Self:
        """A Newton step in every log σ²_j and their centre.

        `weight` is each gene's sum of weights, and `other_slope` comes from the penalty.
        """
        if self.kind in ("none", "fixed"):
            return self
        above, below = (self.table.rising(self.sigma2 * np.exp(h)) for h in (_DIFFERENCE, -_DIFFERENCE))
        log_term = sums.log_inflation / self.sigma2
        slope = (above - below) / (2 * _DIFFERENCE) + log_term - self.table.totals + sums.gradient[:, 0]
        slope += other_slope
        curvature = (2 * self._rising - above - below) / _DIFFERENCE**2 + log_term
        curvature += weight - 2 * sums.fisher_weight + np.minimum(slope, 0)  # a fall is taken as in σ² itself
        if self.kind == "common":
            step = slope.sum() / max(curvature.sum(), abs(slope.sum()), 1e-9)
            centre = float(np.clip(self.centre + step_scale * step, *LOG_BOUNDS))
            return replace(self, log_sigma2=np.full_like(slope, centre), centre=centre)

        precision = PRIOR_SD**-2
        curvature = np.maximum(curvature, np.abs(slope))  # the likelihood is not concave far from its peak
        pull, away = precision / (curvature + precision), self.log_sigma2 - self.centre
        shift = (
            (pull @ (slope + curvature * away)) / (pull @ curvature + 1e-9) if self.kind == "gene" else 0.0
        )
        shift = np.clip(self.centre + np.clip(shift, -1, 1), *LOG_BOUNDS) - self.centre
        step = np.clip((slope - precision * (away - shift)) / (curvature + precision), -1, 1)
        log_sigma2 = np.clip(self.log_sigma2 + step_scale * step, *LOG_BOUNDS)
        return replace(self, log_sigma2=log_sigma2, centre=float(self.centre + step_scale * shift))

    @cached_property
    def _rising(self) -> Array:
        return np.zeros_like(self.sigma2) if self.kind == "none" else self.table.rising(self.sigma2)
