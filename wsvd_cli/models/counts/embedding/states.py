"""A mixture of cell states, seen through each cell's own noise.

In coordinates where that noise is I/t_i, for a cell of information t_i,

    x_i ~ Σ_s π_s N(μ_s, Σ_s + I/t_i).

A cell's posterior mean is then x_i − Σ_s r_is (Σ_s + I/t_i)⁻¹ (x_i − μ_s) / t_i, where r_is is the chance
of state s. On the axes of Σ_s that inverse is diagonal, whatever t_i is.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Self

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.models.geometry import means, softmax

_STEPS = 3  # of EM. More would sharpen the states' borders, and gain nothing
_TEMPERATURE = 2.0  # widens those borders, so that no gap opens where one state gives way to the next
_RUN = 256  # cells at a time, whose residuals from every state stay in cache
_TASK = 4 * _RUN
_LOG_NOISE = np.linspace(-25, 10, 281, dtype=np.float32)  # where the determinants are tabulated


@dataclass(frozen=True)
class States:
    """π, μ, and Σ as its eigenvalues and eigenvectors."""

    weights: Array
    centres: Array
    variances: Array  # states × axes
    axes: Array  # states × axes × coordinates

    @classmethod
    def fit(cls, runner: Runner, points: Array, information: Array, shares: Array) -> Self:
        """By EM, from each cell's `shares` in some groups."""
        sizes, centres = shares.sum(axis=0), means(points, shares)
        scatter = [_scatter(points - centre, share) for centre, share in zip(centres, shares.T, strict=True)]
        seen = cls._of(sizes, centres, np.array(scatter))
        noise = means(1 / information[:, None], shares)
        states = cls(seen.weights, centres, np.maximum(seen.variances - noise, seen.variances / 5), seen.axes)
        for _ in range(_STEPS - 1):
            states = states._stepped(runner, points, information)
        return states

    @classmethod
    def _of(cls, sizes: Array, centres: Array, scatter: Array) -> Self:
        """Each covariance leans towards the pooled one, by as many cells as there are coordinates."""
        width, sizes = centres.shape[1], sizes + 1e-3
        covariance = (scatter + width * scatter.sum(axis=0) / sizes.sum()) / (sizes + width)[:, None, None]
        variances, axes = np.linalg.eigh(covariance)
        parts = sizes / sizes.sum(), centres, variances.clip(0), axes.mT
        return cls(*(np.ascontiguousarray(part, np.float32) for part in parts))

    @property
    def pooled(self) -> Array:
        """The mean of Σ."""
        scaled = self.axes * np.sqrt(self.weights[:, None] * self.variances)[..., None]
        return np.einsum("sak,sal->kl", scaled, scaled, optimize=True)

    def posterior_mean(self, points: Array, information: Array) -> Array:
        result = points.copy()
        for top in range(0, len(points), _RUN):
            run, noise = slice(top, top + _RUN), 1 / information[top : top + _RUN]
            chance, pull = self._posterior(points[run], noise)
            pull *= (chance * noise)[:, None]
            result[run] -= pull.reshape(-1, len(noise)).T @ self._to_residuals[:, :-1]
        return result

    def log_density(self, points: Array, noise: Array) -> tuple[Array, Array]:
        """States × cells of log π_s N(x; μ_s, Σ_s + noise), and (Σ_s + noise)⁻¹ (x − μ_s) on the axes."""
        rows = np.column_stack([points, np.ones(len(points), np.float32)])
        residual = (self._to_residuals @ rows.T).reshape(*self.variances.shape, len(points))
        pull = self.variances[..., None] + noise
        np.divide(residual, pull, out=pull)
        place = np.interp(np.log(noise), _LOG_NOISE, np.arange(len(_LOG_NOISE)) * (1 - 1e-9))
        part, below = np.modf(place)
        low, high = (self._log_scale[:, below.astype(int) + step] for step in (0, 1))
        return low + (high - low) * part.astype(np.float32) - np.einsum(
            "san,san->sn", residual, pull
        ) / 2, pull

    def _posterior(self, points: Array, noise: Array) -> tuple[Array, Array]:
        log_density, pull = self.log_density(points, noise)
        return softmax(log_density / _TEMPERATURE, axis=0), pull

    @cached_property
    def _to_residuals(self) -> Array:
        """Times [x | 1], this gives x − μ_s on the axes of every state."""
        rows = np.concatenate([self.axes, -self.axes @ self.centres[..., None]], axis=2)
        return rows.reshape(-1, rows.shape[2])

    @cached_property
    def _log_scale(self) -> Array:
        determinants = np.log(self.variances[..., None] + np.exp(_LOG_NOISE)).sum(axis=1)
        return np.log(self.weights)[:, None] - determinants / 2

    def _stepped(self, runner: Runner, points: Array, information: Array) -> Self:
        def expected(first: int) -> list[Array]:
            runs = [slice(top, top + _RUN) for top in range(first, min(first + _TASK, len(points)), _RUN)]
            found = [self._expected(points[run], 1 / information[run]) for run in runs]
            return _added(found)

        sizes, first, second = _added(runner.map(expected, range(0, len(points), _TASK)))
        move = first / (sizes[:, None] + 1e-3)
        scatter = self.axes.mT @ (second - first[:, :, None] * move[:, None]) @ self.axes
        return self._of(sizes, self.centres + np.vecmat(move, self.axes), scatter)

    def _expected(self, points: Array, noise: Array) -> tuple[Array, Array, Array]:
        """Each state's size, and the first two moments of its cells' true residuals, on its own axes."""
        chance, pull = self._posterior(points, noise)
        root, variances = np.sqrt(chance), self.variances[..., None]
        pull *= root[:, None]
        second = pull @ pull.mT * variances * variances.mT
        diagonal = np.einsum("saa->sa", second)
        diagonal += self.variances * np.matvec(1 / (variances + noise), chance * noise)
        return chance.sum(axis=1), self.variances * np.matvec(pull, root), second


def _scatter(residuals: Array, share: Array) -> Array:
    inside = np.flatnonzero(share > 1e-4)
    return (residuals[inside].T * share[inside]) @ residuals[inside]


def _added(parts: Iterable[Sequence[Array]]) -> list[Array]:
    return [reduce(np.add, terms) for terms in zip(*parts, strict=True)]
