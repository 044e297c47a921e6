import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.models.gaussian.cases import TIGHT, fitted, planted, rms, weighted
from tests.reference import gaussian as reference
from wsvd_cli.engine.simd import cholesky


@pytest.mark.parametrize("solver", ["als", "em"])
@pytest.mark.parametrize("sigma2", [None, 0.05, 30.0])
@pytest.mark.parametrize("center", [True, False])
def test_constant_errors_give_the_plain_svd(runner, solver, sigma2, center):
    _, x, _ = planted(60, 40, [2, 1, 0.5])
    fit = weighted(
        runner, x, np.full_like(x, 0.4), rank=3, penalty=0, sigma2=sigma2, center=center, solver=solver
    )
    expected, singular = reference.svd_fit(x, 3, center=center)
    assert_allclose(fitted(fit), expected, atol=1e-5)
    assert_allclose(fit.variance_ratio, singular**2 / np.square(x - center * x.mean(axis=0)).sum(), rtol=1e-6)


@pytest.mark.parametrize(("solver", "penalty"), [("als", 0), ("als", 3), ("em", 0), ("em", 3)])
def test_the_objective_is_as_stated_and_no_step_is_rejected(runner, solver, penalty):
    _, x, s = planted(100, 1000, [1, 0.6, 0.3], noise=0.3, error=1)
    fit = weighted(runner, x, s, rank=3, penalty=penalty, solver=solver, tol=1e-4, max_iter=6)
    assert fit.trace.rejected == 0
    nuclear = np.linalg.svd(fitted(fit) - fit.state.mu, compute_uv=False)[:3].sum()
    expected = reference.log_likelihood(x, s, fitted(fit), fit.trace.sigma2[-1]) - penalty * nuclear
    assert fit.trace.objective[-1] == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("noise", ["common", "gene"])
@pytest.mark.parametrize(("error", "missing"), [(0, 0), (0, 0.3), (1, 0.2)])
def test_the_variational_objective_is_as_stated(runner, noise, error, missing):
    _, x, s = planted(70, 30, [1, 0.5], error=error, missing=missing)
    fit = weighted(runner, x, s, rank=4, noise=noise)
    sigma2 = fit.state.sigma2 if noise == "common" else fit.gene_sigma2
    scale = fit.state.prior_scale
    mean = np.column_stack([fit.state.W, fit.state.mu])
    covariance = cholesky.unpack(fit.state.gene_covariance)
    expected = reference.variational_bound(x, s, sigma2, mean, covariance, np.outer(scale, fit.state.gamma))
    if noise == "gene":
        variance = fit.state.variance
        priors = [(fit.state.noise_strength, fit.state.noise_share * variance / sigma2)]
        for strength, ratios in [*priors, (1, variance / variance.mean() / scale)]:
            expected += strength * (np.log(ratios) + 1 - ratios).sum() / 2
    assert fit.trace.objective[-1] == pytest.approx(expected, rel=1e-9)
    assert fit.trace.rejected <= len(fit.trace.objective) // 5


@pytest.mark.parametrize("penalty", [0, 2])
def test_em_follows_the_formulas_step_for_step(runner, penalty):
    _, x, s = planted(40, 25, [1, 0.5], error=1)
    s[::3, ::4], s[1::5] = np.inf, 0
    for steps, (expected, sigma2, objective) in enumerate(reference.em_steps(x, s, 2, penalty, 5), 1):
        fit = weighted(runner, x, s, rank=2, penalty=penalty, solver="em", max_iter=steps, tol=0)
        assert_allclose(fitted(fit), expected, atol=1e-5)
        assert_allclose([fit.trace.sigma2[-1], fit.trace.objective[-1]], [sigma2, objective], rtol=1e-9)


def test_both_solvers_reach_one_optimum_and_the_default_sooner(runner):
    _, x, s = planted(50, 30, [1, 0.5], error=0.7, missing=0.1)
    als, em = (weighted(runner, x, s, rank=2, penalty=1, solver=name, **TIGHT) for name in ("als", "em"))
    assert_allclose(fitted(als), fitted(em), atol=1e-4)
    assert als.state.sigma2 == pytest.approx(em.state.sigma2, rel=1e-5)
    assert 2 * len(als.trace.objective) < len(em.trace.objective)


