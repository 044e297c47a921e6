import anndata
import numpy as np
import pytest
import scanpy as sc
from scipy import sparse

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


@pytest.mark.parametrize("function", [wsvd_cli.poisson_fit, wsvd_cli.ppca])
def test_counts_normalised_since_the_fit_are_refused(function, counts):
    function(counts, rank=2)
    sc.pp.log1p(counts)
    with pytest.raises(DataError, match="raw counts"):
        wsvd_cli.impute(counts)


def test_other_settings_inherit_the_rest_and_change_no_embedding(counts):
    others = {"batch": "batch", "genes": 100, "dispersion": "common"}
    expected = wsvd_cli.impute(counts, rank=2, **others, copy=True)
    wsvd_cli.poisson_fit(counts, rank=4, **others)
    before = counts.copy()
    wsvd_cli.impute(counts, rank=2)
    np.testing.assert_array_equal(counts.layers["imputed"], expected.layers["imputed"])
    np.testing.assert_equal(dict(counts.obsm), dict(before.obsm))
    assert counts.uns["wsvd"]["params"]["rank"] == 4
    assert counts.uns["wsvd_imputed"]["params"]["rank"] == 2


def test_another_model_may_have_a_key_of_its_own(fitted):
    wsvd_cli.impute(fitted, model="ppca", kind="fitted", key_added="linear")
    assert (fitted.uns["wsvd"]["model"], fitted.uns["linear"]["model"]) == ("poisson", "ppca")
    assert "linear_imputed" in fitted.layers


def test_a_first_fit_leaves_scanpys_embedding(counts):
    sc.pp.pca(counts, n_comps=5)
    before = counts.copy()
    wsvd_cli.impute(counts, rank=3)
    np.testing.assert_array_equal(counts.obsm["X_pca"], before.obsm["X_pca"])
    np.testing.assert_array_equal(counts.uns["pca"]["variance"], before.uns["pca"]["variance"])
    assert counts.obsm["wsvd_factors"].shape[1] == 3


def test_another_layer_of_counts_gets_a_fit_of_its_own(fitted):
    fitted.layers["spliced"] = (fitted.X / 2).floor()
    expected = wsvd_cli.impute(anndata.AnnData(fitted.layers["spliced"]), rank=4, copy=True)
    wsvd_cli.impute(fitted, layer="spliced")
    np.testing.assert_allclose(fitted.layers["imputed"], expected.layers["imputed"], rtol=1e-4)


def test_a_second_only_adds_to_the_first(fitted):
    first, second = fitted.var_names[[3, 8]]
    expected = wsvd_cli.impute(fitted, only=[first, second], log_normalize=True, copy=True)
    wsvd_cli.impute(fitted, only=first)
    wsvd_cli.impute(fitted, only=second, log_normalize=True)
    assert list(np.flatnonzero(fitted.var["imputed"])) == [3, 8]
    np.testing.assert_array_equal(fitted.layers["imputed"].toarray(), expected.layers["imputed"].toarray())


def test_only_erases_nothing_of_a_whole_layer(fitted):
    expected = wsvd_cli.impute(fitted, log_normalize=True, copy=True)
    wsvd_cli.impute(fitted)
    wsvd_cli.impute(fitted, only=fitted.var_names[3], log_normalize=True)
    np.testing.assert_array_equal(fitted.layers["imputed"], expected.layers["imputed"])


def test_replacing_another_tools_layer_is_said(fitted, caplog):
    fitted.layers["imputed"] = fitted.X.copy()
    wsvd_cli.impute(fitted, only=fitted.var_names[3])
    assert "Replacing layer 'imputed'" in caplog.text
    assert fitted.layers["imputed"].nnz == fitted.n_obs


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


def test_a_result_too_large_for_memory_is_refused_before_fitting(counts, caplog):
    wide = anndata.AnnData(
        sparse.hstack([sparse.vstack([counts.X] * 10), sparse.csr_matrix((3000, 399_760))], "csr")
    )
    caplog.set_level("INFO", "wsvd_cli")
    with pytest.raises(BudgetError):
        wsvd_cli.impute(wide, rank=2, memory="4GB")
    assert "4,800.0 MB" in caplog.text
    assert "Fitted" not in caplog.text
    wsvd_cli.impute(wide, rank=2, memory="4GB", only="3")
    assert wide.layers["imputed"].nnz == 3000
