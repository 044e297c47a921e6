"""Objects whose arrays are not in memory give the results of those that are."""

import anndata
import dask.array
import numpy as np
import pytest
import zarr
from anndata.experimental import read_lazy
from numpy.testing import assert_array_equal

import wsvd_cli
from wsvd_cli.io.memory import MemoryDataset

DESIGN = {"rank": 3, "batch": "batch", "covariate": ["label"]}


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
@pytest.mark.parametrize("form", ["tocsr", "tocsc", "toarray"])
def test_a_lazy_object_is_fitted(form, kind, counts, tmp_path):
    counts.X = getattr(counts.X, form)()
    getattr(counts, f"write_{kind}")(path := tmp_path / f"a.{kind}")
    lazy = read_lazy(path)
    for adata in (lazy, counts):
        wsvd_cli.poisson_fit(adata, **DESIGN)
    assert_array_equal(lazy.obsm["X_pca"], counts.obsm["X_pca"])
    wsvd_cli.ppca(lazy, rank=2)  # which removes the count model's columns
    assert "wsvd_intercept" not in lazy.to_memory().obs


@pytest.mark.parametrize("read", [read_lazy, anndata.read_zarr])
def test_a_fit_that_comes_back_from_zarr_imputes_and_projects(read, counts, tmp_path):
    fitted = wsvd_cli.poisson_fit(counts, **DESIGN, copy=True)
    fitted.write_zarr(tmp_path / "a.zarr")
    again = read(tmp_path / "a.zarr")
    found, expected = (wsvd_cli.project(counts, reference=each, copy=True) for each in (again, fitted))
    assert_array_equal(found.obsm["X_pca"], expected.obsm["X_pca"])
    for adata in (again, fitted):
        wsvd_cli.impute(adata)
    assert_array_equal(again.layers["imputed"], fitted.layers["imputed"])


def test_a_dask_array_is_computed_a_few_rows_at_a_time(counts):
    computed = []

    def watched(block):
        computed.append(block.shape[0])
        return block

    values = counts.X
    counts.X = dask.array.from_array(values, (50, -1), asarray=False).map_blocks(watched, meta=values[:0])
    source = MemoryDataset(counts).matrix()
    computed.clear()
    assert_array_equal(source.read(110, 160).toarray(), values[110:160].toarray())
    assert computed == [50, 50] and source.stored == values.nnz
    counts.X = dask.array.from_array(values.tocsc(), (200, 70), asarray=False)
    assert_array_equal(MemoryDataset(counts).matrix().read(0, 300).toarray(), values.toarray())


@pytest.mark.parametrize("on_disk", [True, False])
@pytest.mark.parametrize("form", ["tocsr", "tocsc", "toarray"])
def test_x_that_lies_in_zarr(form, on_disk, counts, fitted, tmp_path):
    store = zarr.open_group(tmp_path / "a.zarr" if on_disk else None)
    anndata.io.write_elem(store, "X", getattr(counts.X, form)())
    values = store["X"] if form == "toarray" else anndata.io.sparse_dataset(store["X"])
    result = wsvd_cli.poisson_fit(anndata.AnnData(values, counts.obs, counts.var), rank=4, copy=True)
    np.testing.assert_allclose(result.obsm["X_pca"], fitted.obsm["X_pca"], atol=1e-4)


def test_a_view_of_a_backed_object_comes_into_memory(example, fitted, tmp_path):
    example.write_h5ad(tmp_path / "a.h5ad")
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    view = backed[:300, :240]
    wsvd_cli.poisson_fit(view, rank=4)
    assert not view.is_view and not view.isbacked and "X_pca" not in backed.obsm
    assert_array_equal(view.obsm["X_pca"], fitted.obsm["X_pca"])
    assert_array_equal(view.X.toarray(), backed.X[:300, :240].toarray())
    backed.file.close()


def test_a_reference_whose_file_is_open(counts, fitted, tmp_path):
    fitted.write_h5ad(tmp_path / "a.h5ad")
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    expected = wsvd_cli.project(counts, reference=fitted, copy=True)
    for reference in (backed, tmp_path / "a.h5ad"):
        found = wsvd_cli.project(counts, reference=reference, copy=True)
        assert_array_equal(found.obsm["X_pca"], expected.obsm["X_pca"])
    backed.file.close()
