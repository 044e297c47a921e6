"""Novelty and labels, as users get them from `project`."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse

import wsvd_cli
from wsvd_cli import DataError, simulate

MODELS = {
    "counts": (wsvd_cli.poisson_fit, {}),
    "fixed penalty": (wsvd_cli.poisson_fit, {"penalty": 1, "rank": 10}),
    "weighted": (wsvd_cli.fit, {"rank": 10}),
    "ppca": (wsvd_cli.ppca, {"rank": 10}),
}
LEFT_OUT = "type3"


@pytest.fixture(scope="module")
def cells():
    """Six related types. The one to be left out is made a lineage of its own."""
    adata = simulate.counts(1400, 1000, types=6, programmes=2, seed=1)
    counts, apart = adata.X.toarray(), adata.obs["label"] == LEFT_OUT
    counts[apart, :80] = counts[apart, :80][:, ::-1]
    adata.X = sparse.csr_matrix(counts)
    return adata


@pytest.fixture(scope="module")
def whole_reference(cells):
    return wsvd_cli.poisson_fit(cells[:800], copy=True)


@pytest.fixture
def reference(whole_reference):
    return whole_reference.copy()


@pytest.fixture
def query(cells):
    return cells[800:].copy()


@pytest.fixture(scope="module")
def tissues(public_data):
    both = [
        anndata.read_h5ad(public_data / "counts" / f"{name}.h5ad")
        for name in ("baron_human_donors", "pbmc3k")
    ]
    for adata in both:
        adata.obs["run"] = "one"
    return [wsvd_cli.poisson_fit(adata[::3], copy=True) for adata in both]


def redrawn(adata, rates):
    """The counts thinned by a rate for each gene."""
    adata, rates = adata.copy(), np.broadcast_to(rates, adata.n_vars)
    adata.X.data[:] = np.random.default_rng(0).binomial(adata.X.data.astype(int), rates[adata.X.indices])
    return adata


def in_another_batch(adata):
    return redrawn(adata, np.exp(np.random.default_rng(1).normal(-0.4, 0.6, adata.n_vars)).clip(0, 1))


def mapped(query, reference, labels="label", **options):
    obs = wsvd_cli.project(query, reference, labels=labels, copy=True, **options).obs
    return obs.assign(right=obs["wsvd_label"].astype(str) == obs["label"].astype(str))


@pytest.mark.parametrize("model", MODELS)
def test_a_type_left_out_is_flagged_and_gets_no_confident_label(model, cells, query):
    function, options = MODELS[model]
    known = cells[:800]
    obs = mapped(query, function(known[known.obs["label"] != LEFT_OUT], **options, copy=True))
    new, others = obs[obs["label"] == LEFT_OUT], obs[obs["label"] != LEFT_OUT]
    assert new["wsvd_novel"].mean() > 0.8
    assert (new["wsvd_label_confidence"] > 0.8).mean() < 0.1
    assert others["wsvd_novel"].mean() < 0.05
    assert others["right"].mean() > 0.9
    assert obs["wsvd_novel"].equals(obs["wsvd_novelty"] > 1)


@pytest.mark.parametrize("options", [{}, {"batch": "batch"}])
def test_a_new_batch_is_not_novel_but_its_new_type_is(options, cells, query):
    known = cells[:800]
    reference = wsvd_cli.poisson_fit(known[known.obs["label"] != LEFT_OUT], copy=True)
    obs = mapped(in_another_batch(query), reference, **options)
    new = obs["label"] == LEFT_OUT
    assert obs["wsvd_novel"][new].mean() > 0.8
    assert obs["wsvd_novel"][~new].mean() < 0.05
    assert obs["right"][~new].mean() > 0.9


def test_a_batch_effect_is_taken_out_with_no_option(query, reference, caplog):
    caplog.set_level("INFO", "wsvd_cli")
    plain = wsvd_cli.project(query, reference, copy=True).obsm["X_pca"]
    assert "batch effect" not in caplog.text
    moved = wsvd_cli.project(in_another_batch(query), reference, copy=True).obsm["X_pca"]
    assert "batch effect" in caplog.text
    assert np.linalg.norm((moved - plain).mean(axis=0)) < 0.1 * np.linalg.norm(plain.std(axis=0))


@pytest.mark.parametrize("part", ["one type", "shallow", "one side", "three cells"])
def test_any_part_of_the_reference_keeps_its_place(part, reference):
    obs, places = reference.obs, reference.obsm["X_pca"]
    chosen = {
        "one type": obs["label"] == "type1",
        "shallow": obs["wsvd_intercept"] < obs["wsvd_intercept"].quantile(0.2),
        "one side": places[:, 5] > 0,
        "three cells": np.arange(len(obs)) < 3,
    }[part]
    found = wsvd_cli.project(reference[chosen], reference, copy=True)
    assert np.linalg.norm(found.obsm["X_pca"] - places[chosen]) < 0.03 * np.linalg.norm(places[chosen])
    assert found.obs["wsvd_novel"].mean() < 0.03


def test_shallow_cells_are_not_novel_and_their_confidence_is_honest(query, reference):
    deep, shallow = (mapped(cells, reference, min_counts=0) for cells in (query, redrawn(query, 0.03)))
    assert shallow["wsvd_novel"].mean() < 0.03
    assert shallow["right"].mean() < deep["right"].mean() - 0.03
    for obs in (deep, shallow):
        assert obs["wsvd_label_confidence"].mean() == pytest.approx(obs["right"].mean(), abs=0.07)


def test_the_confidence_knows_how_often_the_references_labels_are_wrong(query, reference):
    rng = np.random.default_rng(0)
    for obs in (reference.obs, query.obs):
        obs["label"] = obs["label"].where(rng.random(len(obs)) < 0.7, rng.permutation(obs["label"]))
    obs = mapped(query, reference)
    assert obs["right"].mean() < 0.8
    assert obs["wsvd_label_confidence"].mean() == pytest.approx(obs["right"].mean(), abs=0.1)


@pytest.mark.parametrize("model", MODELS)
def test_another_tissue_gets_a_warning(model, cells, query, caplog):
    function, options = MODELS[model]
    reference = function(cells[:800], **options, copy=True)
    wsvd_cli.project(query, reference)
    assert "unlike any in the reference" not in caplog.text
    wsvd_cli.project(simulate.counts(300, 1000, types=6, programmes=2, seed=2), reference)
    assert "unlike any in the reference" in caplog.text


@pytest.mark.parametrize("options", [{}, {"batch": "run"}])
@pytest.mark.parametrize("order", [1, -1])
def test_real_pancreas_and_blood_are_not_taken_for_batches(order, options, tissues):
    query, reference = tissues[::order]
    assert wsvd_cli.project(query, reference, copy=True, **options).obs["wsvd_novel"].mean() > 0.5


def test_few_shared_genes_get_a_warning_and_are_not_novel(query, reference, caplog):
    obs = mapped(query[:, ::2], reference)
    assert "Few genes match" in caplog.text
    assert obs["wsvd_novel"].mean() < 0.05


def test_a_sample_that_breaks_the_pattern_of_measurements_is_novel(gaps):
    gaps = gaps[np.random.default_rng(0).permutation(gaps.n_obs)]
    reference, query = wsvd_cli.ppca(gaps[:60], rank=3, copy=True), gaps[60:].copy()
    query.X[0] = np.random.default_rng(0).permutation(query.X[0])
    wsvd_cli.project(query, reference)
    assert query.obs["wsvd_novel"].iloc[0]
    assert query.obs["wsvd_novel"].iloc[1:].mean() < 0.15


@pytest.mark.parametrize("kind", ["category", "object", "float", "Int64"])
def test_labels_may_be_missing_or_numbers(kind, query, reference):
    numbers = reference.obs["label"].str.removeprefix("type").astype(int)
    column = (numbers if kind in ("float", "Int64") else numbers.astype(str)).astype(kind)
    reference.obs["cluster"] = column.where(np.arange(len(column)) % 2 == 0)
    query.obs["label"] = query.obs["label"].str.removeprefix("type")
    obs = mapped(query, reference, "cluster")
    assert obs["right"].mean() > 0.9
    assert set(obs["wsvd_label"].cat.categories) == set(query.obs["label"])


def test_a_label_may_lie_in_pieces(query, reference):
    for obs in (reference.obs, query.obs):
        obs["label"] = obs["label"].isin(["type1", "type4", "type5"])
    assert mapped(query, reference)["right"].mean() > 0.9


@pytest.mark.parametrize("options", [{}, {"batch": "batch"}])
def test_reordering_the_reference_or_overwriting_its_embedding_changes_nothing(options, query, reference):
    query = in_another_batch(query)
    expected, edited = mapped(query, reference, **options), reference[::-1].copy()
    sc.pp.pca(edited, n_comps=2)
    pd.testing.assert_frame_equal(mapped(query, edited, **options), expected)


def test_a_new_batch_has_the_same_places_in_any_part_of_the_reference(query, reference):
    part, query = reference[reference.obs["label"] == "type1"].copy(), in_another_batch(query)
    placed = (wsvd_cli.project(query, onto, batch="batch", copy=True) for onto in (reference, part))
    np.testing.assert_array_equal(*(adata.obsm["X_pca"] for adata in placed))


def test_a_type_removed_from_a_fitted_reference_is_novel(query, reference):
    obs = mapped(query, reference[reference.obs["label"] != LEFT_OUT].copy())
    new = obs["label"] == LEFT_OUT
    assert LEFT_OUT not in obs["wsvd_label"].cat.categories
    assert obs["wsvd_novel"][new].mean() > 0.8
    assert obs["right"][~new].mean() > 0.9


@pytest.mark.parametrize(("known", "new"), [(1, 5), (2, 1), (7, 2), (800, 1)])
def test_very_few_cells_will_do(known, new, query, reference):
    obs = mapped(query[:new], reference[:known].copy())
    assert np.isfinite(obs["wsvd_novelty"]).all()
    assert obs["wsvd_label_confidence"].between(0, 1).all()


def test_a_cell_without_counts_has_no_label(query, reference):
    query.X = query.X.multiply(np.arange(query.n_obs)[:, None] > 0).tocsr()
    first = mapped(query, reference).iloc[0]
    assert pd.isna(first["wsvd_label"])
    assert (first["wsvd_label_confidence"], first["wsvd_novelty"], first["wsvd_novel"]) == (0, 0, False)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("lable", "no obs column 'lable' for --labels.*label"),
        ("wsvd_intercept", "holds measurements"),
        ("barcode", "groups the cells"),
        ("blank", "empty for every fitted cell"),
    ],
)
def test_a_column_that_is_not_labels_is_refused(column, message, query, reference):
    reference.obs["barcode"], reference.obs["blank"] = reference.obs_names, np.nan
    with pytest.raises(DataError, match=message):
        wsvd_cli.project(query, reference, labels=column)


def test_labels_follow_the_key_and_go_with_their_projection(query, reference, tmp_path):
    wsvd_cli.project(query, reference, labels="label", key_added="atlas")
    wsvd_cli.project(query, reference, labels="label")
    query.write_h5ad(tmp_path / "query.h5ad")
    query = anndata.read_h5ad(tmp_path / "query.h5ad")
    wsvd_cli.project(query, reference)
    assert [name for name in query.obs if "_label" in name] == ["atlas_label", "atlas_label_confidence"]


def test_nk_cells_left_out_of_real_blood_are_flagged(public_data):
    blood = anndata.read_h5ad(public_data / "counts" / "pbmc_facs.h5ad")
    known, is_nk = blood[::2], blood.obs["label"] == "CD56+ NK"
    obs = mapped(blood[1::2], wsvd_cli.poisson_fit(known[~is_nk[::2].to_numpy()], copy=True))
    assert obs["wsvd_novel"][is_nk].mean() > 0.8
    assert obs["wsvd_novel"][~is_nk].mean() < 0.04
