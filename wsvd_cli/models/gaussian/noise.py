"""σ²: fixed, or estimated for all genes together or for each."""

from dataclasses import dataclass

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.models.gaussian.expectation import Expectation

LEAST_SHARE = 1e-10  # of the variance; keeps the weights finite on data without noise
_GUARD_SHARE = 0.01


@dataclass(frozen=True)
class Noise:
    """A gene's own σ² has one more observation, a residual of 1% of its variance, which keeps it off 0."""

    variance: Array  # of each gene; above 0
    fixed: bool = False
    per_gene: bool = False

    def step(self, sigma2: Array, found: Expectation, extra: float = 0.0, length: float = 1.0) -> Array:
        """Fisher scoring: σ² + Σ (w² E r² − w) / Σ w². Without standard errors, that is the mean of E r²."""
        if self.fixed:
            return sigma2
        slope, information = found.residual2 - found.weight, found.weight2
        if self.per_gene:
            step = (slope + (_GUARD_SHARE * self.variance - sigma2) / sigma2**2) / (information + sigma2**-2)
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
