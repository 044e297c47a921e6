import numpy as np
import pytest
import scanpy as sc

import wsvd_cli
from wsvd_cli import BudgetError, DataError, UsageError


def test_counts_are_denoised_with_the_count_model(counts):
    original = counts.X.copy()
    wsvd_cli.impute(counts, sd=True, genes=100)
    assert counts.uns["wsvd"]["model"] == "poisson"
    assert (original != counts.X).nnz == 0
    np.testing.assert_allclose(counts.layers["imputed"].sum(), original.sum(), rtol=0.05)
    assert (counts.layers["imputed"][:, original.sum(axis=0).A1 > 0] > 0).all()
    assert counts.layers["imputed_sd"].shape == counts.shape


@pytest.mark.parametrize(("model", "used"), [("auto", "wsvd"), ("ppca", "ppca")])
def test_gaps_are_filled_and_observed_values_stay_exact(model, used, gaps):
    wsvd_cli.impute(gaps, model=model)
    observed = ~np.isnan(gaps.X)
    assert gaps.uns["wsvd"]["model"] == used
    assert np.isfinite(gaps.layers["imputed"]).all()
    np.testing.assert_array_equal(gaps.layers["imputed"][observed], gaps.X[observed])


def test_the_stored_fit_is_used_with_its_layer_and_batch(counts):
    counts.layers["counts"] = counts.X.copy()
    chosen = {"rank": 3, "layer": "counts", "batch": "batch"}
    at_once = wsvd_cli.impute(counts, **chosen, copy=True)
    wsvd_cli.poisson_fit(counts, **chosen)
    sc.pp.log1p(counts)
    scores = counts.obsm["X_pca"]
    for repeated in ({}, chosen):
        wsvd_cli.impute(counts, **repeated)
        assert counts.obsm["X_pca"] is scores
        np.testing.assert_allclose(counts.layers["imputed"], at_once.layers["imputed"], rtol=1e-4)


def test_a_subset_of_the_fitted_cells_is_imputed_alike(counts):
    wsvd_cli.poisson_fit(counts, rank=3, batch="batch", covariate="label")
    last = counts.obs["batch"] == counts.obs["batch"].cat.categories[-1]
    whole, part = (wsvd_cli.impute(adata, kind="fitted", copy=True) for adata in (counts, counts[last]))
    used = counts.var["wsvd_used"].to_numpy()
    np.testing.assert_allclose(
        part.layers["imputed"][:, used], whole[last].layers["imputed"][:, used], rtol=1e-4
    )


@pytest.mark.parametrize("function", [wsvd_cli.poisson_fit, wsvd_cli.ppca])
def test_counts_normalised_since_the_fit_are_refused(function, counts):
    function(counts, rank=2)
    sc.pp.log1p(counts)
    with pytest.raises(DataError, match="raw counts"):
        wsvd_cli.impute(counts)


def test_other_settings_fit_afresh(fitted):
    wsvd_cli.impute(fitted, rank=2)
    assert fitted.uns["wsvd_imputed"]["params"]["rank"] == 2
    wsvd_cli.impute(fitted, model="ppca", kind="fitted", key_added="linear")
    assert fitted.uns["linear"]["model"] == "ppca"
    assert {"imputed", "linear_imputed"} <= set(fitted.layers)


def test_only_stores_the_named_genes(fitted, tmp_path):
    whole = wsvd_cli.impute(fitted, sd=True, copy=True)
    names, listed = fitted.var_names, tmp_path / "genes.txt"
    listed.write_text(f"{names[100]}\r\n\r\n")
    wsvd_cli.impute(fitted, sd=True, only=[f"{names[8]}, {names[3]}", str(listed)])
    assert list(np.flatnonzero(fitted.var["imputed"])) == [3, 8, 100]
    for layer in ("imputed", "imputed_sd"):
        assert fitted.layers[layer].nnz == 3 * fitted.n_obs
        chosen = fitted.layers[layer][:, [3, 8, 100]].toarray()
        np.testing.assert_allclose(chosen, whole.layers[layer][:, [3, 8, 100]], rtol=1e-4)
    wsvd_cli.impute(fitted)
    assert "imputed_sd" not in fitted.layers
    assert "imputed" not in fitted.var


def test_requests_that_make_no_sense_are_refused(counts, gaps):
    with pytest.raises(DataError, match=f"no gene .*Did you mean '{counts.var_names[0]}'"):
        wsvd_cli.impute(counts, only=counts.var_names[0].swapcase())
    with pytest.raises(UsageError, match="--log-normalize does not apply to weighted SVD"):
        wsvd_cli.impute(gaps, log_normalize=True)
    with pytest.raises(UsageError, match="--solver does not apply to the count model"):
        wsvd_cli.impute(counts, solver="em")
    counts.layers["imputed"] = counts.X.copy()
    with pytest.raises(UsageError, match="is the input"):
        wsvd_cli.impute(counts, layer="imputed")
    sc.pp.log1p(counts)
    with pytest.raises(DataError, match="neither raw counts to denoise nor missing values"):
        wsvd_cli.impute(counts)


def test_a_result_too_large_for_memory_is_refused_before_fitting(counts):
    with pytest.raises(BudgetError):
        wsvd_cli.impute(counts, memory="1MB")
    assert "X_pca" not in counts.obsm
