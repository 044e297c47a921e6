"""How the benchmarks score an embedding or a denoised matrix, and scanpy's recipe to compare with."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

NEIGHBOURS = 15
LEAST_CELLS = 20  # of a label, for it to be scored


def standard_recipe(adata: AnnData) -> AnnData:
    """A copy with 30 PCs of 2,000 variable genes, normalised, logged and scaled."""
    import scanpy as sc

    adata = adata.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
    sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata, n_comps=30)
    return adata


def neighbours(scores: np.ndarray, count: int = NEIGHBOURS) -> np.ndarray:
    """Each cell's nearest other cells, by Euclidean distance."""
    return (
        NearestNeighbors(n_neighbors=count, algorithm="brute").fit(scores).kneighbors(return_distance=False)
    )


def label_mean(values: np.ndarray, labels: Any) -> float:
    """The mean within each label that has enough cells, and then over those labels."""
    groups = pd.Series(values).groupby(np.asarray(labels))
    return float(groups.mean()[groups.size() >= LEAST_CELLS].mean())


def purity(scores: np.ndarray, labels: Any) -> float:
    """The percent of a cell's neighbours that share its label. Cells whose label is missing are left out."""
    codes = pd.factorize(pd.Series(labels))[0]
    scores, codes = scores[codes >= 0], codes[codes >= 0]
    return 100 * label_mean((codes[neighbours(scores)] == codes[:, None]).mean(axis=1), codes)


def mixing(scores: np.ndarray, labels: Any, batches: Any) -> float:
    """A cell's neighbours from other batches, in percent of what perfect mixing within its label gives."""
    cells = pd.DataFrame({"label": np.asarray(labels), "batch": np.asarray(batches), "one": 1})
    sizes = [cells.groupby(keys)["one"].transform("sum") for keys in (["label", "batch"], ["label"])]
    codes = pd.factorize(cells["batch"])[0]
    foreign = (codes[neighbours(scores)] != codes[:, None]).mean(axis=1)
    return 100 * label_mean(foreign, labels) / label_mean((1 - sizes[0] / sizes[1]).to_numpy(), labels)


def shared_neighbours(scores: np.ndarray, others: np.ndarray) -> float:
    """The percent of a cell's neighbours that two embeddings agree on."""
    first, second = neighbours(scores), neighbours(others)
    return float(100 * (first[:, :, None] == second[:, None, :]).sum() / first.size)


def halves(adata: AnnData, seed: int = 0) -> tuple[AnnData, sparse.coo_array]:
    """Each count split by a fair coin: a half to fit and one to score. Rare genes are dropped."""
    train = sparse.csr_matrix(adata.X, dtype=np.float32, copy=True)
    train.data[:] = np.random.default_rng(seed).binomial(train.data.astype(np.int64), 0.5)
    test = adata.X - train
    train.eliminate_zeros()
    genes = train.getnnz(axis=0) >= 10
    return AnnData(train[:, genes], adata.obs, adata.var[genes]), sparse.coo_array(test[:, genes])


def deviance_explained(
    predicted: np.ndarray, train: AnnData, test: sparse.coo_array, blend: bool = False
) -> float:
    """The percent of held-out multinomial deviance that `predicted` explains, beyond the genes' means.

    With `blend` it is first mixed with those means, in the proportion that scores best.
    """
    counts = test.data.astype(np.float64)
    own = predicted[test.row, test.col] / np.maximum(predicted.sum(axis=1, dtype=np.float64), 1e-30)[test.row]
    means = np.asarray(train.X.sum(axis=0, dtype=np.float64)).ravel()
    null = means[test.col] / means.sum()
    whole = counts @ np.log(counts / test.sum(axis=1)[test.row] / null)
    shares = [0.01, 0.02, *np.arange(0.05, 1, 0.05)] if blend else [0]
    return max(100 * counts @ np.log((1 - share) * own / null + share) / whole for share in shares)
