import anndata
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tests.models.counts.cases import TIGHT, dispersions, fit, loadings, planted, predictor
from tests.models.gaussian import cases as gaussian
from tests.reference import counts as reference
from wsvd_cli.engine.threads import ThreadRunner

DISPERSIONS = ["gene", "common", "none"]


def variational_parts(found):
    (u, v), state = loadings(found), found.state
    return {
        "u": u.astype(np.float64),
        "v": v,
        "sigma2": dispersions(found),
        "covariance": state.factor_covariance,
        "gamma": state.factor_scale,
        "g": found.state.prior_scale,
    }


@pytest.mark.parametrize("dispersion", DISPERSIONS)
@pytest.mark.parametrize(("penalty", "cell_intercept"), [(0, False), (0, True), (3, True)])
def test_a_ridge_or_classic_fit_is_the_reference_optimum(runner, dispersion, penalty, cell_intercept):
    y = planted(60, 30, [0.7, 0.5], level=2).y
    found = fit(
        runner, y, rank=2, penalty=penalty, dispersion=dispersion, cell_intercept=cell_intercept, **TIGHT
    )
    eta, objective = reference.ridge_optimum(y, 2, penalty, dispersion, cell_intercept)
    assert found.trace.objective[-1] == pytest.approx(objective, abs=0.05)
    assert_allclose(predictor(found), eta, atol=0.03)


@pytest.mark.parametrize("dispersion", ["gene", "none"])
def test_no_parameter_of_a_variational_fit_can_be_bettered(runner, dispersion):
    y = planted(50, 24, [0.7, 0.5], level=1).y
    found = fit(runner, y, rank=2, dispersion=dispersion, **TIGHT)
    best = variational_parts(found) | {"a": found.cell_intercept, "b": found.gene_intercept}

    def objective(a, b, **parts):
        return reference.variational_objective(y, a[:, None] + b + parts["u"] @ parts["v"].T, **parts)

    for name in (name for name in best if best[name] is not None):
        slope, bend = reference.differences(
            lambda x, name=name: objective(**best | {name: x}), best[name], 1e-4
        )
        assert (bend < 0).all(), name
        assert (slope**2 / -bend).sum() / 2 < 0.02, name  # what Newton steps would gain


@pytest.mark.parametrize("dispersion", DISPERSIONS)
@pytest.mark.parametrize("penalty", [None, 0, 3])
def test_the_logged_objective_is_as_stated_and_steps_are_seldom_rejected(runner, dispersion, penalty):
    y = planted(300, 150, [0.6, 0.4, 0.3]).y
    found = fit(runner, y, rank=3, penalty=penalty, dispersion=dispersion)
    if penalty is None:
        expected = reference.variational_objective(y, predictor(found), **variational_parts(found))
    else:
        expected = reference.ridge_objective(
            y, predictor(found), *loadings(found), dispersions(found), penalty
        )
    assert found.trace.converged
    assert found.trace.rejected <= len(found.trace.objective) // (3 if dispersion == "none" else 5)
    assert found.trace.objective[-1] == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("penalty", [None, 0])
def test_threads_and_storage_do_not_change_a_fit(runner, penalty):
    y = planted(1700, 140, [0.6, 0.4], level=-1).y  # four blocks
    expected = fit(runner, y, rank=3, penalty=penalty, max_iter=8)
    with ThreadRunner(1) as single:
        for pool, matrix in ((single, y), (runner, sparse.csr_array(y.astype(np.int16)))):
            found = fit(pool, matrix, rank=3, penalty=penalty, max_iter=8)
            assert found.trace == expected.trace
            assert_array_equal(found.embedding, expected.embedding)
            assert_array_equal(found.axes, expected.axes)


@pytest.mark.parametrize("dispersion", ["none", "common"])
def test_a_fit_is_a_fixed_point_of_weighted_svd_on_the_working_response(runner, dispersion):
    y = planted(120, 50, [0.6, 0.4], level=1).y
    found = fit(runner, y, rank=2, penalty=4, dispersion=dispersion, cell_intercept=False, **TIGHT)
    m, eta = np.exp(predictor(found)), predictor(found) - found.cell_intercept[:, None]
    options = {"rank": 2, "penalty": 4, "sigma2": found.trace.sigma2[-1], **gaussian.TIGHT}
    again = gaussian.weighted(runner, eta + (y - m) / m, m**-0.5, **options)
    assert gaussian.rms(gaussian.fitted(again) - eta) < 0.002


def test_the_standard_form_and_the_deviance_explained(runner):
    y = planted(300, 150, [0.6, 0.4, 0.3]).y
    found = fit(runner, y, rank=3)
    assert_allclose(found.axes.T @ found.axes, np.eye(3), atol=1e-6)
    assert_allclose(np.cov(found.embedding.T), np.diag(found.variance), atol=1e-4 * found.variance[0])
    assert (np.diff(found.variance) < 0).all()
    null = np.log(np.outer(y.sum(axis=1), y.sum(axis=0)) / y.sum())
    left, whole = (reference.deviance(y, eta, found.gene_sigma2) for eta in (predictor(found), null))
    assert_allclose(
        found.variance_ratio, (1 - left / whole) * found.variance / found.variance.sum(), rtol=1e-4
    )


@pytest.mark.parametrize("dispersion", ["gene", "common"])
@pytest.mark.parametrize("sigma2", [0.1, 1.0])
def test_the_planted_dispersion_is_found(runner, dispersion, sigma2):
    found = fit(runner, planted(500, 200, [0.6, 0.4], level=1, sigma2=sigma2).y, dispersion=dispersion)
    assert found.trace.sigma2[-1] == pytest.approx(sigma2, rel=0.1)


def test_running_out_of_iterations_is_recorded(runner):
    trace = fit(runner, planted(100, 50, [0.6]).y, max_iter=2).trace
    assert (len(trace.objective), trace.converged) == (2, False)


def total_ratios(y, found):
    used = found.genes_used
    return np.exp(predictor(found)[:, used]).sum(axis=0) / y[:, used].sum(axis=0)


def test_no_fitted_total_is_over_twice_the_observed(runner):
    """Genes that switch on with a factor and then saturate, with the dropout of deep plates."""
    y, truth, *_ = planted(300, 200, [0.6, 0.4], level=3)
    rng = np.random.default_rng(1)
    y[:, :2] = rng.poisson(rng.gamma(0.5, 100, (300, 2)) * (truth[:, :1] > 0.3))
    found = fit(runner, y)
    ratios = total_ratios(y, found)
    assert 1.8 < ratios.max() <= 2
    assert_allclose(ratios[2:], 1, atol=0.2)
    assert np.corrcoef(predictor(found)[:, 0], truth[:, 0])[0, 1] > 0.8


@pytest.mark.parametrize("name", ["pollen", "shalek_stimuli"])
def test_nor_is_one_on_deep_plates(runner, public_data, name):
    y = sparse.csr_array(anndata.read_h5ad(public_data / "counts" / f"{name}.h5ad").X)
    assert total_ratios(y, fit(runner, y)).max() <= 2
