"""The leading eigenvectors of the weighted, centred data's covariance, by block Krylov iteration.

The matrix is Y_ij = w_ij (x_ij − μ_j) c_j. It is never formed: missing values count as the mean, and the
centring is implicit, so sparse data stays sparse.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Sums
from wsvd_cli.models.gaussian.block import Block
from wsvd_cli.models.gaussian.problem import Problem
from wsvd_cli.models.gaussian.products import times, transposed_times

_SPARE = 10  # directions beyond those wanted, which speed up the last of them
_MAX_BLOCKS = 6  # the basis is cut back to half when it would outgrow this
_WHOLE_BELOW = 200  # genes; so few are solved exactly, in one pass


@dataclass(frozen=True)
class Covariance:
    """Y'Y / n as an operator."""

    problem: Problem
    sigma2: Array
    centre: Array | None  # μ; None if the blocks are centred already
    scale: Array  # c
    dtype: type

    def times(self, basis: Array) -> Array:
        """One pass over the cells."""
        problem = self.problem
        scale = (self.scale * problem.reading.gene_factor(self.sigma2))[:, None]
        background, table = problem.reading.background(self.sigma2), scale * basis
        parts = [self.sigma2, table]
        if self.centre is not None:
            parts += [self.centre[:, None] * table, background.weights * self.centre @ table]
        _, sums = problem.runner.sweep(
            problem.blocks, _times_block, [part.astype(self.dtype) for part in parts]
        )
        if self.centre is not None:
            sums["cross"] -= self.centre[:, None] * background.total(sums, "sum")
        return scale * sums["cross"] / problem.shape[0]


@dataclass(frozen=True)
class Spectrum:
    """The best approximations to the eigenpairs within a subspace, largest first."""

    covariance: Covariance
    width: int  # how many directions each pass adds
    values: Array
    vectors: Array
    images: Array  # the covariance times `vectors`

    @classmethod
    def begin(cls, covariance: Covariance, rank: int, seed: int) -> Self:
        """From random directions, or from all of them if they are few."""
        n_genes, width = len(covariance.scale), -(-(rank + _SPARE) // 8) * 8
        if n_genes <= max(_WHOLE_BELOW, (_MAX_BLOCKS + 1) * width):
            basis = np.eye(n_genes)
        else:
            basis = np.linalg.qr(np.random.default_rng(seed).normal(size=(n_genes, width)))[0]
        return cls(covariance, width, *_ritz(basis, covariance.times(basis)))

    @property
    def exact(self) -> bool:
        """Whether the subspace is the whole space."""
        return len(self.values) == len(self.vectors)

    def extended(self) -> Self:
        """Add the residuals of the leading pairs to the subspace. No eigenvalue that is kept falls."""
        if self.exact:
            return self
        width = self.width
        keep = len(self.values) if len(self.values) < _MAX_BLOCKS * width else _MAX_BLOCKS // 2 * width
        vectors, images = self.vectors[:, :keep], self.images[:, :keep]
        fresh = images[:, :width] - vectors[:, :width] * self.values[:width]
        for _ in range(2):  # once is not enough for residuals that are mostly rounding error
            fresh = np.linalg.qr(fresh - vectors @ (vectors.T @ fresh))[0]
        basis = np.hstack([vectors, fresh])
        if not np.allclose(vectors.T @ fresh, 0, atol=1e-9):  # residuals of exactly 0 give no direction
            fresh = np.linalg.qr(basis)[0][:, keep:]
            basis = np.hstack([vectors, fresh])
        values, vectors, images = _ritz(basis, np.hstack([images, self.covariance.times(fresh)]))
        return replace(self, values=values, vectors=vectors, images=images)

    def error(self, rank: int) -> float:
        """The residuals of the first `rank` pairs, relative to their eigenvalues: the root mean square."""
        residuals = self.images[:, :rank] - self.vectors[:, :rank] * self.values[:rank]
        values = np.maximum(self.values[:rank], 1e-8 * self.values[0])
        return float(np.sqrt(np.mean(np.square(residuals / values).sum(axis=0))))


def noise_level(values: Array, total: float, n_genes: int) -> float:
    """The mean of the eigenvalues other than `values`, when all of them add up to `total`."""
    return max(total - values.sum(), 0.0) / max(n_genes - len(values), 1)


def supported_rank(values: Array, total: float, shape: tuple[int, int]) -> int:
    """How many of the leading eigenvalues variational empirical Bayes keeps, on complete data.

    With L ≤ M the sides of the matrix and α = L/M, it keeps a squared singular value above
    M σ² (1 + τ)(1 + α/τ), where τ ≈ 2.5129 √α (Nakajima and colleagues, 2012). σ² comes
    from the values not kept, so the two are found in turn.
    """
    short, long = sorted(shape)
    tau = 2.5129 * np.sqrt(short / long)
    threshold = (1 + tau) * (1 + short / long / tau)
    rank = 0
    while True:
        level = max(noise_level(values[:rank], total, short), 1e-10 * total)
        # Each kept component has taken its share of the noise with it.
        above = int((values > threshold * level * long / (long - rank)).sum()) if rank < long else rank
        if above <= rank:
            return rank
        rank = above


def _ritz(basis: Array, images: Array) -> tuple[Array, Array, Array]:
    projected = basis.T @ images
    values, turn = np.linalg.eigh((projected + projected.T) / 2)
    turn = np.ascontiguousarray(turn[:, ::-1])
    return np.maximum(values[::-1], 0), basis @ turn, images @ turn


def _times_block(block: Block, _: None, shared: list[Array]) -> tuple[None, Sums]:
    sigma2, table, *centring = shared
    weighed = block.weighed(sigma2)
    scores = times(weighed.values, table)
    if not centring:
        return None, {"cross": transposed_times(weighed.values, scores)}
    offset = weighed.over_genes(*centring)
    scores -= offset if block.group is None else offset[block.group]
    by_group = scores if block.group is None else transposed_times(block.membership(len(offset)), scores)
    return None, {"cross": transposed_times(weighed.values, scores), **weighed.over_cells(by_group, "sum")}
