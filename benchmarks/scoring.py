"""How the benchmarks score an embedding or a denoised matrix."""

import random
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

NEIGHBOURS = 15
LEAST_CELLS = 20  # of a label, for it to be scored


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


def protein_r2(scores: np.ndarray, proteins: np.ndarray) -> float:
    """The percent of the variance of the proteins' doubly centred logs that the neighbours' mean explains."""
    logs = np.log1p(proteins)
    logs -= logs.mean(axis=1, keepdims=True)
    logs -= logs.mean(axis=0)
    return float(100 * (1 - np.sum((logs[neighbours(scores)].mean(axis=1) - logs) ** 2) / np.sum(logs**2)))


def agreement(scores: np.ndarray, adata: AnnData) -> float:
    """Protein R² where there are proteins, and otherwise purity."""
    if "protein" in adata.obsm:
        return protein_r2(scores, adata.obsm["protein"])
    return purity(scores, adata.obs["label"])


def kept_together(scores: np.ndarray, members: np.ndarray) -> float:
    """The percent of a small type's nearest neighbours, up to 10 for each cell, that are of that type."""
    cells = np.flatnonzero(members)
    finder = NearestNeighbors(n_neighbors=min(10, len(cells) - 1) + 1, algorithm="brute").fit(scores)
    return float(100 * members[finder.kneighbors(scores[cells], return_distance=False)[:, 1:]].mean())


def mixing(scores: np.ndarray, labels: Any, batches: Any) -> float:
    """A cell's neighbours from other batches, in percent of what perfect mixing within its label gives.

    Labels that only one batch holds are not scored.
    """
    cells = pd.DataFrame({"label": np.asarray(labels), "batch": np.asarray(batches), "one": 1})
    sizes = [cells.groupby(keys)["one"].transform("sum") for keys in (["label", "batch"], ["label"])]
    codes, perfect = pd.factorize(cells["batch"])[0], (1 - sizes[0] / sizes[1]).to_numpy()
    foreign, shared = (codes[neighbours(scores)] != codes[:, None]).mean(axis=1), perfect > 0
    labels = cells["label"][shared]
    return 100 * label_mean(foreign[shared], labels) / label_mean(perfect[shared], labels)


def smoothness(scores: np.ndarray, place: np.ndarray) -> list[float]:
    """The mean true distance between embedded neighbours, and how unevenly true neighbours are embedded.

    The second is the 99th percentile of their distance over its median. A torn continuum raises it.
    """
    true = np.linalg.norm(place[neighbours(scores)] - place[:, None], axis=2)
    embedded = np.linalg.norm(scores[neighbours(place)] - scores[:, None], axis=2)
    return [float(true.mean()), float(np.percentile(embedded, 99) / np.median(embedded))]


def modularity(scores: np.ndarray) -> float:
    """That of the Leiden clusters of the neighbour graph."""
    import igraph

    random.seed(0)  # igraph draws from it
    edges = np.column_stack([np.arange(len(scores)).repeat(NEIGHBOURS), neighbours(scores).ravel()])
    return float(igraph.Graph(edges=edges).simplify().community_leiden("modularity").modularity)


def clumping(scores: np.ndarray) -> list[float]:
    """The cells' modularity, and that of a Gaussian cloud with their covariance, which has no clusters."""
    centred = scores - scores.mean(axis=0)
    spread = np.linalg.svd(centred, compute_uv=False)
    return [modularity(centred), modularity(np.random.default_rng(0).normal(0, spread, centred.shape))]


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


def deviance_explained(predicted: Any, train: AnnData, test: sparse.coo_array, blend: bool = False) -> float:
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


def pooled(scores: np.ndarray, adata: AnnData, count: int = NEIGHBOURS) -> sparse.csr_array:
    """The summed counts of each cell's neighbours."""
    graph = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(scores).kneighbors_graph()
    return sparse.csr_array(graph.astype(np.float32) @ adata.X).sorted_indices()


def label_free(scores: np.ndarray, train: AnnData, test: sparse.coo_array) -> float:
    """The percent of held-out deviance that pooling the neighbours explains. `scores` embed `train`."""
    return deviance_explained(pooled(scores, train), train, test, blend=True)
