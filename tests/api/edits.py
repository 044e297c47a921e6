"""What people do to a fitted AnnData. Each takes it, a random generator and a folder, and returns it."""

import uuid

import anndata
import numpy as np
import scanpy as sc


def through_r(adata, *_):
    """As anndataR returns it: singles are doubles, a list of one is a scalar, and what was empty is gone."""

    def is_empty(value):
        return isinstance(value, dict | np.ndarray) and not len(value)

    def changed(value):
        if isinstance(value, dict):
            return {name: changed(item) for name, item in sorted(value.items()) if not is_empty(item)}
        if isinstance(value, np.ndarray) and value.shape == (1,):
            return value.tolist()[0]
        if isinstance(value, np.ndarray) and value.dtype.kind in "fi":
            return np.asfortranarray(value, np.float64)
        return value

    adata.uns = changed(dict(adata.uns))
    for group in (adata.obsm, adata.varm):
        group.update({name: np.asfortranarray(value, np.float64) for name, value in group.items()})
    return adata


def through_h5ad(adata, _, folder):
    adata.write_h5ad(path := folder / f"{uuid.uuid4()}.h5ad")
    return anndata.read_h5ad(path)


def through_zarr(adata, _, folder):
    adata.write_zarr(path := folder / f"{uuid.uuid4()}.zarr")
    return anndata.read_zarr(path)


def keep_some_cells(adata, rng, _):
    """Not at random, as when one type is kept."""
    place = adata.obsm["wsvd_factors"] @ rng.normal(size=adata.obsm["wsvd_factors"].shape[1])
    return adata[place <= np.quantile(place, 0.6)].copy()


def keep_some_genes(adata, rng, _):
    return adata[:, rng.random(adata.n_vars) < 0.85].copy()


def reorder(adata, rng, _):
    return adata[rng.permutation(adata.n_obs), rng.permutation(adata.n_vars)].copy()


def normalise(adata, *_):
    if "kept" not in adata.layers:
        adata.layers["kept"] = adata.X.copy()
    adata.X = adata.X * 0.37
    return adata


def overwrite_the_embedding(adata, rng, _):
    adata.obsm["X_pca"] *= -2
    adata.obsm["X_pca"] = rng.normal(size=(adata.n_obs, rng.integers(2, 6)))
    return adata


def run_scanpys_pca(adata, rng, _):
    values, adata.X = adata.X, rng.normal(size=adata.shape)
    sc.pp.pca(adata, n_comps=2)
    adata.X = values
    return adata


def drop_the_design(adata, *_):
    adata.obs = adata.obs.filter(like="wsvd_")
    return adata


def split_and_rejoin(adata, *_):
    half = adata.n_obs // 2
    return anndata.concat([adata[half:], adata[:half]], merge="same", uns_merge="same")


EDITS = [
    through_r,
    through_h5ad,
    through_zarr,
    keep_some_cells,
    keep_some_genes,
    reorder,
    normalise,
    overwrite_the_embedding,
    run_scanpys_pca,
    drop_the_design,
    split_and_rejoin,
]
