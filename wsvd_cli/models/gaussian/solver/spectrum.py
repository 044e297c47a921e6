"""The weighted, centred data's covariance, and how many of its eigenvalues stand above the noise.

The matrix is Y_ij = w_ij (x_ij − μ_j) c_j. It is never formed: missing values count as the mean, and the
centring is implicit, so sparse data stays sparse.
"""

from dataclasses import dataclass

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Sums
from wsvd_cli.models.eigen import Spectrum, width_for
from wsvd_cli.models.gaussian.data.block import Block
from wsvd_cli.models.gaussian.data.problem import Problem
from wsvd_cli.models.gaussian.data.products import times, transposed_times


@dataclass(frozen=True)
class Covariance:
    """Y'Y / n as an operator."""

    problem: Problem
    sigma2: Array
    centre: Array | None  # μ; None if the blocks are centred already
    scale: Array  # c
    dtype: type

    def spectrum(self, rank: int, seed: int) -> Spectrum:
        """A first pass towards the leading `rank` eigenpairs."""
        return Spectrum.begin(self.times, len(self.scale), width_for(rank), seed)

    def times(self, basis: Array) -> Array:
        """One pass over the cells."""
        problem = self.problem
        scale = (self.scale * problem.preprocessing.gene_factor(self.sigma2))[:, None]
        background, table = problem.preprocessing.background(self.sigma2), scale * basis
        parts = [self.sigma2, table]
        if self.centre is not None:
            parts += [self.centre[:, None] * table, background.weights * self.centre @ table]
        _, sums = problem.runner.sweep(
            problem.blocks, _times_block, [part.astype(self.dtype) for part in parts]
        )
        if self.centre is not None:
            sums["cross"] -= self.centre[:, None] * background.total(sums, "sum")
        return scale * sums["cross"] / problem.shape[0]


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
