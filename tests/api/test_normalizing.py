import anndata
import numpy as np
import pytest
import scanpy as sc
from scipy import sparse

import wsvd_cli
from wsvd_cli.cli.process import run
from wsvd_cli.engine.source import dense
from wsvd_cli.errors import DataError, UsageError


def check(result, counts):
    expected = anndata.AnnData(dense(counts).astype(np.float32))
    sc.pp.normalize_total(expected, target_sum=1e4)
    sc.pp.log1p(expected)
    assert result.X.dtype == np.float32
    np.testing.assert_allclose(dense(result.X), expected.X, rtol=1e-5)
    np.testing.assert_array_equal(dense(result.layers["counts"]), dense(counts))
    assert result.uns["log1p"].get("base") is None


@pytest.mark.filterwarnings("ignore:Some cells have zero counts:UserWarning")
@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_array, np.asarray])
def test_x_is_left_as_scanpy_would_leave_it(counts, layout, tmp_path):
    values = counts.X.toarray().astype(np.int16)
    values[5] = 0
    counts.X = layout(values)
    counts.write_h5ad(path := tmp_path / "counts.h5ad")
    plain = wsvd_cli.poisson_fit(counts, rank=3, copy=True)
    wsvd_cli.poisson_fit(counts, rank=3, log_normalize=True)
    assert run(["poisson-fit", str(path), "-k", "3", "--log-normalize", "-o", str(path)]) == 0
    for result in (counts, anndata.read_h5ad(path)):
        check(result, values)
        np.testing.assert_array_equal(result.obsm["X_pca"], plain.obsm["X_pca"])


def test_a_view_leaves_its_parent_alone(counts):
    before, view = counts.X.copy(), counts[:200]
    wsvd_cli.poisson_fit(view, rank=3, log_normalize=True)
    check(view, before[:200])
    assert (before != counts.X).nnz == 0
    assert "counts" not in counts.layers


def test_a_backed_anndata_needs_a_copy(counts, tmp_path):
    counts.write_h5ad(tmp_path / "counts.h5ad")
    backed = anndata.read_h5ad(tmp_path / "counts.h5ad", backed="r")
    with pytest.raises(UsageError, match="copy=True"):
        wsvd_cli.poisson_fit(backed, log_normalize=True)
    check(wsvd_cli.poisson_fit(backed, rank=3, log_normalize=True, copy=True), counts.X)


def test_later_steps_find_the_counts(counts, fitted):
    logged = wsvd_cli.poisson_fit(counts, rank=4, log_normalize=True, copy=True)
    steps = [
        (lambda adata: wsvd_cli.impute(adata, copy=True).layers["imputed"]),
        (lambda adata: wsvd_cli.project(adata, fitted, copy=True).obsm["X_pca"]),
        (lambda adata: wsvd_cli.project(counts, adata, copy=True).obsm["X_pca"]),
        (lambda adata: wsvd_cli.poisson_fit(adata[:150], rank=3, copy=True).obsm["X_pca"]),
        (lambda adata: wsvd_cli.impute(adata, rank=2, key_added="new", copy=True).layers["new_imputed"]),
    ]
    for step in steps:
        np.testing.assert_array_equal(step(logged), step(fitted))
    check(wsvd_cli.poisson_fit(logged, rank=3, log_normalize=True, copy=True), counts.X)
    check(wsvd_cli.project(counts, logged, log_normalize=True, copy=True), counts.X)


def test_no_counts_are_lost(counts):
    raw = counts.X.copy()
    counts.layers["cleaned"] = (raw / 2).floor()
    result = wsvd_cli.poisson_fit(counts, layer="cleaned", rank=3, log_normalize=True, copy=True)
    check(result, counts.layers["cleaned"])
    assert (result.layers["original_X"] != raw).nnz == 0
    counts.layers["counts"] = counts.layers["cleaned"]
    with pytest.raises(DataError, match="differs from the layer 'counts'"):
        wsvd_cli.poisson_fit(counts, log_normalize=True)
    counts.layers["counts"] = raw
    check(wsvd_cli.poisson_fit(counts, rank=3, log_normalize=True, copy=True), raw)


def test_antibodies_do_not_count_towards_the_depth(counts):
    counts.var["feature_types"] = ["Antibody Capture"] * 40 + ["Gene Expression"] * 200
    wsvd_cli.poisson_fit(counts, rank=3, log_normalize=True)
    np.testing.assert_allclose(counts.X[:, 40:].expm1().sum(axis=1), 1e4, rtol=1e-4)
