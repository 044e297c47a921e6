import inspect
import re

import anndata
import matplotlib
import numpy as np
import pytest
import scanpy as sc
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import wsvd_cli

matplotlib.use("Agg")


def nearest(embedding):
    return np.sort(np.linalg.norm(embedding - embedding[0], axis=1))[1]


def nearest_neighbour(adata):
    distances = adata.obsp["distances"][[0]].data
    return distances[distances > 1e-4].min()


@pytest.mark.parametrize(
    "convert",
    [
        sparse.csc_matrix,
        sparse.csr_array,
        lambda X: X.toarray(),
        lambda X: X.toarray().astype(np.int64, order="F"),
    ],
    ids=["csc", "csr_array", "dense", "dense_int_fortran"],
)
def test_storage_does_not_change_the_scores(convert, counts, fitted):
    counts.X = convert(counts.X)
    wsvd_cli.poisson_fit(counts, rank=4)
    np.testing.assert_array_equal(counts.obsm["X_pca"], fitted.obsm["X_pca"])


def test_a_view_is_annotated_and_its_parent_is_not(counts):
    view = counts[counts.obs["batch"] == counts.obs["batch"].iloc[0], 20:]
    expected = wsvd_cli.poisson_fit(view.copy(), rank=3, copy=True)
    wsvd_cli.poisson_fit(view, rank=3)
    np.testing.assert_array_equal(view.obsm["X_pca"], expected.obsm["X_pca"])
    assert "X_pca" not in counts.obsm
    assert "wsvd" not in counts.uns
    assert "wsvd_used" not in counts.obs


@pytest.mark.parametrize("copy", [False, True])
def test_a_backed_object_is_fitted_and_its_file_is_untouched(copy, counts, fitted, tmp_path):
    path = tmp_path / "counts.h5ad"
    counts.write_h5ad(path)
    before = path.read_bytes()
    backed = anndata.read_h5ad(path, backed="r")
    result = wsvd_cli.poisson_fit(backed, rank=4, copy=copy)
    np.testing.assert_array_equal((result if copy else backed).obsm["X_pca"], fitted.obsm["X_pca"])
    assert ("X_pca" in backed.obsm) != copy
    assert path.read_bytes() == before


def test_scanpys_plots_take_the_result(fitted):
    sc.pl.pca(fitted, color="label", annotate_var_explained=True, show=False)
    sc.pl.pca_variance_ratio(fitted, n_pcs=4, show=False)
    sc.pl.pca_loadings(fitted, components=[1, 2], show=False)
    assert len(matplotlib.pyplot.get_fignums()) >= 3
    matplotlib.pyplot.close("all")


def test_neighbours_use_the_scores_and_ingest_fails(example):
    fitted = wsvd_cli.poisson_fit(example, copy=True)
    scores = fitted.obsm["X_pca"].copy()
    sc.pp.neighbors(fitted)
    assert nearest_neighbour(fitted) == pytest.approx(nearest(scores), rel=1e-3)
    sc.tl.leiden(fitted, flavor="igraph", n_iterations=2, resolution=0.3)
    assert adjusted_rand_score(fitted.obs["label"], fitted.obs["leiden"]) > 0.3
    with pytest.raises(ValueError, match="use wsvd project"):
        sc.tl.ingest(example, fitted, embedding_method="pca")


@pytest.mark.parametrize("preset", [sc.Preset.ScanpyV1, sc.Preset.ScanpyV2Preview])
@pytest.mark.parametrize("had_pca", [False, True])
def test_the_next_steps_use_the_embedding_under_either_preset(preset, had_pca, counts):
    with sc.settings.override(preset=preset):
        if had_pca:
            sc.pp.pca(counts, n_comps=7)
        wsvd_cli.poisson_fit(counts, rank=4)
        embedding = counts.obsm["wsvd_embedding"]
        np.testing.assert_array_equal(sc.get.pca(counts).X, embedding)
        sc.pp.harmony_integrate(counts, "obs.batch", max_iter_harmony=1)
        assert counts.obsm["pca_harmony"].shape == embedding.shape
        sc.pp.neighbors(counts)
        assert nearest_neighbour(counts) == pytest.approx(nearest(embedding), rel=1e-3)
        if preset is sc.Preset.ScanpyV2Preview:
            sc.pl.hv_init("matplotlib")
            np.testing.assert_array_equal(sc.pl.pca(counts).dimension_values(0), embedding[:, 0])


def test_few_features_bring_the_call_that_uses_the_embedding(counts, caplog):
    wsvd_cli.ppca(counts[:, :51].copy(), rank=3)
    assert "neighbors" not in caplog.text
    few = wsvd_cli.ppca(counts[:, :50], rank=3, copy=True)
    sc.pp.neighbors(few, use=re.search(r'sc.pp.neighbors\(adata, use="(.*)"\)', caplog.text)[1])
    assert nearest_neighbour(few) == pytest.approx(nearest(few.obsm["X_pca"]), rel=1e-3)


@pytest.mark.parametrize("name", ["poisson_fit", "fit", "ppca", "impute", "project"])
def test_each_keyword_and_slot_is_documented(name):
    function = getattr(wsvd_cli, name)
    parameters = inspect.signature(function).parameters
    assert next(iter(parameters)) == "adata"
    assert all(f"\n{keyword}\n    " in function.__doc__ for keyword in parameters)
    assert '.obsm["X_pca"]' in function.__doc__


def test_mistaken_calls_are_explained(counts):
    with pytest.raises(TypeError, match="Did you mean 'covariate'"):
        wsvd_cli.poisson_fit(counts, covariates=["label"])
    with pytest.raises(TypeError, match="AnnData first, not ndarray"):
        wsvd_cli.ppca(np.ones((3, 3)))
    with pytest.raises(ValueError, match=r"--rank must be a whole number from 1 up, or auto, not 2\.5"):
        wsvd_cli.fit(counts, rank=2.5)
