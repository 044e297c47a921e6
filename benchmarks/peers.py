"""The embeddings that wsvd's is compared with. Each takes raw counts and leaves them as they are."""

from collections.abc import Iterator

import numpy as np
from anndata import AnnData

GENES, COMPONENTS = 2000, 30


def logged(adata: AnnData) -> AnnData:
    import scanpy as sc

    adata = adata.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    return adata


def variable(adata: AnnData, batch: str | None = None) -> AnnData:
    """The logs of the variable genes."""
    import scanpy as sc

    adata = logged(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=GENES, subset=True, batch=batch and f"obs.{batch}")
    return adata


def standard_recipe(adata: AnnData, batch: str | None = None) -> AnnData:
    """A copy with 30 PCs of 2,000 variable genes, normalised, logged and scaled."""
    import scanpy as sc

    adata = variable(adata, batch)
    sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata, n_comps=COMPONENTS)
    return adata


def standard(adata: AnnData) -> np.ndarray:
    return standard_recipe(adata).obsm["X_pca"]


def tuned(adata: AnnData) -> Iterator[tuple[str, np.ndarray]]:
    """Twelve settings, by name: 10, 30 or 50 PCs after each of four ways to prepare the counts."""
    import scanpy as sc

    logs, residuals = variable(adata), adata.copy()
    sc.experimental.pp.highly_variable_genes(residuals, n_top_genes=GENES, subset=True)
    sc.experimental.pp.normalize_pearson_residuals(residuals)
    prepared = {
        "scaled logs": sc.pp.scale(logs.X.toarray(), max_value=10),
        "logs": logs.X,
        "logs of 8,000 genes": logged(adata).X[:, np.argsort(-adata.X.getnnz(axis=0), stable=True)[:8000]],
        "Pearson residuals": np.nan_to_num(residuals.X),  # of cells with no counts in these genes
    }
    for name, values in prepared.items():
        scores = sc.pp.pca(values.astype(np.float32), n_comps=50)
        for count in (10, 30, 50):
            yield f"{count} PCs of {name}", scores[:, :count]


def lsi(adata: AnnData) -> np.ndarray:
    """Components 2 to 30 of log(1 + 10⁴ × TF × IDF), each of unit variance."""
    from scipy.sparse.linalg import svds

    counts = adata.X
    weighted = counts.multiply(1e4 / counts.sum(axis=1)).multiply(adata.n_obs / counts.sum(axis=0))
    scores, values, _ = svds(weighted.tocsr().log1p(), COMPONENTS, rng=0)
    scores = scores[:, np.argsort(-values)[1:]]
    return scores / scores.std(axis=0)


def harmony(adata: AnnData) -> np.ndarray:
    """harmonypy on the standard recipe, with genes chosen by batch."""
    from harmonypy import run_harmony

    scores = standard_recipe(adata, "batch").obsm["X_pca"]
    return np.asarray(run_harmony(scores, adata.obs, "batch", verbose=False).Z_corr)
