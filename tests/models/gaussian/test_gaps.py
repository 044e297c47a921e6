"""Values that are missing because they are low, or because a run did not measure the gene."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from tests.models.gaussian.cases import covered, impute, planted, ppca, project, rms, weighted
from tests.reference import gaussian as reference
from wsvd_cli.models.axes import PerCell, PerGene, map_rows
from wsvd_cli.models.gaussian import summary
from wsvd_cli.models.gaussian.gaps.curve import Curve, Gaps


def proteins(cells=40, genes=300, seed=0):
    rng = np.random.default_rng(seed + 100)
    return planted(cells, genes, [0.6, 0.4], seed=seed)[1] + rng.normal(20, 1.5, genes)


def undetected(x, slope, random=0.0, midpoint=18.5):
    chance = (1 - random) * stats.norm.cdf(slope * (x - midpoint))
    return np.random.default_rng(1).random(x.shape) > chance


def in_runs(x, n_runs=5):
    """With an effect of each run; and the genes that each run lacks."""
    rng, run = np.random.default_rng(2), np.arange(len(x)) % n_runs
    lacked = rng.random((n_runs, x.shape[1])) < 0.4
    return x + rng.normal(0, 0.4, lacked.shape)[run], (lacked & ~lacked.all(axis=0))[run], run


@pytest.mark.parametrize("random", [1e-4, 0.2])
@pytest.mark.parametrize("slope", [-1.0, 0.3, 6.0])
def test_the_value_in_a_gap_matches_quadrature(slope, random):
    means = np.linspace(-2, 2, 9)
    gaps = Gaps(np.zeros(9, int), means, np.full(9, 0.6))
    g, h = Curve(np.array([0.4]), np.array([slope]), random).derivatives(gaps, np.zeros(9))
    expected = [reference.value_in_a_gap(mean, 0.6, 0.4, slope, random) for mean in means]
    assert_allclose(np.column_stack([means + 0.6 * g, 0.6 - 0.6**2 * h]), expected, atol=1e-6)


@pytest.mark.parametrize(("slope", "random"), [(0.7, 0), (2, 0.1), (-1, 0)])
def test_the_curve_is_recovered_and_removes_the_bias(runner, slope, random):
    complete, midpoint = proteins(), 18.5 if slope > 0 else 21.5
    gaps = undetected(complete, slope, random, midpoint)
    x = np.where(gaps, np.nan, complete)
    fit, plain = (weighted(runner, x, detection=detection) for detection in (True, False))
    curve, gaps = map_rows(fit.state.curve, PerGene, lambda rows: rows[fit.genes_used]), gaps & fit.genes_used
    assert curve.slope == pytest.approx(slope, rel=0.2)
    assert np.median(-curve.intercept / curve.slope) == pytest.approx(midpoint, abs=0.15)
    assert curve.random == pytest.approx(random, abs=0.02)
    result, biased = impute(runner, x, fit, sd=True), impute(runner, x, plain)["value"]
    assert abs((result["value"] - complete)[gaps].mean()) < 0.2 * abs((biased - complete)[gaps].mean())
    assert 0.86 < covered(result, complete, gaps) < 0.93


@pytest.mark.parametrize("case", ["ppca", "errors", "own limits"])
def test_the_other_forms_lose_their_bias_too(runner, case):
    complete, s = proteins(80, 100), np.full((80, 100), 0.3) if case == "errors" else None
    level = complete - complete.mean(axis=0) + 19 if case == "own limits" else complete + 0.5
    gaps = undetected(level, 2)
    gaps &= gaps.mean(axis=0) < 0.8
    x = np.where(gaps, np.nan, complete)
    fits = [
        ppca(runner, x, rank=2, detection=on)
        if case == "ppca"
        else weighted(runner, x, s, rank=2, detection=on)
        for on in (True, False)
    ]
    bias, before = ((impute(runner, x, fit, s)["value"] - complete)[gaps].mean() for fit in fits)
    assert abs(bias) < 0.4 * before


@pytest.mark.parametrize("seed", range(6))
def test_random_gaps_get_no_curve_even_at_unequal_rates(runner, seed):
    rng, x = np.random.default_rng(seed), proteins(30, 100, seed)
    x[rng.random(x.shape) < np.outer(rng.uniform(0.2, 1, 30), rng.uniform(0, 0.7, 100))] = np.nan
    fit = weighted(runner, x, rank=2)
    assert (fit.state.curve, fit.state.runs) == (None, None)
    assert_array_equal(fit.embedding, weighted(runner, x, rank=2, detection=False).embedding)


def test_runs_are_found_and_what_they_lack_is_not_taken_for_low(runner):
    complete, lacked, run = in_runs(proteins(50))
    low = undetected(complete, 2, midpoint=18) & ~lacked
    x = np.where(lacked | low, np.nan, complete)
    fit = weighted(runner, x, noise="gene")
    assert (pd.crosstab(run, fit.state.run) > 0).to_numpy().sum() == 5
    result = impute(runner, x, fit, sd=True)
    assert abs(np.nanmean((result["value"] - complete)[lacked])) < 0.1
    assert 0.87 < covered(result, complete, lacked & fit.genes_used) < 0.93
    assert abs(np.nanmean((result["value"] - complete)[low])) < 0.25


def test_a_condition_that_takes_genes_below_the_limit_is_no_run(runner):
    complete = proteins(20) + np.outer(np.arange(20) % 2, np.random.default_rng(3).normal(0, 1.5, 300))
    gaps = undetected(complete, 8)
    x = np.where(gaps, np.nan, complete)
    fit = weighted(runner, x)
    assert fit.state.runs is None
    assert np.quantile(impute(runner, x, fit)["value"][gaps & fit.genes_used], 0.95) < 18.6


@pytest.mark.parametrize("stored", [True, False])
def test_cells_project_to_their_scores_and_impute_alike_in_a_subset(runner, monkeypatch, stored):
    complete, lacked, run = in_runs(proteins(50, 120))
    x = np.where(lacked | undetected(complete, 2), np.nan, complete)
    fit = weighted(runner, x, batch=run, cell_intercept=True, rank=2)
    assert fit.state.curve and fit.state.runs
    assert_allclose(project(runner, x, fit, batch=run).embedding, fit.embedding, atol=1e-4)
    whole, cells, genes = (
        impute(runner, x, fit, sd=True),
        np.arange(40, 3, -3),
        np.arange(119, -1, -1 - stored),
    )
    if not stored:
        monkeypatch.setattr(summary, "MAX_CELL_COVARIANCE", 0)
        fit = weighted(runner, x, batch=run, cell_intercept=True, rank=2)
    fit = map_rows(map_rows(fit, PerCell, lambda rows: rows[cells]), PerGene, lambda rows: rows[genes])
    for name, part in impute(runner, x[np.ix_(cells, genes)], fit, sd=True).items():
        assert_allclose(part, whole[name][np.ix_(cells, genes)], rtol=1e-6)


def test_published_peptides(runner, public_data):
    complete = pd.read_csv(public_data / "missing" / "leduc_cells_by_peptides.csv", index_col=0).to_numpy()
    low = complete + np.random.default_rng(0).logistic(0, 0.4, complete.shape) < 9.2
    x = np.where(low, np.nan, complete)
    fit, plain = (weighted(runner, x, noise="gene", detection=on) for on in (True, False))
    errors, before = (
        (impute(runner, x, each)["value"] - complete)[low & fit.genes_used] for each in (fit, plain)
    )
    assert abs(errors.mean()) < 0.3 * before.mean()
    assert rms(errors) < 0.8 * rms(before)
