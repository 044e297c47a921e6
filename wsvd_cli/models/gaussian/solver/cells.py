"""The cell side of an iteration: each cell's posterior, and the sums that the genes need from it.

`layout.py` defines ũ and ṽ; u and v stand here for all of their columns but the last. With
G̃_i = Σ_j w_ij E[ṽ_j ṽ_j'], cell i has precision A_i = G_i + c·I, and mean m_i = A_i⁻¹ b_i for
b_i = Σ_j w_ij E[(x_ij − μ_j) v_j].
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wsvd_cli.engine.simd import cholesky
from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Sums
from wsvd_cli.models.gaussian.data.block import Block, Weighed, stored_values
from wsvd_cli.models.gaussian.data.entries import Entries
from wsvd_cli.models.gaussian.data.products import grouped_times, times, transposed_times, transposed_twice
from wsvd_cli.models.gaussian.solver.layout import CELL_PARAMS, INTERCEPT, cell_rows, parts

# Picks the shortest solution of a singular system, as a cell with fewer values than factors has.
_JITTER = 1 + 1e-11


@dataclass(frozen=True)
class GeneMoments:
    """What a cell's posterior depends on. The tables include the gene factor, and set the precision."""

    sigma2: Array
    first: Array  # E ṽ_j
    second: Array  # packed E[ṽ_j ṽ_j']; without rows if no block has weights of its own
    background: Array  # G̃ for each row of the background
    precision: Array  # c, for each of a cell's parameters
    uncertain: bool  # whether the fit uses the posterior covariance A⁻¹, or the mean alone
    offsets: Array | None = None  # batches × genes

    def weigh(self, block: Block) -> Weighed:
        """The block, less any offsets, under its weights."""
        if self.offsets is not None:
            entries = Entries(block)
            block = entries.less(entries.offsets(self.offsets))
        return block.weighed(self.sigma2)


class Cells(NamedTuple):
    """A block's posteriors."""

    mean: Array  # rows × k
    covariance: Array  # groups × T
    objective: float  # Σ_i ½ b'm − ½ log |A| + Σ_j w x μ − ½ Σ_j w E μ²


def posterior(weighed: Weighed, gene_moments: GeneMoments) -> Cells:
    """Solve for every cell, with one factorisation for each group."""
    block, gram = weighed.block, parts(weighed.over_genes(gene_moments.second, gene_moments.background))
    sizes = block.group_sizes(len(gene_moments.background))
    precision, on_diagonal = gram.cell_params, cholesky.diagonal(len(gene_moments.precision))
    precision[:, on_diagonal] = precision[:, on_diagonal] * _JITTER + gene_moments.precision
    triangles = cholesky.factor(precision)
    product = times(weighed.values, gene_moments.first)
    rhs = product[CELL_PARAMS] - (gram.mixed if block.group is None else gram.mixed[block.group])
    needed = gene_moments.uncertain or block.group is not None
    covariance = cholesky.inverse(triangles) if needed else precision[:0]
    if block.group is None:
        mean = cholesky.solve(triangles, rhs)
    else:
        mean = grouped_times(cholesky.unpack(covariance), block.group, np.ascontiguousarray(rhs))
    objective = ((rhs * mean).sum(dtype=float) - sizes @ gram.intercept) / 2 + product[INTERCEPT].sum(
        dtype=float
    )
    if gene_moments.uncertain:
        objective -= sizes @ cholesky.log_determinant(triangles) / 2
    return Cells(mean, covariance, objective)


def each_cell(block: Block, gene_moments: GeneMoments) -> tuple[Array, Array]:
    """The posterior mean and packed covariance of each row. `gene_moments` must be `uncertain`."""
    cells = posterior(gene_moments.weigh(block), gene_moments)
    return cells.mean, cells.covariance if block.group is None else cells.covariance[block.group]


