"""The ways to transfer labels that wsvd's is compared with. Each takes raw counts with obs["label"]."""

import anndata
import numpy as np
import peers
from anndata import AnnData
from scoring import NEIGHBOURS


def ingest(reference: AnnData, query: AnnData) -> np.ndarray:
    """As in scanpy's tutorial: the logs of the reference's variable genes, its PCA and its neighbours."""
    import scanpy as sc

    reference = peers.variable(reference)
    sc.pp.pca(reference, n_comps=peers.COMPONENTS)
    sc.pp.neighbors(reference)
    query = peers.logged(query)[:, reference.var_names].copy()
    sc.tl.ingest(query, reference, obs="label", embedding_method="pca")
    return query.obs["label"].to_numpy()


def harmony(reference: AnnData, query: AnnData) -> np.ndarray:
    """Both sets integrated together, then a vote of the nearest cells of the reference."""
    from sklearn.neighbors import KNeighborsClassifier

    scores = peers.harmony(anndata.concat([reference, query], index_unique="-"))
    vote = KNeighborsClassifier(NEIGHBOURS, algorithm="brute")
    return vote.fit(scores[: reference.n_obs], reference.obs["label"]).predict(scores[reference.n_obs :])


def logistic(reference: AnnData, query: AnnData) -> np.ndarray:
    """On the logs of the reference's variable genes, with the labels weighted alike."""
    from sklearn.linear_model import LogisticRegression

    reference = peers.variable(reference)
    model = LogisticRegression(class_weight="balanced", max_iter=500).fit(reference.X, reference.obs["label"])
    return model.predict(peers.logged(query)[:, reference.var_names].X)
