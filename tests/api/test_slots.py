from dataclasses import asdict

import anndata
import numpy as np
import pytest

import wsvd_cli
from wsvd_cli import DataError, UsageError
from wsvd_cli.api.job import open_data
from wsvd_cli.api.storage.reading import find_fit, stored_fits
from wsvd_cli.io.memory import MemoryDataset
from wsvd_cli.settings.commands import Common

FUNCTIONS = [wsvd_cli.poisson_fit, wsvd_cli.fit, wsvd_cli.ppca]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_fit_fills_the_documented_slots(function, counts):
    before = counts.copy()
    assert function(counts, rank=4, genes=100) is None

    scores, loadings, used = counts.obsm["X_pca"], counts.varm["PCs"], counts.var["wsvd_used"].to_numpy()
    assert scores.dtype == np.float32
    assert scores.shape == (counts.n_obs, 4)
    np.testing.assert_allclose(loadings.T @ loadings, np.eye(4), atol=1e-5)
    assert used.sum() == 100
    assert not loadings[~used].any()
    assert (loadings.max(axis=0) >= -loadings.min(axis=0)).all()
    np.testing.assert_allclose(counts.uns["pca"]["variance"], scores.var(axis=0, ddof=1), rtol=0.02)
    assert (np.diff(counts.uns["pca"]["variance"]) <= 0).all()
    record = counts.uns["wsvd"]
    assert record["format_version"] == 2
    assert record["converged"] is True
    assert record["params"]["rank"] == 4
    assert record["n_iter"] == len(record["objective"]) == len(record["sigma2"])
    assert ("wsvd_intercept" in counts.obs) == (function is wsvd_cli.poisson_fit)
    assert (counts.X != before.X).nnz == 0
    assert counts.obs[before.obs.columns].equals(before.obs)


def test_the_slots_give_the_fitted_values(counts, gaps):
    wsvd_cli.poisson_fit(counts, rank=3, genes="all", write_fitted=True)
    low_rank = counts.obsm["wsvd_factors"] @ counts.varm["wsvd_loadings"].T
    predictor = counts.obs[["wsvd_intercept"]].to_numpy() + counts.var["wsvd_intercept"].to_numpy() + low_rank
    used = counts.var["wsvd_used"].to_numpy()
    np.testing.assert_allclose(np.log(counts.layers["wsvd_fitted"][:, used]), predictor[:, used], atol=1e-3)

    wsvd_cli.ppca(gaps, rank=3, write_fitted=True)
    predictor = gaps.var["wsvd_intercept"].to_numpy() + gaps.obsm["X_pca"] @ gaps.varm["PCs"].T
    np.testing.assert_allclose(gaps.layers["wsvd_fitted"], predictor, atol=1e-3)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_fit_read_from_a_file_is_the_fit_in_memory(function, counts, tmp_path):
    function(counts, rank=3, key_added="mine")
    counts.write_h5ad(tmp_path / "fitted.h5ad")
    in_memory = find_fit(MemoryDataset(counts)).fit()
    with open_data(tmp_path / "fitted.h5ad", Common(), None) as dataset:
        from_file = find_fit(dataset, "mine").fit()
    np.testing.assert_equal(asdict(from_file), asdict(in_memory))


def test_a_new_fit_removes_what_only_the_earlier_one_wrote(counts):
    expected = wsvd_cli.ppca(counts, rank=2, copy=True)
    wsvd_cli.poisson_fit(counts, rank=3, batch="batch", write_fitted=True)
    wsvd_cli.ppca(counts, rank=2)
    for group in ("obs", "var", "obsm", "varm", "uns", "layers"):
        assert set(getattr(counts, group)) == set(getattr(expected, group))


def test_two_fits_share_an_object(fitted):
    standard = fitted.obsm["X_pca"].copy()
    wsvd_cli.ppca(fitted, rank=2, key_added="linear")
    assert stored_fits(MemoryDataset(fitted)).keys() == {None, "linear"}
    np.testing.assert_array_equal(fitted.obsm["X_pca"], standard)
    assert fitted.varm["linear"].shape == (fitted.n_vars, 2)
    assert fitted.uns["linear"]["variance"].shape == (2,)
    assert (fitted.uns["linear"]["model"], fitted.uns["wsvd"]["model"]) == ("ppca", "poisson")
    assert {"linear_used", "wsvd_used"} <= set(fitted.var)


@pytest.mark.parametrize("key", ["wsvd", "X_pca", "pca", "PCs"])
def test_a_key_may_not_take_another_fits_slots(key, counts, fitted):
    with pytest.raises(UsageError, match="belongs to another fit"):
        wsvd_cli.ppca(fitted, rank=2, key_added=key)
    wsvd_cli.ppca(counts, rank=2, key_added=key)
    assert stored_fits(MemoryDataset(counts)).keys() == {key}


def test_reading_a_fit_names_the_choices(counts):
    with pytest.raises(DataError, match="holds no fit"):
        find_fit(MemoryDataset(counts))
    for key in ("first", "second"):
        wsvd_cli.ppca(counts, rank=2, key_added=key)
    with pytest.raises(UsageError, match="first, second"):
        find_fit(MemoryDataset(counts))
    with pytest.raises(UsageError, match="Did you mean 'second'"):
        find_fit(MemoryDataset(counts), "secnod")


def test_the_result_survives_anndatas_own_writer(counts, tmp_path):
    wsvd_cli.poisson_fit(counts, rank=3, batch="batch", covariate=["label"])
    counts.write_h5ad(tmp_path / "fitted.h5ad")
    again = anndata.read_h5ad(tmp_path / "fitted.h5ad")
    assert list(again.uns["wsvd"]["params"]["covariate"]) == ["label"]
    for adata in (counts, again):
        wsvd_cli.impute(adata)
    np.testing.assert_array_equal(again.layers["imputed"], counts.layers["imputed"])
