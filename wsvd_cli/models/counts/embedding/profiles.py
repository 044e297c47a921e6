"""A cell's profile, log(1 + r/π) for each gene, and its coordinates on the profiles' principal axes.

r is the entry's posterior rate, so a marker that shares its pattern with no other gene still counts. The
pseudo-count π is a quarter of the gene's Poisson standard deviation, times the cell's exp(a). Its total would
not do: a few abundant genes make that noisy, and all the profile would move with it. π also holds the
covariates' effects, and the part of the batch's offsets that no change of the factors could imitate.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Blocks, Runner, Sums
from wsvd_cli.models.counts.likelihood.block import Block
from wsvd_cli.models.counts.likelihood.parameters import FACTORS, INTERCEPT, POISSON, Genes
from wsvd_cli.models.eigen import Spectrum, noise_edge, orthonormal, width_for

_PSEUDO_COUNT = 0.25
_EXTRA_AXES = 15  # beyond the factors: for genes' own deviations, and for the bend of the logarithm
_PASSES = 3


def split_offsets(genes: Genes, weight: Array) -> tuple[Array, Array]:
    """Each batch's offsets as a shift of its factors, and what is left of them.

    The fit centres the factors in every batch, so the shift holds the batch's mix of cell types.
    """
    design = genes.design_for_cells.astype(np.float64)
    root = np.sqrt(weight)[:, None]
    shift = np.linalg.lstsq(design * root, genes.batch_offsets.T * root, 1e-6)[0].T
    return shift[FACTORS], genes.batch_offsets - shift[FACTORS] @ genes.loadings.T


@dataclass(frozen=True)
class Profiler:
    """The two predictors that give a block its profiles: that of the fit, and log π less a."""

    genes: Genes
    pseudo: Genes

    @classmethod
    def of(cls, genes: Genes, mean: Array, own_offsets: Array) -> Self:
        effects = np.column_stack([np.log(_PSEUDO_COUNT * np.sqrt(mean)), genes.effects[:, 1:]])
        return cls(genes, Genes(effects, genes.loadings[:, :0], own_offsets, genes.sigma2))

    def runs(self, block: Block, cell_params: Array) -> Iterator[tuple[Array, Array]]:
        fitted = block.predictor(cell_params, self.genes)
        return block.counts.profiles(fitted, block.predictor(cell_params[INTERCEPT][:, None], self.pseudo))


def principal_axes(runner: Runner, blocks: Blocks, cell_params: Array, profiler: Profiler) -> Array:
    """Genes × axes: one of unit length for each factor, and further ones that pass the edge of even noise.

    Those keep only their variance above the first that is left out, as in probabilistic PCA. Their
    eigenvalues lie close together, so a sharp cut would make the embedding hang on which come first.
    """
    state, (n_genes, rank) = runner.split(blocks, cell_params), profiler.genes.loadings.shape
    count, n_cells, whole = min(rank + _EXTRA_AXES, n_genes), len(cell_params), 0.0

    def covariance(directions: Array) -> Array:
        nonlocal whole
        _, sums = runner.sweep(blocks, _moments, (profiler, directions), state)
        whole = sums["squares"] - sums["total"] @ sums["total"] / n_cells
        return sums["product"] - np.outer(sums["total"], sums["total"] @ directions / n_cells)

    guess = np.random.default_rng(0).normal(size=(n_genes, min(width_for(count), n_genes)))
    guess[:, :rank] = profiler.genes.loadings
    spectrum = Spectrum.within(covariance, orthonormal(guess).astype(np.float32), guess.shape[1])
    for _ in range(_PASSES - 1):
        spectrum = spectrum.extended(n_genes - spectrum.basis.shape[1])
    noise = (whole - spectrum.values[:rank].sum()) / max((n_cells - rank) * (n_genes - rank), 1)
    floor = max(noise * noise_edge(n_cells, n_genes), spectrum.values[count:].max(initial=0))
    further = spectrum.values[rank:count]
    lengths = np.append(np.ones(rank), np.sqrt(1 - floor / further[further > floor]))
    return np.ascontiguousarray(spectrum.vectors(len(lengths)) * lengths, np.float32)


def measure(block: Block, cell_params: Array, shared: tuple[Profiler, Array]) -> tuple[None, Sums]:
    """Each cell's coordinates on some axes, and the sum of its Fisher weights."""
    profiler, axes = shared
    found = [(profile @ axes, weight) for profile, weight in profiler.runs(block, cell_params)]
    coordinates, information = (np.concatenate(part, dtype=np.float32) for part in zip(*found, strict=True))
    return None, {"coordinates": [coordinates], "information": [information]}


def unobserved(intercept: Array, loadings: Array, mean: Array) -> Profiler:
    """For genes that some cells lack. With no variance of their own, their rates are the fitted means."""
    none = np.empty((0, len(mean)))
    return Profiler.of(Genes(intercept[:, None], loadings, none, np.full(len(mean), POISSON)), mean, none)


def without_counts(n_cells: int, n_genes: int) -> Block:
    """Cells for an `unobserved` profiler."""
    rows, zeros = sparse.csr_array((n_cells, n_genes), dtype=np.float32), np.zeros(n_cells, np.int32)
    return Block.prepare(rows, zeros, zeros, np.empty((n_cells, 0)), position=np.arange(n_genes), n_batches=1)


def _moments(block: Block, cell_params: Array, shared: tuple[Profiler, Array]) -> tuple[None, Sums]:
    profiler, directions = shared
    product, squares = np.zeros((directions.shape[1] + 1, len(directions))), 0.0
    for profile, _ in profiler.runs(block, cell_params):
        along = np.column_stack([profile @ directions, np.ones(len(profile), np.float32)])
        product += along.T @ profile
        squares += np.vecdot(profile, profile).sum(dtype=np.float64)
    return None, {"product": product[:-1].T, "total": product[-1], "squares": squares}
