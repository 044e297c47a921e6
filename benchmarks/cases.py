"""The data of the quality benchmarks: real sets, variants of them, and simulations whose truth is known."""

from pathlib import Path

import anndata
import numpy as np
from anndata import AnnData
from scipy import sparse

from wsvd_cli.io.kinds import left_out_features

LABELLED = [
    "baron_human_donors",
    "cite_pbmc10k",
    "cite_pbmc_inhouse",
    "cosmx_lung",
    "jaitin_sorted",
    "kang_ifnb",
    "mixology_cellmix",
    "mixology_rnamix",
    "paul15",
    "pbmc3k",
    "pbmc_facs",
    "pollen",
    "shalek_stimuli",
    "snare_cortex_nuclei",
    "starmap_mpfc",
    "worm_neuron",
]
# Each planted type's share of the cells, its markers, and their mean count in it.
RARE_TYPES = [(0.005, 5, 5), (0.01, 10, 1), (0.003, 20, 3), (0.005, 20, 3)]
AMBIENT = 0.002  # a planted marker's mean count in other cells


def load(folder: Path, name: str, most_cells: int = 8000) -> AnnData:
    """Labelled cells, cut at random to `most_cells`, without the spike-ins and controls that wsvd drops."""
    adata = anndata.read_h5ad(folder / "counts" / f"{name}.h5ad")
    cells = np.flatnonzero(adata.obs["label"].notna())
    if len(cells) > most_cells:
        cells = np.sort(np.random.default_rng(0).choice(cells, most_cells, replace=False))
    controls = left_out_features([adata.var_names.to_numpy(str)], [], {}).values()
    return subset(adata[:, ~np.any([np.zeros(adata.n_vars, bool), *controls], axis=0)], cells)


def subset(adata: AnnData, cells: np.ndarray) -> AnnData:
    """Those cells, and the genes seen in at least 3 of them."""
    adata = adata[cells]
    counts = sparse.csr_matrix(adata.X, dtype=np.float32)
    genes = counts.getnnz(axis=0) >= 3
    proteins = {"protein": np.asarray(adata.obsm["protein"], float)} if "protein" in adata.obsm else {}
    return AnnData(counts[:, genes], adata.obs.copy(), adata.var[genes].copy(), obsm=proteins)


def with_rare_types(adata: AnnData) -> AnnData:
    """Random cells get private markers, Poisson at their depth. obs["rare"] is their type, or -1."""
    rng, depth = np.random.default_rng(0), adata.X.sum(axis=1).A1
    sizes = [round(share * adata.n_obs) for share, _, _ in RARE_TYPES]
    rare = rng.permutation(np.repeat([*range(len(sizes)), -1], [*sizes, adata.n_obs - sum(sizes)]))
    markers = [
        rng.poisson(np.outer(np.where(rare == index, mean, AMBIENT) * depth / depth.mean(), np.ones(count)))
        for index, (_, count, mean) in enumerate(RARE_TYPES)
    ]
    planted = AnnData(sparse.hstack([adata.X, np.hstack(markers)], "csr", np.float32), adata.obs.copy())
    planted.var_names = [*adata.var_names, *(f"marker{n}" for n in range(planted.n_vars - adata.n_vars))]
    planted.obs["rare"] = rare
    return planted


def smooth_square() -> AnnData:
    """4,000 cells uniform on a square, at obsm["place"], and 2,000 genes that are waves over it."""
    rng = np.random.default_rng(0)
    place = rng.random((4000, 2))
    waves = np.cos(place @ rng.normal(0, 3, (2, 2000)) + rng.uniform(0, 2 * np.pi, 2000))
    means = np.exp(rng.normal(-1.5, 1.2, 2000) + 0.6 * waves + rng.normal(0, 0.3, (4000, 1)))
    return AnnData(sparse.csr_matrix(rng.poisson(means), dtype=np.float32), obsm={"place": place})


def unbalanced(adata: AnnData) -> AnnData:
    """Every other batch loses the commonest type, and the rest lose the third commonest."""
    labels, by_size = adata.obs["label"], adata.obs["label"].value_counts().index
    even = adata.obs["batch"].factorize()[0] % 2 == 0
    return subset(adata, np.where(even, labels != by_size[0], labels != by_size[2]))


def falsely_split(adata: AnnData) -> AnnData:
    """Two batches that differ only in a share: one gets 90% of the second commonest type, 40% of others."""
    labels, adata = adata.obs["label"], adata.copy()
    chance = np.where(labels == labels.value_counts().index[1], 0.9, 0.4)
    adata.obs["batch"] = np.where(np.random.default_rng(1).random(adata.n_obs) < chance, "first", "second")
    return adata
