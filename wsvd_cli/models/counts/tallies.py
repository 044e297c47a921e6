"""What a fit keeps of the genes that it left out, so that any subset of its cells can still impute them.

Fitting those genes would take longer than the fit itself. But a Poisson regression on z_i, the cell's
covariates and factors, needs of the counts only Σ_i y_ij z_i, and of the cells only Σ_i exp(a_i + z_i · β).
The first takes one pass. For the second, the cells are gathered into groups, each taken as Gaussian.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from wsvd_cli.engine.jit import kernel
from wsvd_cli.engine.source import Array, Rows, csr_parts
from wsvd_cli.engine.sweep import SomeRows, Sums
from wsvd_cli.models.axes import PerGene, scatter_rows
from wsvd_cli.models.counts.problem import Problem, positions

_GROUPS, _OUTLIERS, _CELLS_PER_GROUP = 256, 256, 4
_RUN = 8192  # cells given to their groups at a time


@dataclass(frozen=True)
class Tallies:
    """Sums over the fit's cells. Those of the cells are weighted by depth, exp(a_i)."""

    crossed: PerGene  # Σ_i y_ij z_i
    totals: PerGene  # in each batch
    pairs: PerGene  # Σ_i y_ij (y_ij − 1)
    thinned: PerGene  # Σ_i h y_ij − 1 + (1 − h)^y_ij, for h = `thinning`: like h² / 2 of that, but robust
    sizes: Array  # of the groups
    centres: Array  # groups × z
    within: Array  # the covariance about them
    depth: Array  # batches × groups
    depth_squared: Array
    drift: Array  # batches × z: each batch's mean z, less that of its cells' centres


def thinning(mean: Array) -> Array:
    """The share of a gene's counts that would leave most cells with none or one."""
    return 1 / (1 + 4 * mean)


def tally_genes(
    problem: Problem, genes: Array, mean: Array, intercept: Array, factors: Array, embedding: Array
) -> Tallies:
    """Tally the columns marked in `genes`. The `embedding` says which cells are alike."""
    runner, inputs = problem.runner, problem.inputs
    z = np.hstack([inputs.covariates, factors], dtype=np.float32)
    depth = np.exp(intercept.astype(np.float64))
    group = _groups(np.hstack([inputs.covariates, embedding], dtype=np.float32))
    group = _with_outliers_apart(group, _about_centres(z, group, depth)[1])
    centres, residual = _about_centres(z, group, depth)
    by_batch, members = _members(inputs.batch, depth, inputs.n_batches), _members(group, np.ones(len(z))).T
    blocks = runner.load([problem.source], _as_read, keep=False)
    shared = positions(np.flatnonzero(genes), len(genes)), thinning(mean[genes]), inputs.n_batches
    state = list(zip(runner.split(blocks, z), runner.split(blocks, inputs.batch), strict=True))
    _, sums = runner.sweep(blocks, _tally_block, shared, state)
    return Tallies(
        crossed=scatter_rows(sums["crossed"].astype(np.float32), genes),
        totals=scatter_rows(sums["totals"].T.astype(np.float32), genes),
        pairs=scatter_rows(sums["pairs"][:, 0], genes),
        thinned=scatter_rows(sums["pairs"][:, 1], genes),
        sizes=np.bincount(group),
        centres=centres,
        within=((residual.T * (depth / depth.sum()).astype(np.float32)) @ residual).astype(np.float64),
        depth=(by_batch @ members).toarray(),
        depth_squared=(by_batch.power(2) @ members).toarray(),
        drift=_means(by_batch, residual),
    )


def _groups(places: Array) -> Array:
    """Each cell's nearest seed. Outlying cells are likelier seeds, so that rare types get their own."""
    count = min(_GROUPS, max(len(places) // _CELLS_PER_GROUP, 1))
    reach = np.vecdot(places, places).astype(np.float64)
    chance = reach + reach.mean() + 1e-30
    seeds = places[np.random.default_rng(0).choice(len(places), count, False, chance / chance.sum())]
    half_square = np.vecdot(seeds, seeds) / 2
    nearest = [
        (places[at : at + _RUN] @ seeds.T - half_square).argmax(axis=1) for at in range(0, len(places), _RUN)
    ]
    return np.concatenate(nearest)


def _with_outliers_apart(group: Array, residual: Array) -> Array:
    """A group for each cell that is far from its centre, towards which loadings could grow unchecked."""
    count = min(_OUTLIERS, len(group) // _CELLS_PER_GROUP)
    precision = np.linalg.pinv(residual.T @ residual, 1e-6, hermitian=True)
    distance, group = np.vecdot(residual @ precision, residual), group.copy()
    group[np.argpartition(-distance, count)[:count]] = _GROUPS + np.arange(count)
    return np.unique(group, return_inverse=True)[1]


def _about_centres(z: Array, group: Array, depth: Array) -> tuple[Array, Array]:
    centres = _means(_members(group, depth), z)
    residual = centres.astype(np.float32)[group]
    return centres, np.subtract(z, residual, out=residual)


def _members(codes: Array, weight: Array, count: int | None = None) -> sparse.csr_array:
    return sparse.csr_array((weight, (codes, np.arange(len(codes)))), (count or codes.max() + 1, len(codes)))


def _means(weights: sparse.csr_array, values: Array) -> Array:
    return (weights.astype(np.float32) @ values) / np.maximum(weights.sum(axis=1), 1e-30)[:, None]


def _as_read(rows: Rows) -> tuple[Array, Array, Array]:
    return csr_parts(rows)


def _tally_block(
    parts: tuple[Array, Array, Array], cells: tuple[Array, Array], shared: tuple[Array, Array, int]
) -> tuple[None, Sums]:
    (z, batch), (position, share, n_batches) = cells, shared
    levels, local = np.unique(batch, return_inverse=True)
    n_genes = int(position.max()) + 1
    crossed = np.zeros((n_genes, z.shape[1]), np.float32)
    totals, pairs = np.zeros((len(levels), n_genes)), np.zeros((n_genes, 2))
    _add_up(
        *parts, np.array(position), np.array(z, order="C"), local, np.array(share), crossed, totals, pairs
    )
    return None, {"crossed": crossed, "totals": SomeRows(n_batches, levels, totals), "pairs": pairs}


@kernel
def _add_up(
    offsets: Array,
    columns: Array,
    values: Array,
    position: Array,
    z: Array,
    batch: Array,
    share: Array,
    crossed: Array,
    totals: Array,
    pairs: Array,
) -> None:
    for cell in range(len(z)):
        for at in range(np.uint64(offsets[cell]), np.uint64(offsets[cell + 1])):
            if position[np.uint32(columns[at])] >= 0:
                gene, y = np.uint32(position[np.uint32(columns[at])]), values[at]
                totals[batch[cell], gene] += y
                if y > 1:
                    pairs[gene, 0] += y * (y - 1.0)
                    pairs[gene, 1] += share[gene] * y - 1 + (1 - share[gene]) ** np.float64(y)
                for term in range(np.uint32(z.shape[1])):
                    crossed[gene, term] += y * z[cell, term]
