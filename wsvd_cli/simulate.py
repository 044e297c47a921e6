"""Seeded single-cell counts of any size, for examples, tests and benchmarks.

Counts are negative binomial with a dispersion for each gene, and the mean of gene j in cell i is

    depth_i · profile[type_i, batch_i, j] · exp(activity[i, programme_j] · loading_j)

so that the truth is of low rank on the log scale. The cost follows the non-zeros.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
from scipy import optimize, sparse

from wsvd_cli.engine.jit import helper, kernel
from wsvd_cli.engine.runners import open_runner
from wsvd_cli.engine.source import Array

_BLOCK_CELLS = 2048
_SAMPLES_PER_BATCH = 6
_MARKER_SHARE = 0.02
_PROGRAMME_SHARE = 0.2


@dataclass(frozen=True)
class Simulation:
    """A data set to be drawn. `obs` has the columns label, sample and batch."""

    cells: int
    genes: int
    nonzeros: int = 700  # about this many a cell, but no more than half of the genes
    types: int = 8
    programmes: int = 6  # continuous, and shared by all types
    batches: int = 1
    sorted_by_sample: bool = False  # samples differ in their depth and their mix of types
    rare: float = 0.0  # the share of the cells in one more type, "rare", which comes last in the file
    seed: int = 0

    @cached_property
    def obs(self) -> pd.DataFrame:
        """Each cell's type, sample and batch, and its depth relative to the typical cell."""
        rng = np.random.default_rng([self.seed, 0])
        n_samples = _SAMPLES_PER_BATCH * self.batches
        sample = rng.integers(n_samples, size=self.cells)
        if self.sorted_by_sample:
            sample.sort()
        label = np.empty(self.cells, np.int64)
        for index, mix in enumerate(rng.dirichlet(np.linspace(3, 1, self.types), n_samples)):
            label[sample == index] = rng.choice(self.types, np.sum(sample == index), p=mix)
        n_rare = round(self.rare * self.cells)
        label[self.cells - n_rare :] = self.types
        types = _names("type", self.types).insert(self.types, "rare")[: self.types + (n_rare > 0)]
        columns = {
            "label": pd.Categorical.from_codes(label, types),
            "sample": pd.Categorical.from_codes(sample, _names("sample", n_samples)),
            "batch": pd.Categorical.from_codes(sample // _SAMPLES_PER_BATCH, _names("batch", self.batches)),
            "depth": rng.lognormal(rng.permutation(np.linspace(-0.2, 0.2, n_samples))[sample], 0.45),
        }
        return pd.DataFrame(columns, index=_names("cell", self.cells))

    @cached_property
    def var(self) -> pd.DataFrame:
        """Each gene's typical mean, its dispersion, and its programme with the loading on it."""
        rng = np.random.default_rng([self.seed, 1])
        level = np.exp(np.minimum(rng.normal(0, 2, self.genes), 6))
        target = min(self.nonzeros, self.genes / 2)
        scale = optimize.brentq(lambda scale: -np.expm1(-scale * level).sum() - target, 0, 1e6)
        responds = (rng.random(self.genes) < _PROGRAMME_SHARE) & (self.programmes > 0)
        columns = {
            "mean": scale * level,
            "dispersion": rng.lognormal(0, 0.6, self.genes) * (0.08 + 0.5 / (1 + 4 * scale * level)),
            "programme": rng.integers(max(self.programmes, 1), size=self.genes),
            "loading": rng.normal(0, 0.6, self.genes).clip(-1.2, 1.2) * responds,
        }
        return pd.DataFrame(columns, index=_names("gene", self.genes))

    @cached_property
    def profiles(self) -> Array:
        """Types × batches × genes: means at the typical depth. Types come in related pairs."""
        rng = np.random.default_rng([self.seed, 2])
        shape = (self.types + 1, self.genes)
        share = max(_MARKER_SHARE, 15 / self.genes)
        own, family = rng.gamma(4, 0.3, (2, *shape)).clip(max=3) * (rng.random((2, *shape)) < share)
        markers = 0.7 * own + family[np.arange(self.types + 1) // 2]
        shifts = rng.normal(0, 0.3 * (self.batches > 1), (self.batches, self.genes))
        mean = self.var["mean"].to_numpy()
        profiles = mean * np.exp(markers[:, None] + shifts)
        return profiles * mean.sum() / profiles.sum(axis=2, keepdims=True)

    def blocks(self) -> Iterator[sparse.csr_array]:
        """The counts, as float32, a run of cells at a time. They do not depend on the threads."""
        label, batch = (self.obs[name].cat.codes.to_numpy(np.int64) for name in ("label", "batch"))
        profile, depth = label * self.batches + batch, self.obs["depth"].to_numpy(copy=True)
        means = self.profiles.reshape(-1, self.genes)
        genes = tuple(self.var[name].to_numpy(copy=True) for name in ("dispersion", "programme", "loading"))
        ceiling = np.pad(np.cumsum(means * np.exp(np.abs(genes[2])), axis=1), ((0, 0), (1, 0)))

        def draw(start: int) -> sparse.csr_array:
            rng = np.random.default_rng([self.seed, 3, start])
            cells = slice(start, min(start + _BLOCK_CELLS, self.cells))
            activity = rng.uniform(-1, 1, (cells.stop - start, max(self.programmes, 1)))
            offsets = np.zeros(len(activity) + 1, np.int32)
            room = len(activity) * self.genes  # only the pages that get written take memory
            columns, values = np.empty(room, np.int32), np.empty(room, np.float32)
            _draw(
                rng, profile[cells], depth[cells], activity, means, ceiling, genes, offsets, columns, values
            )
            parts = values[: offsets[-1]].copy(), columns[: offsets[-1]].copy(), offsets
            return sparse.csr_array(parts, shape=(len(activity), self.genes))

        with open_runner() as runner:
            yield from runner.map(draw, range(0, self.cells, _BLOCK_CELLS))

    def write(self, path: str | PathLike[str]) -> None:
        """Stream the data set to an uncompressed CSR h5ad file."""
        anndata.AnnData(obs=self.obs, var=self.var).write_h5ad(path)
        with h5py.File(path, "a") as file:
            empty = sparse.csr_array((0, self.genes), dtype=np.float32)
            empty.indptr = empty.indptr.astype(np.int64)
            anndata.io.write_elem(
                file, "X", empty, dataset_kwargs={"chunks": (2**16,), "indptr_dtype": "int64"}
            )
            matrix = anndata.io.sparse_dataset(file["X"])
            for block in self.blocks():
                matrix.append(block)


def counts(cells: int, genes: int, **options: Any) -> anndata.AnnData:
    """Simulate into memory. The options are the fields of `Simulation`."""
    simulation = Simulation(cells, genes, **options)
    matrix = sparse.csr_matrix(sparse.vstack(list(simulation.blocks())))
    return anndata.AnnData(matrix, obs=simulation.obs, var=simulation.var)


def _names(prefix: str, count: int) -> pd.Index:
    return pd.Index([f"{prefix}{number}" for number in range(1, count + 1)], dtype=object)


@kernel
def _draw(
    rng: np.random.Generator,
    profile: Array,
    depth: Array,
    activity: Array,
    means: Array,
    ceiling: Array,
    genes: tuple[Array, ...],
    offsets: Array,
    columns: Array,
    values: Array,
) -> None:
    """Jump from one gene that may be non-zero to the next.

    `ceiling` lays the genes along a line, each as long as the greatest mean it can have. An exponential
    jump lands in a gene, and how far it reaches into that gene is exponential too, and decides the count.
    """
    dispersion, programme, loading = genes
    stored = 0
    n_genes = len(dispersion)
    for cell in range(len(depth)):
        edges = ceiling[profile[cell]]
        gene = 0
        while True:
            landing = edges[gene] + rng.standard_exponential() / depth[cell]
            if landing >= edges[n_genes]:
                break
            while edges[np.uint64(gene + 1)] <= landing:
                gene += 1
            mean = depth[cell] * means[profile[cell], gene]
            if loading[gene] != 0:
                mean *= np.exp(activity[cell, programme[gene]] * loading[gene])
            count = _negative_binomial(mean, dispersion[gene], (landing - edges[gene]) * depth[cell])
            if count > 0:
                columns[stored], values[stored] = gene, count
                stored += 1
            gene += 1
        offsets[cell + 1] = stored


@helper
def _negative_binomial(mean: float, dispersion: float, exponential: float) -> int:
    """The quantile at exp(−exponential). It is zero whenever `exponential` exceeds `mean`."""
    if exponential >= mean:
        return 0
    spread = dispersion * mean
    probability = np.exp(-np.log(1 + spread) / dispersion)
    remaining = np.exp(-exponential) - probability
    count = 0
    while remaining > 1e-12 and probability > 0:
        probability *= (mean + count * spread) / ((count + 1) * (1 + spread))
        remaining -= probability
        count += 1
    return count
