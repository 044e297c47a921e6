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


@pytest.mark.parametrize("function", [wsvd_cli.poisson_fit, wsvd_cli.ppca])
def test_antibodies_are_kept_but_do_not_touch_the_fit(function, counts, caplog):
    counts.var["feature_types"] = ["Antibody Capture"] * 20 + ["Gene Expression"] * 220
    genes_alone = function(counts[:, 20:], rank=3, copy=True)
    with caplog.at_level("INFO"):
        function(counts, rank=3)
    assert "the 20 others" in caplog.text
    assert not counts.var["wsvd_used"].iloc[:20].any()
    np.testing.assert_allclose(
        counts.obsm["X_pca"], genes_alone.obsm["X_pca"], atol=0.05 * counts.obsm["X_pca"].std()
    )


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
