import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from tests.models.gaussian.cases import TIGHT, fitted, parameters, planted, ppca, rms
from tests.reference import gaussian as reference


@pytest.mark.parametrize(("cells", "genes"), [(200, 30), (150, 500)])
def test_complete_data_gives_the_closed_form(runner, cells, genes):
    _, x, _ = planted(cells, genes, [2, 1, 0.3])
    fit = ppca(runner, x, rank=3)
    (mu, w, sigma2), expected = parameters(fit), reference.ppca_closed_form(x, 3)
    assert_allclose(mu, expected[0], atol=1e-10)
    assert_allclose(w @ w.T, expected[1] @ expected[1].T, atol=1e-5)
    assert sigma2 == pytest.approx(expected[2], rel=1e-8)
    posterior_mean = np.linalg.solve(w.T @ w + sigma2 * np.eye(3), w.T @ (x - mu).T).T
    assert_allclose(fitted(fit), mu + posterior_mean @ w.T, atol=1e-5)


def test_the_likelihood_is_scikit_learns(runner):
    _, x, _ = planted(300, 20, [2, 1, 0.5])
    model = PCA(3, svd_solver="full").fit(x)
    # scikit-learn divides by n − 1, where maximum likelihood divides by n.
    model.explained_variance_ *= 299 / 300
    model.noise_variance_ *= 299 / 300
    assert ppca(runner, x, rank=3).trace.objective[-1] == pytest.approx(
        model.score_samples(x).sum(), rel=1e-10
    )


def test_a_flat_spectrum_converges_through_restarts(runner):
    x = np.random.default_rng(0).normal(size=(400, 300))
    fit = ppca(runner, x, rank=5, tol=1e-7)
    assert fit.trace.converged
    assert fit.state.sigma2 == pytest.approx(reference.ppca_closed_form(x, 5)[2], rel=1e-10)


def test_missing_values_give_the_maximum_of_the_likelihood(runner):
    _, x, _ = planted(40, 5, [1.5, 0.8], missing=0.2)
    fit = ppca(runner, x, rank=2, **TIGHT)
    (mu, w, sigma2), expected = parameters(fit), reference.ppca_by_direct_search(x, 2)
    assert_allclose(mu, expected[0], atol=1e-4)
    assert_allclose(w @ w.T, expected[1] @ expected[1].T, atol=1e-4)
    assert sigma2 == pytest.approx(expected[2], rel=1e-4)


@pytest.mark.parametrize("shared_patterns", [False, True])
def test_the_trace_is_the_likelihood_of_what_is_observed(runner, shared_patterns):
    _, x, _ = planted(120, 25, [1, 0.7, 0.4], missing=0 if shared_patterns else 0.3)
    x[::2, :8] = x[::3, 20:] = np.nan
    fit = ppca(runner, x, rank=3)
    assert fit.trace.rejected <= 4 + len(fit.trace.objective) // 5
    assert fit.trace.objective[-1] == pytest.approx(
        reference.ppca_log_likelihood(x, *parameters(fit)), rel=1e-9
    )


def test_the_mean_is_corrected_when_gaps_depend_on_what_is_observed(runner):
    _, x, _ = planted(3000, 10, [2], seed=3)
    gappy = x.copy()
    gappy[x[:, 0] > np.median(x[:, 0]), 5:] = np.nan
    mu = parameters(ppca(runner, gappy, rank=1))[0]
    assert rms(mu - x.mean(axis=0)) < 0.05 * rms(np.nanmean(gappy, axis=0) - x.mean(axis=0))


def test_published_proteomics_separates_its_cell_types(runner, public_data):
    x = pd.read_csv(public_data / "missing" / "leduc_cells_by_peptides.csv", index_col=0)
    label = (
        pd.read_csv(public_data / "missing" / "leduc_labels.csv", index_col=0)
        .loc[x.index, "label"]
        .to_numpy()
    )
    fit = ppca(runner, x.to_numpy())
    distance = np.linalg.norm(fit.embedding[:, None] - fit.embedding, axis=2)
    assert fit.trace.converged
    assert np.mean(label[distance.argsort(axis=1)[:, 1]] == label) > 0.8
