"""Which matrix is fitted, and with which standard errors."""

import anndata
import numpy as np
import pytest
import scanpy as sc

import wsvd_cli
from wsvd_cli import DataError, UsageError


def test_normalised_values_are_refused_and_the_counts_are_found(counts, fitted):
    counts.layers["ambiguous"] = counts.layers["counts"] = counts.X.copy()
    sc.pp.normalize_total(counts)
    with pytest.raises(DataError, match=r"X of the AnnData holds \d.* for cell .* add --layer counts\.$"):
        wsvd_cli.poisson_fit(counts)
    wsvd_cli.poisson_fit(counts, rank=4, layer="counts")
    np.testing.assert_array_equal(counts.obsm["X_pca"], fitted.obsm["X_pca"])


def test_counts_in_raw_are_found(counts):
    counts.raw = counts.copy()
    sc.pp.log1p(counts)
    with pytest.raises(DataError, match=r"\.raw holds counts: add --layer raw"):
        wsvd_cli.poisson_fit(counts)


def test_one_fractional_count_needs_the_flag(counts):
    counts.X = counts.X.astype(np.float32)
    counts.X.data[-1] = 1.5
    with pytest.raises(DataError, match=f"1.5 for cell '{counts.obs_names[-1]}'.*--allow-fractional"):
        wsvd_cli.poisson_fit(counts)
    wsvd_cli.poisson_fit(counts, rank=3, allow_fractional=True)
    assert np.isfinite(counts.obsm["X_pca"]).all()


@pytest.mark.parametrize(("value", "told"), [(np.nan, "a missing value"), (-2, "-2"), (np.inf, "inf")])
def test_the_flag_admits_no_other_values(value, told, counts):
    counts.X = counts.X.toarray().astype(np.float32)
    counts.X[7, 9] = value
    with pytest.raises(
        DataError, match=f"{told} for cell '{counts.obs_names[7]}', gene '{counts.var_names[9]}'"
    ):
        wsvd_cli.poisson_fit(counts, allow_fractional=True)


def test_shallow_cells_can_be_left_out(counts):
    totals = counts.X.sum(axis=1).A1
    wsvd_cli.poisson_fit(counts, rank=3, min_counts=np.median(totals))
    np.testing.assert_array_equal(counts.obs["wsvd_used"], totals >= np.median(totals))
    assert not counts.obsm["X_pca"][totals < np.median(totals)].any()


@pytest.mark.parametrize("form", ["anndata", "shuffled", "transposed", "superset"])
def test_standard_errors_are_matched_by_name(form, effects, tmp_path):
    expected = wsvd_cli.fit(effects, rank=3, se_layer="se", copy=True)
    table, se = effects.to_df("se"), tmp_path / "se.csv"
    shuffled = table.sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=1)
    if form == "anndata":
        se = anndata.AnnData(shuffled)
    else:
        {"shuffled": shuffled, "transposed": shuffled.T, "superset": table.assign(extra=1.5)}[form].to_csv(se)
    wsvd_cli.fit(effects, rank=3, se=se)
    np.testing.assert_allclose(effects.obsm["X_pca"], expected.obsm["X_pca"], atol=1e-4)
    assert not np.allclose(
        wsvd_cli.fit(effects, rank=3, copy=True).obsm["X_pca"], expected.obsm["X_pca"], atol=0.01
    )


def test_faults_in_standard_errors_are_named(effects):
    cell, gene = effects.obs_names[5], effects.var_names[2]
    with pytest.raises(DataError, match=f"1 of the 80 cells.*'{cell}'"):
        wsvd_cli.fit(effects, se=anndata.AnnData(effects.to_df("se").drop(cell)))
    with pytest.raises(DataError, match=r"no layer 'SE' for --se-layer\. Did you mean 'se'"):
        wsvd_cli.fit(effects, se_layer="SE")
    with pytest.raises(UsageError, match="not both"):
        wsvd_cli.fit(effects, se=effects, se_layer="se")
    effects.layers["se"][5, 2] = -1
    with pytest.raises(DataError, match=f"'{cell}'.*'{gene}'"):
        wsvd_cli.fit(effects, se_layer="se")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_decimals_are_not_counts(dtype):
    values = np.random.default_rng(0).lognormal(19, 0.3, (40, 60))
    adata = anndata.AnnData(values.astype(dtype))
    with pytest.raises(DataError, match="needs raw counts"):
        wsvd_cli.poisson_fit(adata)
    wsvd_cli.ppca(adata, rank=2, transform="auto")
    assert "wsvd_expected_count" not in adata.varm


def test_one_large_count_is_a_count(counts):
    counts.X = counts.X.astype(np.float32)
    counts.X.data[0] = 3e7
    wsvd_cli.ppca(counts, rank=2)
    assert "wsvd_expected_count" in counts.varm


@pytest.mark.parametrize("function", [wsvd_cli.poisson_fit, wsvd_cli.fit, wsvd_cli.ppca])
def test_antibodies_sway_neither_depth_nor_the_choice_of_genes(function, counts, caplog):
    antibodies = np.arange(counts.n_vars) >= 230
    expected = function(counts[:, ~antibodies], rank=3, genes=60, copy=True)
    counts.X = counts.X.toarray()
    counts.X[:, antibodies] = np.random.default_rng(0).geometric(0.01, (counts.n_obs, 1))
    counts.var["feature_types"] = np.where(antibodies, "Antibody Capture", "Gene Expression")
    with caplog.at_level("INFO"):
        function(counts, rank=3, genes=60)
    assert "antibodies (10" in caplog.text
    np.testing.assert_array_equal(counts.var["wsvd_used"][~antibodies], expected.var["wsvd_used"])
    np.testing.assert_allclose(counts.obsm["X_pca"], expected.obsm["X_pca"], atol=1e-3)


@pytest.mark.parametrize("function", [wsvd_cli.poisson_fit, wsvd_cli.fit, wsvd_cli.ppca])
def test_rows_that_are_not_cells_sway_nothing(function, counts):
    real = np.arange(counts.n_obs) % 100 > 0
    counts.obs["fov"], counts.obs["cell_ID"] = np.arange(counts.n_obs) // 100, np.arange(counts.n_obs) % 100
    design = {"batch": "batch"} if function is wsvd_cli.poisson_fit else {}
    expected = function(counts[real], rank=3, genes=60, **design, copy=True)
    function(counts, rank=3, genes=60, **design)
    for adata in (counts, wsvd_cli.project(counts, expected, copy=True)):
        np.testing.assert_array_equal(adata.obs["wsvd_used"], real)
        assert not adata.obsm["X_pca"][~real].any()
    np.testing.assert_array_equal(counts.obsm["X_pca"][real], expected.obsm["X_pca"])
    for adata in (counts, expected):
        wsvd_cli.impute(adata, sd=True)
    np.testing.assert_allclose(counts.layers["imputed"][real], expected.layers["imputed"], rtol=1e-4)
