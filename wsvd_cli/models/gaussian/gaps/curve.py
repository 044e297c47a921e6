"""The detection curve: a value x is observed with chance (1 − π) Φ(α_j + β_j x).

So a gap whose value is predicted to be N(m, t) has the likelihood

    L = π + (1 − π) Φ(−z),    z = (α_j + β_j m) / √(1 + β_j² t)

and all that it says follows from g = ∂ log L / ∂m and h = −∂² log L / ∂m².
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Sums
from wsvd_cli.models.axes import PerGene

_STEEPEST = 8.0  # for β times the noise's sd: as good as a hard limit
_LEAST_RANDOM = 1e-4
_SUMS = ("α score", "β score", "αα", "αβ", "ββ")


class Gaps(NamedTuple):
    """Some gaps' genes, and the distribution that is predicted for each one's value."""

    genes: Array
    mean: Array
    variance: Array


@dataclass(frozen=True)
class Curve:
    """On the scale that is fitted."""

    intercept: PerGene  # α_j
    slope: PerGene  # β_j
    random: float  # π, the chance of a gap whatever the value

    def probit(self, gaps: Gaps) -> tuple[Array, Array]:
        """z, and the divisor in it."""
        slope = self.slope[gaps.genes]
        divisor = np.sqrt(1 + slope**2 * gaps.variance)
        return (self.intercept[gaps.genes] + slope * gaps.mean) / divisor, divisor

    def too_low(self, z: Array) -> tuple[Array, Array]:
        """The chance that a gap is not a random one, and φ(z) / Φ(−z)."""
        log_tail, hazard = _tail(z)
        missed = (1 - self.random) * np.exp(log_tail)
        return missed / (self.random + missed), hazard

    def derivatives(self, gaps: Gaps, doubt: Array) -> tuple[Array, Array]:
        """g and h, where `doubt` is the part of t that is the fit's.

        The fit has heard the gap already. So take them where it would be without it, to first order, as
        expectation propagation does.
        """
        z, divisor = self.probit(gaps)
        pull, rate = np.multiply(*self.too_low(z)), self.slope[gaps.genes] / divisor
        curvature = rate**2 * pull * (pull - z)
        unheard = 1 / (1 - np.clip(doubt * curvature, 0, 0.5))
        return -rate * pull * unheard, curvature * unheard


@dataclass(frozen=True)
class Estimate:
    """A curve that is being fitted, as Φ(a_j + b s) for s = (x − centre_j) / unit_j.

    Genes differ in how easily they are detected, so the a_j are random effects.
    """

    centre: Array
    unit: Array
    levels: Array  # a_j
    level: float  # their mean
    level_variance: float
    slope: float  # b
    random: float
    steepest: float

    @classmethod
    def flat(cls, centre: Array, unit: Array, missing: float, noise_sd: Array) -> Self:
        """No slope, and a quarter of the share of values that is `missing` put down to chance."""
        level = np.log(4 / (3 * missing) - 1) / 1.7  # the probit, roughly
        steepest = _STEEPEST / np.median(noise_sd / unit)
        return cls(centre, unit, np.full(len(centre), level), level, 0.1, 0.0, missing / 4, steepest)

    @property
    def curve(self) -> Curve:
        slope = self.slope / self.unit
        return Curve(self.levels - slope * self.centre, slope, self.random)

    def sums(self, genes: Array, values: Array, gaps: Gaps) -> Sums:
        """Each gene's scores and information, from observed `values` of `genes` and from gaps."""
        scaled = (values - self.centre[genes]) / self.unit[genes]
        z = -self.levels[genes] - self.slope * scaled
        hazard = _tail(z)[1]
        observed = self._by_gene(genes, hazard, hazard * (hazard - z), 1, scaled)

        curve, unit = self.curve, self.unit[gaps.genes]
        z, divisor = curve.probit(gaps)
        low, hazard = curve.too_low(z)
        scaled = (gaps.mean - self.centre[gaps.genes]) / unit
        by_slope = (scaled - z * self.slope * gaps.variance / unit**2 / divisor) / divisor
        missing = self._by_gene(gaps.genes, -low * hazard, low * hazard * (hazard - z), 1 / divisor, by_slope)
        sums = {name: one + other for name, one, other in zip(_SUMS, observed, missing, strict=True)}
        return sums | {"random": float((1 - low).sum()), "entries": len(values) + len(low)}

    def _by_gene(
        self, genes: Array, score: Array, weight: Array, by_level: Array | int, by_slope: Array
    ) -> list[Array]:
        terms = [score * by_level, score * by_slope]
        terms += [weight * by_level**2, weight * by_level * by_slope, weight * by_slope**2]
        return [np.bincount(genes, term, len(self.levels)) for term in terms]

    def stepped(self, sums: Sums) -> Estimate:
        """Fisher scoring for the a_j, their mean and b; EM for π; MacKay's update for the variance."""
        precision, away = 1 / self.level_variance, self.levels - self.level
        own, score = sums["αα"] + precision, sums["α score"] - precision * away
        coupling = np.stack([np.full_like(own, -precision), sums["αβ"]])
        information = np.diag([len(own) * precision, sums["ββ"].sum()]) - coupling / own @ coupling.T
        slopes = np.array([precision * away.sum(), sums["β score"].sum()]) - coupling @ (score / own)
        step = np.linalg.lstsq(information, slopes)[0]
        reach = max(abs(self.slope), self.steepest / 20)
        change = (
            np.clip(self.slope + np.clip(step[1], -reach, reach), -self.steepest, self.steepest) - self.slope
        )
        moved = (slopes[0] - information[0, 1] * change) / max(information[0, 0], 1e-9)
        levels = self.levels + (score - np.array([moved, change]) @ coupling) / own
        variance = np.square(levels - self.level - moved).sum() / max((sums["αα"] / own).sum(), 1)
        return replace(
            self,
            levels=levels,
            level=self.level + moved,
            level_variance=max(variance, 1e-3),
            slope=self.slope + change,
            random=max(sums["random"] / sums["entries"], _LEAST_RANDOM),
        )


def _tail(z: Array) -> tuple[Array, Array]:
    """log Φ(−z), and φ(z) / Φ(−z)."""
    from scipy.special import log_ndtr

    log_tail = log_ndtr(-z)
    return log_tail, np.exp(-(z**2) / 2 - log_tail) / np.sqrt(2 * np.pi)