@pytest.mark.parametrize(
    ("solver", "sigma2", "center"), [("als", None, False), ("als", 4.0, True), ("em", None, True)]
)
def test_errors_of_zero_or_infinity_give_soft_impute(runner, solver, sigma2, center):
    _, x, _ = planted(40, 25, [1, 0.5], missing=0.3)
    s = np.where(np.isnan(x), np.inf, 0)
    options = {"rank": 6, "penalty": 4, "sigma2": sigma2, "center": center, "solver": solver}
    fit = weighted(runner, np.nan_to_num(x, nan=99), s, **options, **TIGHT)
    assert_allclose(fitted(fit), reference.soft_impute(x, 6, 4, center, steps=500), atol=1e-4)


def test_sigma2_can_be_fixed_at_zero(runner):
    _, x, s = planted(50, 30, [1, 0.5], noise=0, error=0.3, missing=0.1)
    s += 0.1
    fit = weighted(runner, x, s, rank=2, penalty=0, sigma2=0, **TIGHT)
    score = np.nan_to_num(x - fitted(fit)) / s**2
    assert set(fit.trace.sigma2) == {0}
    assert_allclose(score @ fit.axes, 0, atol=1e-3)
    assert_allclose(score.T @ fit.embedding, 0, atol=1e-2)


def test_defaults_recover_the_signal_and_sigma2_under_large_errors(runner):
    truth, x, s = planted(2000, 1000, 0.5 * np.linspace(1, 0.1, 10), noise=0.3, error=2)
    fit = weighted(runner, x, s, rank=10)
    assert rms(fitted(fit) - truth) < 0.090
    assert fit.state.sigma2 == pytest.approx(0.09, rel=0.03)
    assert len(fit.trace.objective) < 12


def test_each_gene_gets_its_own_noise(runner):
    truth, _, _ = planted(1500, 30, [1, 0.5])
    noise = np.geomspace(0.1, 3, 30)
    x = truth + noise * np.random.default_rng(1).normal(size=truth.shape)
    fit = weighted(runner, x, noise="gene")
    assert fit.embedding.shape[1] == 2
    assert_allclose(np.sqrt(fit.gene_sigma2), noise, rtol=0.1)
    assert fit.trace.sigma2[-1] == pytest.approx(fit.gene_sigma2.mean())


def test_few_values_borrow_their_noise_from_the_other_genes(runner):
    _, x, _ = planted(40, 300, [1], missing=0.8)
    fit = weighted(runner, x, noise="gene", rank=1)
    assert np.quantile(np.sqrt(fit.gene_sigma2[fit.genes_used]), [0.1, 0.9]) == pytest.approx(0.5, rel=0.35)


def test_wild_values_with_huge_errors_do_no_harm(runner):
    _, x, s = planted(1000, 600, [1, 0.5], error=0.5)
    wild = np.random.default_rng(1).random(x.shape) < 0.01
    without = weighted(runner, x, np.where(wild, np.nan, s), rank=2)
    with_them = weighted(runner, np.where(wild, 1e8, x), np.where(wild, 1e8, s), rank=2)
    assert rms(fitted(with_them) - fitted(without)) < 1e-3


def test_published_effects_and_errors(runner, public_data):
    folder = public_data / "standard_errors"
    x, s = (pd.read_csv(folder / f"cdbn_{name}.csv.gz", index_col=0).to_numpy() for name in ("beta", "se"))
    held = (np.random.default_rng(0).random(x.shape) < 0.1) & ~np.isnan(x + s)
    fit = weighted(runner, np.where(held, np.nan, x), s)
    assert fit.trace.converged
    assert fit.left_out == {"cells with nothing observed": 705}
    assert rms((fitted(fit) - x)[held]) < 0.9 * rms((np.nanmean(x, axis=0) - x)[held])
