import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial import cKDTree
from scipy.special import softmax

from tests.models.counts.cases import distance, fit, linear, planted, project
from wsvd_cli.models.counts.embedding.states import States
from wsvd_cli.models.counts.likelihood.block import Block
from wsvd_cli.models.counts.likelihood.parameters import Genes
from wsvd_cli.models.geometry import k_means, sample_cells


def purity(points, labels):
    return (labels[cKDTree(points).query(points, 16)[1][:, 1:]] == labels[:, None]).mean()


def test_profiles_are_logs_of_the_gamma_posteriors_means():
    rng = np.random.default_rng(0)
    y, batch, offset = rng.poisson(1.0, (200, 150)).astype(float), np.arange(200) % 2, rng.normal(size=200)
    y[0, 0] = 900
    u, v, a = rng.normal(size=(200, 3)), rng.normal(0, 0.3, (150, 3)), rng.normal(size=200)
    b, log_pseudo, offsets = rng.normal(size=(150, 1)), rng.normal(size=(150, 1)), rng.normal(size=(2, 150))
    sigma2 = rng.uniform(0.1, 3, 150)
    block = Block.prepare(y, offset, batch, np.empty((200, 0)), position=np.arange(150), n_batches=2)
    fitted = block.predictor(np.column_stack([u, a]), Genes(b, v, offsets, sigma2))
    pseudo = block.predictor(offset[:, None], Genes(log_pseudo, v[:, :0], offsets / 2, sigma2))
    runs = [(profile.copy(), weight) for profile, weight in block.counts.profiles(fitted, pseudo)]
    profile, weight = map(np.concatenate, zip(*runs, strict=True))

    mean = np.exp(a[:, None] + b.T + u @ v.T + offsets[batch])
    rate = stats.gamma(1 / sigma2 + y, scale=1 / (1 / (sigma2 * mean) + 1)).mean()
    expected = np.log1p(rate / np.exp(offset[:, None] + log_pseudo.T + offsets[batch] / 2))
    assert_allclose(profile, expected, rtol=1e-4, atol=1e-6)
    assert_allclose(weight, (mean / (1 + sigma2 * mean)).sum(axis=1), rtol=1e-4)


def noisy_clusters(cells=3000):
    rng = np.random.default_rng(0)
    labels, information = np.arange(cells) % 3, rng.uniform(0.3, 3, cells)
    truth = rng.normal(0, 3, (3, 5))[labels] + rng.normal(size=(cells, 5)) * [1.5, 1, 0.3, 0.3, 0.3]
    seen = truth + rng.normal(size=truth.shape) / np.sqrt(information)[:, None]
    return truth, np.float32(seen), np.float32(information), np.eye(3, dtype=np.float32)[labels]


def test_the_posterior_mean_is_that_of_the_dense_formula(runner):
    _, points, information, shares = noisy_clusters(300)
    states = States.fit(runner, points, information, shares)
    covariances = (states.axes.mT * states.variances[:, None]) @ states.axes
    for point, t, found in zip(points, information, states.posterior_mean(points, information), strict=True):
        parts = list(zip(states.centres, covariances, covariances + np.eye(5) / t, strict=True))
        logs = np.log(states.weights) + [stats.multivariate_normal(m, c).logpdf(point) for m, _, c in parts]
        means = [m + prior @ np.linalg.solve(c, point - m) for m, prior, c in parts]
        assert_allclose(found, softmax(logs / 2) @ means, atol=5e-3)


def test_states_are_found_without_their_cells_noise(runner):
    truth, points, information, shares = noisy_clusters()
    states = States.fit(runner, points, information, shares)
    assert_allclose(np.diag(states.pooled), [2.25, 1, 0.09, 0.09, 0.09], atol=0.15)
    assert distance(states.posterior_mean(points, information), truth) < 0.7 * distance(points, truth)


def test_a_type_with_one_marker_of_its_own_is_found(runner):
    labels, own = np.arange(1500) % 5, np.zeros((1500, 60))
    own[np.arange(1500), labels] = 3
    found = fit(runner, planted(1500, 60, [0.4, 0.3], level=0, extra=own).y, rank=8)
    assert purity(found.embedding, labels) > 0.8


def test_shallow_cells_stay_with_their_type(runner):
    rng = np.random.default_rng(0)
    labels = np.arange(2000) % 8
    y = planted(2000, 400, [0.1], level=-2.5, depth=0.7, extra=rng.normal(0, 0.7, (8, 400))[labels]).y
    found = fit(runner, y, min_counts=1)
    used = found.cells_used
    assert purity(found.embedding[used], labels[used]) > purity(linear(found)[used], labels[used]) + 0.01


def test_a_continuum_gets_no_gaps(runner):
    rng = np.random.default_rng(0)
    place = rng.random((2000, 2))
    smooth = 0.6 * np.cos(place @ rng.normal(0, 3, (2, 400)) + rng.uniform(0, 7, 400))
    embedding = fit(runner, planted(2000, 400, [], level=-0.5, extra=smooth).y).embedding
    steps = np.linalg.norm(embedding[cKDTree(place).query(place, 16)[1][:, 1:]] - embedding[:, None], axis=2)
    assert np.percentile(steps, 99) < 3 * np.median(steps)


@pytest.mark.parametrize("rank", [None, 2, 7])
def test_the_embedding_is_in_standard_form(runner, rank):
    y = planted(400, 200, [0.5, 0.4, 0.3]).y
    found = fit(runner, y, rank=rank)
    width = found.embedding.shape[1]
    assert width == rank if rank else found.rank <= width < found.rank + 10  # noise earns no axis
    assert_allclose(found.axes.T @ found.axes, np.eye(width), atol=1e-5)
    assert_allclose(np.cov(found.embedding.T), np.diag(found.variance), atol=1e-4 * found.variance[0])
    logs = np.log1p(y / y.sum(axis=1, keepdims=True) * 400)
    assert np.corrcoef(logs @ found.axes[:, 0], found.embedding[:, 0])[0, 1] > 0.9


def test_cells_outside_the_sample_are_placed_like_those_in_it(runner, monkeypatch):
    monkeypatch.setattr("wsvd_cli.models.counts.embedding.embedder._SAMPLE", 300)
    y = planted(900, 150, [0.5, 0.4, 0.3]).y
    found = fit(runner, y)
    assert distance(project(runner, y, found).embedding, found.embedding) < 0.02


def test_groups_hardly_move_with_the_points():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(2000, 10)).astype(np.float32)
    nudged = points + np.float32(1e-3 * rng.normal(size=points.shape))
    assert (k_means(points, 30, 6).argmax(axis=1) == k_means(nudged, 30, 6).argmax(axis=1)).mean() > 0.97


def test_a_sample_takes_all_of_a_small_batch():
    batch = np.repeat([0, 1, 2], [5000, 50, 3000])
    assert np.bincount(batch[sample_cells(batch, 1050)]).tolist() == [500, 50, 500]
