"""σ²: fixed, or estimated for all genes together or for each."""

from dataclasses import dataclass, replace

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.models.gaussian.solver.expectation import Expectation

LEAST_SHARE = 1e-10  # of the variance; keeps the weights finite on data without noise
_STRONGEST = 10  # observations; the variances that they are a share of came from the same values
_LEAST_LOG_VARIANCE = 0.05  # between genes, beyond what sampling gives
_BEYOND_SAMPLING = 3  # times the variance that sampling gives; less makes no gene stand out as a factor
_GUARD_MATTERS = 0.1  # as a share of the residual sum of squares


@dataclass(frozen=True)
class Noise:
    """A gene's own σ² has `strength` more observations, whose squares are a `share` of its variance.

    At first they only keep it off 0. `moderated` learns them from a fit.
    """

    variance: Array  # of each gene; above 0
    fixed: bool = False
    per_gene: bool = False
    share: float = 0.01
    strength: float = 1.0

    @property
    def common(self) -> bool:
        """Whether one σ² is estimated for all genes."""
        return not (self.fixed or self.per_gene)

    def differs(self, sigma2: Array, found: Expectation, count: Array) -> bool:
        """Whether the genes' own σ² vary beyond sampling error, and not just by their extra observations."""
        if np.median(self.share * self.variance * found.weight / count**2) > _GUARD_MATTERS:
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
            guard = self.share * self.variance
            # Standard errors can press σ² far below the guard, which then curves much more than expected.
            errors_share = 1 - sigma2 * information / found.weight
            curvature = information + self.strength * (1 + 2 * errors_share * guard / sigma2) / sigma2**2
            step = (slope + self.strength * (guard - sigma2) / sigma2**2) / curvature
            least = LEAST_SHARE * self.variance
        else:
            step = (slope.sum() + extra / sigma2[0] ** 2) / information.sum()
            least = np.full_like(sigma2, LEAST_SHARE * self.variance.mean())
        return np.maximum(sigma2 + length * step, np.maximum(sigma2 / 10, least))

    def objective(self, sigma2: Array) -> float:
        """The log density of the extra observations, less its greatest value."""
        if self.fixed or not self.per_gene:
            return 0.0
        ratio = self.share * self.variance / sigma2
        return self.strength * float((np.log(ratio) + 1 - ratio).sum() / 2)

    def moderated(self, sigma2: Array, count: Array, freedom: Array) -> Noise:
        """The prior that the estimates `sigma2` suggest, by moments of their logarithms, as limma has it."""
        variance = shrunk_variances(self.variance, count)
        own = (sigma2 * (freedom + self.strength) - self.strength * self.share * self.variance) / freedom
        _, _, centre, between = _log_moments(np.maximum(own, sigma2 / 10) / variance, freedom)
        strength = min(1 + 2 / between, _STRONGEST)
        share = min(float(np.exp(centre + _log_bias(strength))), 1)
        return replace(self, variance=variance, share=share, strength=strength)


def predictive_sigma2(sigma2: Array, count: Array, strength: float) -> Array:
    """From a gene's estimate of its own σ² to the posterior mean, which few values raise."""
    return sigma2 * (count + strength) / np.maximum(count + strength - 3, 1)


def shrunk_variances(variance: Array, count: Array) -> Array:
    """Variances of `count` values each, drawn together as far as sampling explains their differences."""
    freedom = np.maximum(count - 1, 0.01)
    logs, sampling, centre, between = _log_moments(variance * count / np.maximum(freedom, 1), freedom)
    return np.exp(centre + (logs - centre) * between / (between + sampling))


def _log_moments(estimates: Array, freedom: Array) -> tuple[Array, Array, float, float]:
    """For estimates of variances: unbiased logarithms, their sampling variances, and the truths' moments."""
    logs = np.log(estimates) - _log_bias(np.maximum(freedom, 1))
    sampling = 2 / freedom + 2 / freedom**2 + 4 / (3 * freedom**3)
    weights = 1 / (sampling + 0.5)
    centre = np.average(logs, weights=weights)
    between = np.average((logs - centre) ** 2 - sampling, weights=weights**2)
    return logs, sampling, float(centre), max(float(between), _LEAST_LOG_VARIANCE)


def _log_bias(freedom: Array | float) -> Array | float:
    """E log(χ²/freedom), to second order."""
    return -1 / freedom - 1 / (3 * freedom**2)