def score_block(block: Block, _: None, gene_moments: GeneMoments) -> tuple[Array, Sums]:
    """The posterior means alone."""
    return posterior(gene_moments.weigh(block), gene_moments).mean, {}


def learn_block(
    block: Block, before: Array | None, shared: tuple[GeneMoments, Array, Array]
) -> tuple[Array, Sums]:
    """The posterior means, and the sums for the gene side, before the gene factor.

    The last two of `shared` take the new means and those `before` to common axes, to measure the change.
    """
    gene_moments, new_axes, old_axes = shared
    weighed = gene_moments.weigh(block)
    cells = posterior(weighed, gene_moments)
    mean = cell_rows(cells.mean)
    moments = _group_moments(block, mean, cells, gene_moments)
    scores = cells.mean @ new_axes
    sums = {
        "objective": cells.objective,
        "moment": moments.sum(axis=0, dtype=float),
        "size": np.square(scores).sum(axis=0),
        "moved": np.square(scores if before is None else scores - before @ old_axes).sum(axis=0),
        "square": weighed.square,
        **weighed.over_cells(moments, "gram"),
    }
    if gene_moments.uncertain:
        sums["evidence"] = _evidence(block, cells, len(gene_moments.background))
    if block.variance is None:
        sums["cross"] = transposed_times(weighed.values, mean)
    else:
        squared = weighed.squared(gene_moments.sigma2)
        sums["cross"], cross = transposed_twice(weighed.values, squared.values, mean)
        sums |= _noise_sums(squared, gene_moments, cross, moments)
    return cells.mean, sums


def _group_moments(block: Block, mean: Array, cells: Cells, gene_moments: GeneMoments) -> Array:
    """Packed Σ_i E[ũ_i ũ_i'] for each group."""
    sizes = block.group_sizes(len(gene_moments.background))
    moments = np.zeros((len(sizes), gene_moments.background.shape[1]), mean.dtype)
    if gene_moments.uncertain:
        np.multiply(cells.covariance, sizes[:, None].astype(mean.dtype), parts(moments).cell_params)
    cholesky.add_outer(moments, np.arange(len(mean)) if block.group is None else block.group, mean)
    return moments


def _evidence(block: Block, cells: Cells, levels: int) -> Array:
    """What the cells' part of the objective would lose without each factor: Σ_i log p(0)/q_i(0)."""
    variance = cells.covariance[:, cholesky.diagonal(cells.mean.shape[1])]
    variance = np.maximum(variance, np.finfo(variance.dtype).tiny)
    by_cell = variance if block.group is None else variance[block.group]
    return (
        (cells.mean**2 / by_cell).sum(axis=0, dtype=float) + block.group_sizes(levels) @ np.log(variance)
    ) / 2


def _noise_sums(squared: Weighed, gene_moments: GeneMoments, cross: Array, moments: Array) -> Sums:
    """The own part of Σ log w, and for σ², Σ_i w_ij² E[(x_ij − ũ_i·ṽ_j)²] and Σ_i w_ij²."""
    sums: Sums = squared.over_cells(moments, "w²")
    sums["w² residual"] = squared.square - 2 * np.einsum("ij,ij->i", cross, gene_moments.first)
    if (gram := sums.pop("w²", None)) is not None:
        sums["w² residual"] += packed_dots(gram, gene_moments.second)
        sums["w²"] = parts(gram).intercept.copy()
        logs = squared.block.own_weights(
            gene_moments.sigma2, lambda weights: np.log(weights + (weights == 0))
        )
        sums["log w"] = float(stored_values(logs).sum(dtype=float))
    return sums


def packed_dots(left: Array, right: Array) -> Array:
    """trace(A B) for each pair of packed symmetric matrices."""
    on_diagonal = cholesky.diagonal(cholesky.side(left))
    whole = np.einsum("ij,ij->i", left, right)
    return 2 * whole - np.einsum("ij,ij->i", left[:, on_diagonal], right[:, on_diagonal])
