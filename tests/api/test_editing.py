"""A fit gives the same answers whatever is done to its AnnData, or says why it cannot."""

import anndata
import numpy as np
import pytest
import scanpy as sc
from scipy import sparse

import wsvd_cli
from tests.api import edits
from wsvd_cli import DataError
from wsvd_cli.api.exporting import export
from wsvd_cli.io.memory import MemoryDataset

DESIGN = {"batch": "batch", "covariate": ["label", "age"]}
FITS = {
    "counts": ("counts", wsvd_cli.poisson_fit, {"genes": 120}),
    "counts with a design": ("counts", wsvd_cli.poisson_fit, {"genes": 120, **DESIGN}),
    "counts with one covariate": ("counts", wsvd_cli.poisson_fit, {"covariate": "age", "penalty": 1}),
    "counts without structure": ("noise", wsvd_cli.poisson_fit, {"genes": 40}),
    "logged counts": ("counts", wsvd_cli.fit, {"genes": 120}),
    "standard errors": ("effects", wsvd_cli.fit, {"se_layer": "se", "noise": "gene"}),
    "gaps": ("gaps", wsvd_cli.ppca, {}),
}


@pytest.fixture
def noise():
    rng = np.random.default_rng(0)
    adata = anndata.AnnData(
        sparse.csr_matrix(rng.poisson(rng.uniform(0.2, 3, 80), (200, 80)).astype(np.float32))
    )
    adata.var_names = "gene" + adata.var_names
    return adata


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", FITS)
def test_edits_change_no_imputed_or_projected_value(case, seed, request, tmp_path):
    data, function, options = FITS[case]
    rng, original = np.random.default_rng([seed, len(case)]), request.getfixturevalue(data)
    original.obs["age"] = rng.normal(size=original.n_obs)
    whole = function(original, rank=3, **options, copy=True)
    asked = {"sd": True, "kind": ["posterior", "posterior", "fitted"][seed]}
    asked |= {"log_normalize": True} if seed == 1 and function is wsvd_cli.poisson_fit else {}
    expected, edited = wsvd_cli.impute(whole, **asked, copy=True), whole.copy()
    for edit in rng.permutation([*rng.choice(edits.EDITS, 5), edits.keep_some_cells, edits.keep_some_genes]):
        edited = edit(edited, rng, tmp_path)

    found, expected = (
        wsvd_cli.impute(edited, **asked, copy=True),
        expected[edited.obs_names, edited.var_names],
    )
    for layer in ("imputed", "imputed_sd"):
        np.testing.assert_allclose(found.layers[layer], expected.layers[layer], rtol=1e-4, atol=1e-5)
    np.testing.assert_array_equal(found.obsm["X_pca"], edited.obsm["X_pca"])
    query = original[:40, edited.var_names]
    placed = [wsvd_cli.project(query, reference, copy=True) for reference in (edited, whole)]
    np.testing.assert_allclose(*(adata.obsm["X_pca"] for adata in placed), atol=1e-4)
    np.testing.assert_array_equal(*(adata.varm["PCs"] for adata in placed))


@pytest.mark.parametrize("edit", edits.EDITS)
def test_each_edit_alone_changes_nothing(edit, counts, tmp_path):
    wsvd_cli.poisson_fit(counts, rank=3, genes=100, batch="batch", covariate=["label"])
    expected = wsvd_cli.impute(counts, copy=True)
    edited = edit(counts, np.random.default_rng(0), tmp_path)
    wsvd_cli.impute(edited)
    expected = expected[edited.obs_names, edited.var_names]
    np.testing.assert_allclose(edited.layers["imputed"], expected.layers["imputed"], rtol=1e-4)


@pytest.mark.parametrize("layer", [None, "raw"])
def test_counts_moved_to_raw_keep_their_fit(layer, counts, caplog):
    wsvd_cli.poisson_fit(counts, rank=3, batch="batch")
    expected = wsvd_cli.impute(counts, copy=True).layers["imputed"]
    counts.raw = counts.copy()
    counts.layers["spliced_counts"] = (counts.X / 2).floor()
    sc.pp.log1p(counts)
    caplog.set_level("INFO", "wsvd_cli")
    caplog.clear()
    wsvd_cli.impute(counts, layer=layer)
    np.testing.assert_array_equal(counts.layers["imputed"], expected)
    assert "Fitted" not in caplog.text


def test_measurements_rescaled_since_the_fit_are_refused(gaps):
    wsvd_cli.ppca(gaps, rank=2)
    gaps.X = gaps.X / 2
    with pytest.raises(DataError, match="no longer holds the values that were fitted"):
        wsvd_cli.impute(gaps[:20, :20].copy())


def test_the_export_is_of_the_fit_and_not_of_what_replaced_it(fitted, tmp_path):
    export(MemoryDataset(fitted), tmp_path / "before", None)
    sc.pp.pca(fitted, n_comps=3)
    export(MemoryDataset(fitted), tmp_path / "after", None)
    for name in ("scores.csv", "loadings.csv", "variance.csv"):
        assert (tmp_path / "after" / name).read_text() == (tmp_path / "before" / name).read_text()


@pytest.mark.parametrize("join", ["inner", "outer"])
@pytest.mark.parametrize(
    ("merge", "both"), [("same", True), ("unique", True), ("first", True), ("first", False)]
)
def test_concatenated_fits_are_refused(merge, join, both, counts):
    halves = [counts[:150].copy(), counts[150:].copy()]
    for half in halves[: 1 + both]:
        wsvd_cli.poisson_fit(half, rank=3, covariate="label")
    joined = anndata.concat(halves, join=join, merge=merge, uns_merge=merge)
    with pytest.raises(DataError, match="concatenated"):
        wsvd_cli.impute(joined)
    with pytest.raises(DataError, match="concatenated"):
        wsvd_cli.project(counts, joined)
    wsvd_cli.poisson_fit(joined, rank=3)
    wsvd_cli.impute(joined)
    assert np.isfinite(joined.layers["imputed"]).all()


def test_fits_concatenated_without_their_records_are_fitted_afresh(counts, caplog):
    joined = anndata.concat(
        [wsvd_cli.poisson_fit(half, rank=3, copy=True) for half in (counts[:150], counts[150:])]
    )
    embedding = joined.obsm["X_pca"].copy()
    wsvd_cli.impute(joined, rank=3)
    assert "lost the record of its fit" in caplog.text
    np.testing.assert_array_equal(joined.obsm["X_pca"], embedding)
    expected = wsvd_cli.impute(counts, rank=3, copy=True)
    np.testing.assert_array_equal(joined.layers["imputed"], expected.layers["imputed"])


def test_a_refit_removes_its_imputed_layers_and_names_what_else_is_stale(fitted, caplog):
    wsvd_cli.impute(fitted, sd=True, only=fitted.var_names[0])
    fitted.uns["neighbors"], fitted.obsm["X_umap"] = {}, np.zeros((fitted.n_obs, 2))
    wsvd_cli.poisson_fit(fitted, rank=2)
    assert not {"imputed", "imputed_sd"} & {*fitted.layers, *fitted.var}
    assert "uns['neighbors'], obsm['X_umap']" in caplog.text
    assert "Removing layer 'imputed'" in caplog.text


def test_a_refit_keeps_a_layer_that_another_tool_imputed(fitted, caplog):
    fitted.layers["imputed"] = fitted.X.copy()
    wsvd_cli.poisson_fit(fitted, rank=2)
    assert "imputed" in fitted.layers
    assert "does not come from the new fit" in caplog.text
