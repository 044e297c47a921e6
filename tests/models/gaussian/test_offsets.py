"""An intercept for each cell, and an offset for each gene in each batch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from tests.models.gaussian.cases import counts, covered, impute, planted, ppca, project, rms, weighted
from tests.reference import gaussian as reference
from wsvd_cli.models.gaussian.data import preprocessing

WIDE = 1e3  # the sd of a prior that is as good as flat


def with_offsets(x, n_batches=3, size=1.0, seed=1):
    rng = np.random.default_rng(seed)
    batch = np.arange(len(x)) % n_batches
    return x + rng.normal(0, 2, (len(x), 1)) + rng.normal(0, size, (n_batches, x.shape[1]))[batch], batch


def two_types(shares, seed=0):
    """Two batches with these shares of the second type, which lies along `axis`."""
    rng = np.random.default_rng(seed)
    batch, axis = np.arange(400) % 2, rng.normal(size=100)
    kind = rng.random(400) < np.array(shares)[batch]
    return planted(400, 100, [0.2], seed=seed + 1)[1] + np.outer(kind, axis), batch, kind, axis


def apart(scores, batch, kind):
    """The distance between batches within a type, over that between the types."""
    means = np.array([[scores[(batch == b) & (kind == k)].mean(axis=0) for k in (0, 1)] for b in (0, 1)])
    return rms(means[0] - means[1]) / rms(means[:, 0] - means[:, 1])


@pytest.mark.parametrize("missing", [0, 0.3])
def test_ppca_climbs_the_stated_objective_and_imputes_the_conditional_mean(runner, missing):
    x, batch = with_offsets(planted(60, 15, [1, 0.6], missing=missing)[1])
    fit = ppca(runner, x, batch, rank=2, cell_intercept=True, tol=1e-3)
    state = fit.state
    offsets = state.batches.offsets.T + state.batches.composition @ state.W.T
    model = (state.mu, np.column_stack([state.W, np.full(15, WIDE)]), state.sigma2)
    expected = reference.ppca_log_likelihood(x - offsets[batch], *model) + 60 * np.log(WIDE)
    expected += reference.offsets_bound(x, batch, offsets, state.batches.prior, state.sigma2)
    assert fit.trace.objective[-1] == pytest.approx(expected, rel=1e-5)
    assert fit.trace.converged
    assert fit.trace.rejected <= len(fit.trace.objective) // 5
    filled = impute(runner, x, fit)["value"] - offsets[batch]
    for row, values in zip(x - offsets[batch], filled, strict=True):
        assert_allclose(values[np.isnan(row)], reference.ppca_conditional(row, *model)[0], atol=1e-4)


def test_on_complete_data_the_intercept_is_centring_each_cell(runner):
    x, _ = with_offsets(planted(80, 30, [1, 0.5])[1], size=0)
    fit = weighted(runner, x, rank=2, penalty=0, cell_intercept=True, tol=1e-7)
    centred = x - x.mean(axis=1, keepdims=True)
    assert_allclose(
        fit.gene_intercept - x.mean() + fit.factors @ fit.loadings.T,
        reference.svd_fit(centred, 2)[0],
        atol=1e-4,
    )
    assert_allclose(fit.cell_intercept, x.mean(axis=1) - x.mean(), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"noise": "gene"}, {"penalty": 2, "rank": 2}])
@pytest.mark.parametrize("error", [0, 0.5])
def test_offsets_take_no_factors_and_gaps_are_filled_with_them(runner, options, error):
    truth, x, s = planted(150, 80, [1, 0.6], missing=0.3, error=error)
    (x, batch), truth = with_offsets(x), with_offsets(truth)[0]
    fit = weighted(runner, x, s, batch=batch, cell_intercept=True, **options)
    assert fit.rank == 2
    assert fit.trace.rejected <= len(fit.trace.objective) // 5
    assert rms((impute(runner, x, fit, s)["value"] - truth)[np.isnan(x)]) < 0.2 + error / 5
    projection = project(runner, x[::-1], fit, s=s[::-1], batch=batch[::-1])
    assert_allclose(projection.embedding[::-1], fit.embedding, atol=1e-4)
    assert_allclose(projection.cell_intercept[::-1], fit.cell_intercept, atol=1e-4)


def test_a_difference_in_composition_stays(runner):
    x, batch, kind, _ = two_types([0.1, 0.9])
    x += np.random.default_rng(2).normal(0, 0.5, (2, 100))[batch]
    assert apart(weighted(runner, x).embedding, batch, kind) > 0.3
    assert apart(weighted(runner, x, batch=batch).embedding, batch, kind) < 0.1  # centring gives 0.8


def test_a_batch_effect_along_the_loadings_goes(runner):
    x, batch, kind, axis = two_types([0.4, 0.6])
    assert apart(weighted(runner, x + 0.3 * np.outer(batch, axis), batch=batch).embedding, batch, kind) < 0.1


def test_a_new_batch_of_one_type_lands_on_that_type(runner):
    x, batch, kind, _ = two_types([0.5, 0.5])
    offsets = np.random.default_rng(2).normal(0, 0.5, (3, 100))
    fit = weighted(runner, x + offsets[batch], batch=batch)
    new = project(runner, x[kind] + offsets[2], fit, batch=np.full(kind.sum(), "new")).embedding
    assert rms(new - fit.embedding[kind]) < 0.1 * rms(
        fit.embedding[kind].mean(0) - fit.embedding[~kind].mean(0)
    )


def test_new_cells_may_have_batches_where_the_reference_has_none(runner):
    x, batch, _, _ = two_types([0.5, 0.5])
    fit, query = weighted(runner, x), x + np.random.default_rng(2).normal(0, 0.5, (2, 100))[batch]
    query[np.random.default_rng(3).random(x.shape) < 0.7] = np.nan
    errors = [project(runner, query, fit, batch=labels).embedding - fit.embedding for labels in (batch, None)]
    assert rms(errors[0]) < 0.9 * rms(errors[1])


def test_intervals_cover_a_gene_that_a_batch_lacks(runner):
    complete, batch = with_offsets(planted(72, 400, [0.5, 0.3])[1], n_batches=6, size=0.7)
    gaps = (np.random.default_rng(2).random((6, 400)) < 0.4)[batch] & (batch > 0)[:, None]
    x = np.where(gaps, np.nan, complete)
    fit = weighted(runner, x, batch=batch, cell_intercept=True, noise="gene")
    assert fit.state.runs.inflation == pytest.approx(1, abs=0.25)  # the model needs no correction
    assert 0.87 < covered(impute(runner, x, fit, sd=True), complete, gaps) < 0.93


@pytest.mark.parametrize("case", ["counts", "zeros", "gaps", "scattered"])
def test_sparse_equals_dense(runner, monkeypatch, case):
    x, s = planted(200, 120, [1, 0.7], missing={"gaps": 0.05, "scattered": 0.93}.get(case, 0))[1], None
    options = {
        "rank": 2,
        "batch": np.arange(200) % 3,
        "cell_intercept": True,
        "tol": 1e-4,
        "detection": False,
    }
    if case == "counts":
        first = weighted(runner, sparse.csr_array(counts(200, 120)), **options)
        x, s = reference.logged_counts(counts(200, 120).astype(float))
    else:
        x[x < 0] *= case == "scattered"
        first = weighted(runner, sparse.csr_array(x), **options)
    monkeypatch.setattr(preprocessing, "_SCATTERED_BELOW", 0)
    second = weighted(runner, x, s, **options)
    assert_allclose(first.embedding, second.embedding, atol=0.02)
    assert first.trace.objective[-1] == pytest.approx(second.trace.objective[-1], rel=1e-4)
