import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.models.gaussian.cases import counts, fitted, planted, ppca, rms, weighted
from wsvd_cli.models.gaussian.data import problem

MODELS = pytest.mark.parametrize("model", [weighted, ppca])


@pytest.mark.parametrize("rank", [3, 7, 20])
@pytest.mark.parametrize("case", ["errors", "ppca", "ppca with gaps"])
def test_planted_ranks_are_recovered(runner, rank, case):
    """300 × 150, where each factor adds 0.09 to the variance of an entry, beside a σ² of 1."""
    found = []
    for seed in range(10):
        missing, error = 0.2 * (case != "ppca"), 0.5 * (case == "errors")
        _, x, s = planted(300, 150, [0.3] * rank, noise=1, missing=missing, error=error, seed=seed)
        found.append((weighted(runner, x, s) if error else ppca(runner, x)).embedding.shape[1])
    assert found.count(rank) >= 9


@MODELS
@pytest.mark.parametrize("size", [0.3, 1])
@pytest.mark.parametrize("missing", [0, 0.2])
def test_noisy_genes_do_not_pass_for_factors(runner, model, size, missing):
    noise = np.random.default_rng(1).lognormal(0, 0.5, 200)
    fit = model(runner, planted(500, 200, [size] * 4, noise=noise, missing=missing)[1])
    assert fit.embedding.shape[1] == 4
    assert fit.gene_sigma2 is None


def test_overstated_errors_do_not_stall_the_choice_under_gene_noise(runner):
    truth = planted(5000, 17, [1, 0.5])[0]
    rng = np.random.default_rng(0)
    s = rng.uniform(0.5, 1.5, truth.shape)
    fit = weighted(runner, rng.normal(truth, 0.7 * s), s, noise="gene")
    assert fit.embedding.shape[1] == 2
    assert fit.trace.converged


@MODELS
def test_logged_counts_keep_about_their_planted_rank(runner, model):
    """The log of small counts bends the three factors, and depth adds one."""
    assert 3 <= model(runner, counts(500, 300)).embedding.shape[1] <= 7


@MODELS
def test_variance_explained_counts_observed_values_only(runner, caplog, model):
    """A third of the genes have five values, through which loadings without a prior pass exactly."""
    x = planted(80, 60, [1] * 4, noise=1, missing=0.3)[1]
    x[5:, :20], x[:5, :20] = np.nan, np.random.default_rng(1).normal(size=(5, 20))
    fit = model(runner, x, rank=4)
    where_observed = np.where(np.isnan(x), np.nan, fitted(fit))
    expected = np.nanvar(where_observed, axis=0).sum() / np.nanvar(x, axis=0).sum()
    assert fit.variance_ratio.sum() == pytest.approx(expected, rel=1e-4)
    assert expected < 0.9
    assert ("20 genes have at most 5 observed values" in caplog.text) == (model is ppca)


@MODELS
@pytest.mark.parametrize("missing", [0, 0.1])
def test_few_cells_and_many_genes(runner, model, missing):
    assert model(runner, planted(20, 2000, [1, 1, 1], missing=missing)[1]).embedding.shape[1] == 3


@MODELS
@pytest.mark.parametrize("rank", [None, 12])
def test_factors_far_below_the_first_are_found_among_gaps(runner, model, rank):
    truth, x, _ = planted(300, 100, 0.6 ** np.arange(12), noise=0.001, missing=0.3)
    fit = model(runner, x, rank=rank)
    assert fit.embedding.shape[1] == 12
    assert rms(fitted(fit) - truth) < 0.001


@MODELS
@pytest.mark.parametrize("missing", [0, 0.3])
def test_data_without_noise_is_fitted_exactly(runner, model, missing):
    truth, x, _ = planted(100, 40, [1] * 4, noise=0, missing=missing)
    fit = model(runner, x)
    assert fit.embedding.shape[1] == 4
    assert_allclose(fitted(fit), truth, atol=1e-4)


@MODELS
@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize("noise", [0.5, np.geomspace(0.2, 2, 60)])
def test_noise_alone_is_called_noise(runner, caplog, model, missing, noise):
    assert model(runner, planted(200, 60, [0], noise=noise, missing=missing)[1]).embedding.shape[1] == 2
    assert "no structure" in caplog.text


@pytest.mark.parametrize("options", [{"penalty": 2}, {"solver": "em"}])
def test_a_fixed_penalty_takes_its_rank_from_the_variational_form(runner, options):
    assert weighted(runner, planted(150, 60, [1] * 5, missing=0.1)[1], **options).embedding.shape[1] == 5


@MODELS
def test_a_rank_asked_for_is_given_on_principal_axes(runner, model):
    fit = model(runner, planted(300, 200, [1, 0.5], missing=0.1)[1], rank=8)
    assert np.linalg.matrix_rank(fit.embedding) == 8
    assert_allclose(fit.axes.T @ fit.axes, np.eye(8), atol=1e-10)
    assert_allclose(np.cov(fit.embedding.T), np.diag(fit.variance), atol=1e-4)
    assert (np.diff(fit.variance) < 0).all()
    assert fit.variance_ratio.sum() == pytest.approx(1.25 / 1.5, abs=0.04)


@pytest.mark.parametrize("model", [weighted, ppca])
@pytest.mark.parametrize("batched", [False, True])
def test_a_start_on_a_sample_reaches_the_same_fit(runner, monkeypatch, model, batched):
    x = planted(1600, 60, [1, 0.5, 0.2], missing=0.1)[1]
    options = {"batch": np.arange(1600) % 3} if batched else {}
    expected = model(runner, x, **options)
    monkeypatch.setattr(problem, "_SAMPLE_CELLS", 300)
    fit = model(runner, x, **options)
    assert fit.rank == expected.rank == 3
    assert 0 < rms(fit.embedding - expected.embedding) < 0.01 * rms(expected.embedding)
