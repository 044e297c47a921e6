"""Fits that release 0.1.1 wrote, against what it answered from them."""

from pathlib import Path

import anndata
import numpy as np
import pytest
import scanpy as sc

import wsvd_cli
from tests.api.edits import run_scanpys_pca, through_r
from wsvd_cli import DataError
from wsvd_cli.api.exporting import export
from wsvd_cli.api.job import open_data
from wsvd_cli.report import write_report
from wsvd_cli.settings.commands import Common

FOLDER = Path(__file__).parent / "format1"
ANSWERS = dict(np.load(FOLDER / "answers.npz"))
FITS = [("counts", key) for key in (None, "ridge", "single", "logged")] + [
    ("effects", None),
    ("effects", "linear"),
]


def stored(name):
    return anndata.read_h5ad(FOLDER / f"{name}.h5ad")


@pytest.mark.parametrize("via_r", [False, True])
@pytest.mark.parametrize(("name", "key"), FITS)
def test_it_imputes_and_projects_as_it_did(name, key, via_r):
    fitted = through_r(stored(name)) if via_r else stored(name)
    query = anndata.AnnData(
        fitted.X, fitted.obs[["donor", "phase", "age", "size"] if name == "counts" else []]
    )
    query.var_names = fitted.var_names
    if name == "effects":
        query.layers["se"] = fitted.layers["se"]
    projected = wsvd_cli.project(query[:30, 2:], fitted, key=key, copy=True)
    np.testing.assert_allclose(projected.obsm["X_pca"], ANSWERS[f"{name} {key} projected"], atol=2e-3)

    wsvd_cli.impute(fitted, key_added=key, sd=True)
    layer = f"{key}_imputed" if key else "imputed"
    for part, found in (("value", layer), ("sd", f"{layer}_sd")):
        np.testing.assert_allclose(fitted.layers[found][:20], ANSWERS[f"{name} {key} {part}"], 1e-3, 1e-5)
    np.testing.assert_array_equal(fitted.obsm[key or "X_pca"], stored(name).obsm[key or "X_pca"])


@pytest.mark.parametrize(("name", "key"), FITS)
def test_it_exports_the_same_tables(name, key, tmp_path):
    with open_data(FOLDER / f"{name}.h5ad", Common(), None) as dataset:
        export(dataset, tmp_path, key)
    for table in ("scores", "loadings", "variance", "trace", "cells", "genes"):
        assert (tmp_path / f"{table}.csv").read_bytes() == ANSWERS[f"{name} {key} {table}.csv"].item()


@pytest.mark.parametrize(
    ("name", "key", "title"),
    [
        ("counts", None, "the count model"),
        ("effects", None, "weighted SVD"),
        ("effects", "linear", "probabilistic PCA"),
    ],
)
def test_it_is_reported(name, key, title, tmp_path):
    with open_data(FOLDER / f"{name}.h5ad", Common(), None) as dataset:
        write_report(dataset, tmp_path / "report.html", key=key)
    explained = stored(name).uns[key or "pca"]["variance_ratio"].sum()
    page = (tmp_path / "report.html").read_text()
    assert title in page
    assert f"{explained:.1%}" in page


def test_its_counts_are_found_in_a_layer():
    fitted = stored("counts")
    fitted.layers["counts"] = fitted.X.copy()
    sc.pp.log1p(fitted)
    wsvd_cli.impute(fitted)
    np.testing.assert_allclose(fitted.layers["imputed"][:20], ANSWERS["counts None value"], 1e-3, 1e-5)


def test_a_new_fit_leaves_nothing_of_it():
    fitted = stored("effects")
    wsvd_cli.ppca(fitted, rank=2)
    assert fitted.uns["wsvd"]["format_version"] == 2
    assert "wsvd_prior_scale" not in fitted.varm
    assert "wsvd_sigma2" not in fitted.var


@pytest.mark.parametrize("name", ["counts", "effects"])
@pytest.mark.parametrize("how", ["by scanpy", "wider", "corrected"])
def test_one_whose_factors_were_overwritten_is_refused(name, how):
    fitted = stored(name)
    if how == "by scanpy":
        run_scanpys_pca(fitted, np.random.default_rng(0), None)
    elif how == "wider":
        fitted.obsm["X_pca"] = np.ones((fitted.n_obs, 5))
    else:
        fitted.obsm["X_pca"][::2, 0] += fitted.obsm["X_pca"][:, 0].std()
    with pytest.raises(DataError, match="overwritten"):
        wsvd_cli.impute(fitted)
