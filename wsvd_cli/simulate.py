"""Seeded single-cell counts of any size, for examples, tests and benchmarks.

Counts are negative binomial with a dispersion for each gene, and the mean of gene j in cell i is

    depth_i · profile[type_i, j] · exp(shift[batch_i, j] · response[type_i, j] + activity_ip · loading_j)

where p is the gene's programme. As in real data, a few types hold most of the cells, types come in families
and differ in size, and a few genes hold much of the counts. The cost follows the non-zeros.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any, NamedTuple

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
_MARKER_SHARE, _PROGRAMME_SHARE, _ABUNDANT_SHARE = 0.02, 0.5, 0.007  # of the genes
_SWITCHED_ON = 36  # genes in each family of types, and half as many in each type
_PRIVATE_MARKERS, _PRIVATE_MEAN, _AMBIENT_MEAN = 20, 3.0, 0.002  # of the rare type, in it and elsewhere


class _Genes(NamedTuple):
    """What the kernel needs. All have a column a gene."""

    profiles: Array
    responses: Array
    shifts: Array
    dispersion: Array
    programme: Array
    loading: Array


@dataclass(frozen=True)
class Simulation:
    """A data set to be drawn. `obs` has the columns label, sample and batch."""

    cells: int
    genes: int
    nonzeros: int = 700  # about this many a cell, but no more than half of the genes
    types: int | None = None  # by default 8, rising to 24 from 6,000 cells
    programmes: int | None = None  # continuous, and shared by all types; by default 6, rising to 16
    batches: int = 1
    sorted_by_sample: bool = False  # samples differ in their depth and their mix of types
    rare: float = 0.0  # the share of "rare": cells like type1 but for private markers, last in the file
    seed: int = 0

    @property
    def n_types(self) -> int:
        return self.types or min(max(self.cells // 250, 8), 24)

    @property
    def n_programmes(self) -> int:
        return min(max(self.cells // 375, 6), 16) if self.programmes is None else self.programmes

    @cached_property
    def obs(self) -> pd.DataFrame:
        """Each cell's type, sample and batch, and its depth relative to the typical cell."""
        rng = np.random.default_rng([self.seed, 0])
        n_samples = _SAMPLES_PER_BATCH * self.batches
        sample = rng.integers(n_samples, size=self.cells)
        if self.sorted_by_sample:
            sample.sort()
        label = np.empty(self.cells, np.int64)
        n_types, n_rare = self.n_types, round(self.rare * self.cells)
        shares = np.arange(1, n_types + 1) ** -1.2
        for index, mix in enumerate(rng.gamma(4, shares, (n_samples, n_types))):
            label[sample == index] = rng.choice(n_types, np.sum(sample == index), p=mix / mix.sum())
        label[self.cells - n_rare :] = n_types
        types = _names("type", n_types).insert(n_types, "rare")[: n_types + (n_rare > 0)]
        of_type, of_sample = rng.normal(0, 0.25, n_types), rng.permutation(np.linspace(-0.2, 0.2, n_samples))
        log_depth = of_type[label % n_types] - np.average(of_type, weights=shares) + of_sample[sample]
        columns = {
            "label": pd.Categorical.from_codes(label, types),
            "sample": pd.Categorical.from_codes(sample, _names("sample", n_samples)),
            "batch": pd.Categorical.from_codes(sample // _SAMPLES_PER_BATCH, _names("batch", self.batches)),
            "depth": rng.lognormal(log_depth, 0.4),
        }
        return pd.DataFrame(columns, index=_names("cell", self.cells))

    @cached_property
    def var(self) -> pd.DataFrame:
        """Each gene's typical mean, its dispersion, and its programme with the loading on it."""
        rng = np.random.default_rng([self.seed, 1])
        level = np.exp(np.minimum(rng.normal(0, 1.8, self.genes), 5))
        abundant = rng.random(self.genes) < _ABUNDANT_SHARE  # as the ribosomal genes are
        level[abundant] = rng.lognormal(6.3, 0.7, abundant.sum())
        target = min(self.nonzeros, self.genes / 2)
        scale = optimize.brentq(lambda scale: -np.expm1(-scale * level).sum() - target, 0, 1e6)
        responds = (rng.random(self.genes) < _PROGRAMME_SHARE) & ~abundant & (self.n_programmes > 0)
        columns = {
            "mean": scale * level,
            "dispersion": rng.lognormal(0, 0.6, self.genes) * (0.08 + 0.5 / (1 + 4 * scale * level)),
            "programme": rng.integers(max(self.n_programmes, 1), size=self.genes),
            "loading": rng.normal(0, 0.6, self.genes).clip(-1.2, 1.2) * responds,
        }
        return pd.DataFrame(columns, index=_names("gene", self.genes))

    @cached_property
    def profiles(self) -> Array:
        """Types × genes: means at the typical depth, before batches. The rare type is the last row."""
        rng, mean = np.random.default_rng([self.seed, 2]), self.var["mean"].to_numpy()

        def markers(rows: int, n_on: int) -> Array:
            """Some genes are raised by a factor, and a few to about a count a cell, whatever their mean."""
            raised = rng.random((rows, self.genes)) < max(_MARKER_SHARE, 15 / self.genes)
            on = rng.random(raised.shape) < min(n_on / self.genes, n_on / 2500)
            by_factor = rng.gamma(4, 0.3, raised.shape).clip(max=3) * raised / (1 + mean / mean.mean() / 50)
            return by_factor + np.log1p(on * rng.lognormal(0, 0.8, raised.shape) / mean).clip(max=6)

        family = markers(self.n_types, _SWITCHED_ON)[np.arange(self.n_types) // 3]
        lift = np.maximum(family, markers(self.n_types, _SWITCHED_ON // 2))
        lift += rng.normal(0, 0.2, lift.shape)
        profiles: Array = (mean * np.exp(lift))[[*range(self.n_types), 0]]
        profiles *= mean.sum() / profiles.sum(axis=1, keepdims=True)
        if self.rare:
            private = np.argsort(profiles.max(axis=0))[: min(_PRIVATE_MARKERS, max(self.genes // 10, 1))]
            profiles[:, private], profiles[-1, private] = _AMBIENT_MEAN, _PRIVATE_MEAN
        return profiles

    @cached_property
    def shifts(self) -> Array:
        """Batches × genes, on the log scale."""
        rng = np.random.default_rng([self.seed, 4])
        return rng.normal(0, 0.3 * (self.batches > 1), (self.batches, self.genes)).clip(-0.7, 0.7)

    @cached_property
    def responses(self) -> Array:
        """Types × genes: how much of a batch's shift each type shows."""
        return np.random.default_rng([self.seed, 5]).uniform(0.25, 1.75, (self.n_types + 1, self.genes))

    def blocks(self) -> Iterator[sparse.csr_array]:
        """The counts, as float32, a run of cells at a time. They do not depend on the threads."""
        label, batch = (self.obs[name].cat.codes.to_numpy(np.int64) for name in ("label", "batch"))
        depth = self.obs["depth"].to_numpy(copy=True)
        columns = (self.var[name].to_numpy(copy=True) for name in ("dispersion", "programme", "loading"))
        genes = _Genes(self.profiles, self.responses, self.shifts, *columns)
        greatest = genes.profiles * np.exp(genes.shifts.max(axis=0) * genes.responses + np.abs(genes.loading))
        ceiling = np.pad(greatest.cumsum(axis=1), ((0, 0), (1, 0)))

        def draw(start: int) -> sparse.csr_array:
            rng = np.random.default_rng([self.seed, 3, start])
            cells = slice(start, min(start + _BLOCK_CELLS, self.cells))
            activity = rng.uniform(-1, 1, (cells.stop - start, max(self.n_programmes, 1)))
            offsets = np.zeros(len(activity) + 1, np.int32)
            room = len(activity) * self.genes  # only the pages that get written take memory
            columns, values = np.empty(room, np.int32), np.empty(room, np.float32)
            _draw(
                rng,
                label[cells],
                batch[cells],
                depth[cells],
                activity,
                genes,
                ceiling,
                offsets,
                columns,
                values,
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
    label: Array,
    batch: Array,
    depth: Array,
    activity: Array,
    genes: _Genes,
    ceiling: Array,
    offsets: Array,
    columns: Array,
    values: Array,
) -> None:
    """Jump from one gene that may be non-zero to the next.

    `ceiling` lays the genes along a line, each as long as the greatest mean it can have. An exponential
    jump lands in a gene, and how far it reaches into that gene is exponential too, and decides the count.
    """
    profiles, responses, shifts, dispersion, programme, loading = genes
    stored = 0
    n_genes = len(dispersion)
    for cell in range(len(depth)):
        edges = ceiling[label[cell]]
        gene = 0
        while True:
            landing = edges[gene] + rng.standard_exponential() / depth[cell]
            if landing >= edges[n_genes]:
                break
            while edges[np.uint64(gene + 1)] <= landing:
                gene += 1
            change = shifts[batch[cell], gene] * responses[label[cell], gene]
            change += activity[cell, programme[gene]] * loading[gene]
            mean = depth[cell] * profiles[label[cell], gene] * np.exp(change)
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
    excess = dispersion * mean
    probability = np.exp(-np.log(1 + excess) / dispersion)
    remaining = np.exp(-exponential) - probability
    count = 0
    while remaining > 1e-12 and probability > 0:
        probability *= (mean + count * excess) / ((count + 1) * (1 + excess))
        remaining -= probability
        count += 1
    return count
