"""σ²: fixed, or estimated for all genes together or for each."""

from dataclasses import dataclass

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.models.gaussian.solver.expectation import Expectation

LEAST_SHARE = 1e-10  # of the variance; keeps the weights finite on data without noise
_GUARD_SHARE = 0.01
_BEYOND_SAMPLING = 3  # times the variance that sampling gives; less makes no gene stand out as a factor
_GUARD_MATTERS = 0.1  # as a share of the residual sum of squares


@dataclass(frozen=True)
class Noise:
    """A gene's own σ² has one more observation, a residual of 1% of its variance, which keeps it off 0."""

    variance: Array  # of each gene; above 0
    fixed: bool = False
    per_gene: bool = False

    @property
    def common(self) -> bool:
        """Whether one σ² is estimated for all genes."""
        return not (self.fixed or self.per_gene)

    def differs(self, sigma2: Array, found: Expectation, count: Array) -> bool:
        """Whether the genes' own σ² vary beyond sampling error, and not just by their extra observations."""
        if np.median(_GUARD_SHARE * self.variance * found.weight / count**2) > _GUARD_MATTERS:
            return False
        # The variance of an estimate is 2 / Σ w², with the weights taken at the common σ².
        common = np.median(sigma2)
        information = found.weight2 / (1 + (common - sigma2) * found.weight / count) ** 2 / 2
        return bool(np.mean(information * (sigma2 - common) ** 2) > _BEYOND_SAMPLING)

    def step(self, sigma2: Array, found: Expectation, extra: float = 0.0, length: float = 1.0) -> Array:
        """Fisher scoring: σ² + Σ (w² E r² − w) / Σ w². Without standard errors, that is the mean of E r²."""
        if self.fixed:
            return sigma2
        slope, information = found.residual2 - found.weight, found.weight2
        if self.per_gene:
            guard = _GUARD_SHARE * self.variance
            # Standard errors can press σ² far below the guard, which then curves much more than expected.
            errors_share = 1 - sigma2 * information / found.weight
            curvature = information + (1 + 2 * errors_share * guard / sigma2) / sigma2**2
            step = (slope + (guard - sigma2) / sigma2**2) / curvature
            least = LEAST_SHARE * self.variance
        else:
            step = (slope.sum() + extra / sigma2[0] ** 2) / information.sum()
            least = LEAST_SHARE * self.variance.mean()
        return np.maximum(sigma2 + length * step, np.maximum(sigma2 / 10, least))

    def objective(self, sigma2: Array) -> float:
        """The log density of the extra observations, less its greatest value."""
        if self.fixed or not self.per_gene:
            return 0.0
        ratio = _GUARD_SHARE * self.variance / sigma2
        return float((np.log(ratio) + 1 - ratio).sum() / 2)
