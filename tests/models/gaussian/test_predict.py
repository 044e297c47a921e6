import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tests.models.gaussian.cases import (
    counts,
    covered,
    fitted,
    impute,
    parameters,
    planted,
    ppca,
    project,
    rms,
    weighted,
)
from tests.reference import gaussian as reference
from wsvd_cli.errors import DataError
from wsvd_cli.models import gaussian


@pytest.mark.parametrize("options", [{}, {"noise": "gene"}, {"penalty": 2}, {"penalty": 0, "center": False}])
@pytest.mark.parametrize("error", [0, 0.5])
def test_projecting_the_fitted_cells_returns_their_scores(runner, options, error):
    _, x, s = planted(120, 40, [1, 0.7, 0.5], missing=0.2, error=error)
    x[3] = x[:, 6] = np.nan
    fit = weighted(runner, x, s, rank=3, **options)
    order = np.random.default_rng(0).permutation(40)
    projection = project(runner, x[:, order], fit, order, s[:, order])
    assert_allclose(projection.embedding, fit.embedding, atol=1e-5)
    assert_array_equal(projection.cells_used, fit.cells_used)


@pytest.mark.parametrize("model", [weighted, ppca])
def test_counts_project_to_their_scores_even_with_genes_absent(runner, model):
    y = counts(200, 300)
    fit = model(runner, sparse.csr_array(y), rank=3, genes=200)
    assert_allclose(project(runner, y, fit).embedding, fit.embedding, atol=1e-4)
    present = np.arange(60, 300)
    assert rms(project(runner, y[:, present], fit, present).embedding - fit.embedding) < 0.15 * rms(
        fit.embedding
    )


@pytest.mark.parametrize("model", [weighted, ppca])
def test_an_absent_gene_is_unobserved_and_an_unknown_one_ignored(runner, model):
    _, x, _ = planted(120, 40, [1, 0.7])
    fit = model(runner, x[:100], rank=2)
    query = np.column_stack([x[100:, 10:], np.full(20, 50)])
    x[:, :10] = np.nan
    assert_allclose(
        project(runner, query, fit, np.append(np.arange(10, 40), -1)).embedding,
        project(runner, x[100:], fit).embedding,
        atol=1e-5,
    )
    with pytest.raises(DataError, match="none of the genes"):
        project(runner, query, fit, np.full(31, -1))


def test_ppca_imputes_the_conditional_distribution(runner):
    _, x, _ = planted(60, 12, [1, 0.7], missing=0.3)
    fit = ppca(runner, x, rank=2)
    result = impute(runner, x, fit, sd=True)
    for cell, gaps in enumerate(np.isnan(x)):
        expected = reference.ppca_conditional(x[cell], *parameters(fit))
        assert_allclose([result["value"][cell, gaps], result["sd"][cell, gaps]], expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_observed_values_stay_exactly_and_gaps_are_filled(runner, dtype):
    _, x, s = planted(80, 30, [1, 0.7], missing=0.2, error=0.3)
    x, s[0, :4] = x.astype(dtype), np.inf
    x[5] = x[:, 7] = np.nan
    fit = weighted(runner, x, s)
    result, seen = impute(runner, x, fit, s, sd=True), ~np.isnan(x) & np.isfinite(s)
    assert result["value"].dtype == dtype
    assert_array_equal(result["value"][seen], x[seen])
    assert_allclose(result["sd"][seen], s[seen], rtol=1e-6)
    filled = ~seen & fit.genes_used
    assert_allclose(result["value"][filled], fitted(fit)[filled], atol=1e-5)
    assert np.nanmean(result["sd"][5]) > 1.5 * np.median(result["sd"][filled])
    assert np.isnan(result["value"][:, 7]).all()
    some = impute(runner, x, fit, s, sd=True, genes=np.array([9, 2]))
    assert_allclose(some["sd"], result["sd"][:, [9, 2]], rtol=1e-6)
    assert_allclose(impute(runner, x, fit, s, kind="fitted")["value"], fitted(fit), atol=1e-5)


def test_zeros_are_gaps_only_if_the_fit_took_them_so(runner):
    x = sparse.csr_array(np.nan_to_num(planted(80, 30, [1, 0.7], missing=0.3)[1]))
    assert_array_equal(impute(runner, x, ppca(runner, x))["value"], x.toarray())
    assert impute(runner, x, ppca(runner, x, zeros_missing=True))["value"].all()


@pytest.mark.parametrize("model", [weighted, ppca])
def test_counts_are_predicted_on_the_log_scale(runner, model):
    y = counts(100, 40)
    fit = model(runner, sparse.csr_array(y), rank=3)
    assert_allclose(impute(runner, y, fit)["value"], reference.logged_counts(y)[0], atol=1e-5)
    assert (impute(runner, y, fit, kind="fitted", sd=True)["sd"] > 0).all()


@pytest.mark.parametrize("case", ["impute", "ppca", "ridge", "few cells"])
def test_90_percent_intervals_cover(runner, case):
    _, x, _ = planted(40 if case == "few cells" else 400, 150, [1, 0.7, 0.5, 0.3])
    gaps = np.random.default_rng(1).random(x.shape) < 0.3
    gappy = np.where(gaps, np.nan, x)
    options = {"penalty": 1} if case == "ridge" else vars(gaussian.FOR_IMPUTATION)
    fit = ppca(runner, gappy) if case == "ppca" else weighted(runner, gappy, **options)
    result = impute(runner, gappy, fit, sd=True)
    assert 0.87 < covered(result, x, gaps) < 0.93


def test_intervals_of_fitted_values_cover_the_truth(runner):
    truth, x, s = planted(400, 150, [1, 0.7, 0.5], error=1, missing=0.2)
    result = impute(runner, x, weighted(runner, x, s), s, kind="fitted", sd=True)
    assert 0.87 < np.mean(np.abs(result["value"] - truth) < 1.645 * result["sd"]) < 0.93


def test_published_metabolites(runner, public_data):
    x, complete = (
        pd.read_csv(public_data / "missing" / f"metaboliteData{name}.csv", index_col=0).to_numpy().T
        for name in ("", "Complete")
    )
    filled = impute(runner, x, weighted(runner, x, **vars(gaussian.FOR_IMPUTATION)))["value"]
    assert rms((filled - complete)[np.isnan(x)]) <= 0.156
