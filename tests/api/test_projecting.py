import numpy as np
import pytest

import wsvd_cli
from wsvd_cli import DataError, UsageError
from wsvd_cli.api.matching import positions


def distance(found, expected, slot="X_pca"):
    return np.linalg.norm(found.obsm[slot] - expected.obsm[slot]) / np.linalg.norm(expected.obsm[slot])


@pytest.mark.parametrize("function", [wsvd_cli.poisson_fit, wsvd_cli.fit, wsvd_cli.ppca])
def test_the_references_own_cells_get_their_scores_in_any_gene_order(function, counts):
    reference = function(counts, rank=3, copy=True)
    order = np.random.default_rng(0).permutation(counts.n_vars)
    query = wsvd_cli.project(counts[:, order], reference=reference, copy=True)
    assert distance(query, reference) < 0.03
    np.testing.assert_array_equal(query.varm["PCs"], reference.varm["PCs"][order])


def test_genes_match_by_id_whatever_its_version(counts):
    ids = [f"ENSG{number:011}" for number in range(counts.n_vars)]
    counts.var["gene_ids"] = ids
    reference = wsvd_cli.ppca(counts, rank=3, copy=True)
    counts.var_names = [f"{name}.{number % 9}" for number, name in enumerate(ids)]
    del counts.var["gene_ids"]
    assert distance(wsvd_cli.project(counts[:, ::-1], reference, copy=True), reference) < 0.01


def test_row_numbers_are_not_names(counts):
    counts.var = counts.var[[]]
    counts.var_names = np.arange(counts.n_vars).astype(str)
    reference = wsvd_cli.ppca(counts, rank=3, copy=True)
    assert distance(wsvd_cli.project(counts, reference, copy=True), reference) < 0.01
    with pytest.raises(DataError, match="only numbered"):
        wsvd_cli.project(counts[:, :200], reference)


def test_repeated_names_match_only_in_identical_lists():
    names = np.array(["a", "b", "a", "c"])
    assert list(positions(names, names)) == [0, 1, 2, 3]
    assert list(positions(names, names[::-1])) == [-1, 2, -1, 0]


def test_an_absent_gene_is_not_a_zero(counts, fitted):
    present = np.arange(counts.n_vars) % 2 == 0
    absent = wsvd_cli.project(counts[:, present], fitted, copy=True)
    counts.X = counts.X.multiply(present).tocsr()
    zeroed = wsvd_cli.project(counts, fitted, copy=True)
    assert distance(absent, fitted, "wsvd_factors") < 0.7 * distance(zeroed, fitted, "wsvd_factors")
    assert distance(absent, fitted) < distance(zeroed, fitted)


def test_too_little_overlap_gives_the_counts(counts, fitted):
    shared, used = fitted.var["wsvd_used"].iloc[:30].sum(), fitted.var["wsvd_used"].sum()
    with pytest.raises(DataError, match=f"has {shared} of the {used} genes"):
        wsvd_cli.project(counts[:, :30], fitted)


def test_the_references_columns_are_used(counts):
    counts.obs["noise"] = np.random.default_rng(0).normal(size=counts.n_obs)
    reference = wsvd_cli.poisson_fit(counts, rank=3, batch="batch", covariate="noise", copy=True)
    last = counts.obs["batch"] == counts.obs["batch"].cat.categories[-1]
    query = counts[last].copy()
    assert distance(wsvd_cli.project(query, reference, copy=True), reference[last]) < 0.03
    del query.obs["batch"]
    assert distance(wsvd_cli.project(query, reference, copy=True), reference[last]) < 0.5
    del query.obs["noise"]
    with pytest.raises(DataError, match="no obs column 'noise'"):
        wsvd_cli.project(query, reference)


def test_the_standard_error_layer_is_used(effects):
    reference = wsvd_cli.fit(effects, rank=3, se_layer="se", copy=True)
    assert distance(wsvd_cli.project(effects, reference, copy=True), reference) < 0.02
    with pytest.raises(UsageError, match="--size-factors does not apply"):
        wsvd_cli.project(effects, reference, size_factors="size")


def test_a_projection_is_not_taken_for_a_fit(counts, fitted):
    with pytest.raises(UsageError, match="--reference"):
        wsvd_cli.project(counts)
    wsvd_cli.project(counts, fitted)
    with pytest.raises(DataError, match="itself a projection"):
        wsvd_cli.project(fitted, counts)
    with pytest.raises(DataError, match="--key-added"):
        wsvd_cli.impute(counts)
    wsvd_cli.impute(counts, rank=2, key_added="own")
    assert "own_imputed" in counts.layers


def test_the_references_least_count_applies(counts):
    totals = counts.X.sum(axis=1).A1
    reference = wsvd_cli.poisson_fit(counts, rank=3, min_counts=np.median(totals), copy=True)
    wsvd_cli.project(counts, reference)
    np.testing.assert_array_equal(counts.obs["wsvd_used"], totals >= np.median(totals))
    wsvd_cli.project(counts, reference, min_counts=0)
    assert counts.obs["wsvd_used"].all()


def test_new_values_need_standard_errors_if_the_reference_had_them(effects):
    reference = wsvd_cli.fit(effects, rank=3, se_layer="se", copy=True)
    del effects.layers["se"]
    with pytest.raises(DataError, match=r"fitted with standard errors.* --se or --se-layer"):
        wsvd_cli.project(effects, reference)
