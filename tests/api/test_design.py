import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wsvd_cli
from wsvd_cli import DataError
from wsvd_cli.api.design import build_design
from wsvd_cli.io.memory import MemoryDataset
from wsvd_cli.models.design import Design

N = 1200


def design_of(columns, has_counts=None, fitted=None, batch=None, **chosen):
    obs = pd.DataFrame(columns)
    dataset = MemoryDataset(anndata.AnnData(np.ones((len(obs), 2)), obs=obs.rename(index="cell{}".format)))
    has_counts = np.ones(len(obs), bool) if has_counts is None else has_counts
    return build_design(dataset, has_counts, fitted, batch.split() if batch else (), **chosen)


@pytest.fixture
def columns():
    rng = np.random.default_rng(0)
    sample, age = np.arange(N) % 300, rng.normal(size=N)
    return {
        "sample": sample,
        "sex": np.array(["f", "m"])[sample % 2],
        "phase": rng.choice(["G1", "G2", "S"], N),
        "age": age,
        "months": 12 * age + 7,
        "mito": rng.random(N),
        "one": np.ones(N),
        "barcode": np.arange(N).astype(str),
    }


def test_columns_become_terms(columns):
    design = design_of(columns, batch="sample", covariate=("age", "phase"), size_factors="mito")
    terms = [columns["age"], columns["phase"] == "G2", columns["phase"] == "S"]
    np.testing.assert_array_equal(design.covariates.T, terms)
    np.testing.assert_array_equal(design.batch.levels[design.batch.codes], columns["sample"].astype(str))
    np.testing.assert_array_equal(design.size_factors, columns["mito"])
    assert list(design.covariate_levels[1]) == ["G1", "G2", "S"]


def test_several_batch_columns_combine(columns):
    batch = design_of(columns, batch="sex phase").batch
    np.testing.assert_array_equal(batch.levels[batch.codes], columns["sex"] + " / " + columns["phase"])


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"batch": "Sample"}, "no obs column 'Sample' for --batch. Did you mean 'sample'"),
        ({"batch": "sample", "covariate": ("mito", "sex")}, "'sex' is confounded with 'sample',"),
        ({"covariate": ("age", "mito", "months")}, "'months' is confounded with 'age',"),
        ({"batch": "phase", "covariate": ("phase",)}, "'phase' is confounded with the batch"),
        ({"covariate": ("one",)}, "'one' is the same for every cell"),
        ({"covariate": ("barcode",)}, "1,199 terms.*--batch"),
        ({"batch": "barcode"}, "1,200 labels for 1,200 cells"),
        ({"batch": "age"}, "--covariate"),
        ({"size_factors": "age"}, "must be positive"),
        ({"size_factors": "sex"}, "must be numbers"),
    ],
)
def test_a_bad_design_names_its_columns(chosen, message, columns):
    with pytest.raises(DataError, match=message):
        design_of(columns, **chosen)


@pytest.mark.parametrize("name", ["age", "phase"])
def test_a_missing_value_names_the_cell(name, columns):
    columns[name] = pd.Series(columns[name]).mask(np.arange(N) == 17)
    with pytest.raises(DataError, match=f"'{name}'.* 1 of the cells, first 'cell17'"):
        design_of(columns, covariate=(name,))


def test_levels_and_size_factors_of_empty_cells_do_not_count():
    columns = {"kind": pd.Categorical(list("abbcc"), list("abcd")), "size": [0, 1, 2, 3, 4]}
    design = design_of(columns, np.arange(5) > 0, covariate=("kind",), size_factors="size")
    assert design.covariates[1:].tolist() == [[0], [0], [1], [1]]


def test_new_cells_are_encoded_as_the_fit_was():
    fitted = Design(covariate_levels=(np.array(["a", "b", "c"]),))
    design = design_of({"kind": ["c", "c"]}, fitted=fitted, covariate=("kind",))
    np.testing.assert_array_equal(design.covariates, [[0, 1], [0, 1]])
    with pytest.raises(DataError, match="'z', which the fit never saw"):
        design_of({"kind": ["c", "z"]}, fitted=fitted, covariate=("kind",))
    with pytest.raises(DataError, match="is numeric, but was categorical"):
        design_of({"kind": [1, 2]}, fitted=fitted, covariate=("kind",))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(*[st.integers(0, 2)] * 4), min_size=6, max_size=8))
def test_a_design_is_refused_exactly_when_its_matrix_loses_rank(rows):
    table = np.array(rows)
    full = np.column_stack([pd.get_dummies(table[:, 0]), table[:, 1:]]).astype(float)
    try:
        design_of(dict(zip("bxyz", table.T, strict=True)), batch="b", covariate=tuple("xyz"))
        refused = False
    except DataError:
        refused = True
    assert refused == (np.linalg.matrix_rank(full) < full.shape[1])


def test_the_batch_reaches_the_model(counts):
    def share_of_batch(adata):
        scores = pd.DataFrame(adata.obsm["X_pca"])
        return (
            scores.groupby(adata.obs["batch"].to_numpy()).transform("mean").var().sum() / scores.var().sum()
        )

    plain, corrected = (
        wsvd_cli.poisson_fit(counts, rank=6, batch=batch, copy=True) for batch in (None, "batch")
    )
    assert share_of_batch(corrected) < 0.02 < share_of_batch(plain)
