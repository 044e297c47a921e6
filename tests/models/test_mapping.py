import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression

from wsvd_cli.models.geometry import softmax
from wsvd_cli.models.mapping import labels
from wsvd_cli.models.mapping.batches import Anchors
from wsvd_cli.models.mapping.comparison import Comparison
from wsvd_cli.models.mapping.neighbours import covering, nearest, patches
from wsvd_cli.models.mapping.novelty import THRESHOLD, novelty

WIDTH = 12
CENTRES = 10 * np.eye(WIDTH, dtype=np.float32)


def drawn(sizes, seed, centres=CENTRES):
    types = np.repeat(np.arange(len(sizes)), sizes)
    return centres[types] + np.random.default_rng(seed).normal(size=(len(types), WIDTH)).astype("f"), types


@pytest.mark.parametrize("n_others", [1, 7, 100, 3001])
def test_the_neighbours_are_exact(n_others):
    points, others = (1000 + drawn([size], seed)[0] for seed, size in enumerate([300, n_others]))
    found, distances = nearest(points, others, 10)
    exact = cdist(points, others)
    np.testing.assert_allclose(distances, np.sort(exact)[:, :10], rtol=1e-3)
    np.testing.assert_allclose(np.take_along_axis(exact, found, 1), distances, rtol=1e-3)


def test_patches_hold_every_point_once_and_keep_a_rare_type_together():
    points, types = drawn([3000, 3000, 20], 0)
    parts = list(patches(points, 500))
    assert max(map(len, parts)) <= 500
    assert sorted(np.concatenate(parts)) == list(range(len(points)))
    assert max(np.count_nonzero(types[part] == 2) for part in parts) >= 6
    assert sum(map(len, patches(np.zeros((2000, 1), "f"), 500))) == 2000


def test_a_large_reference_keeps_its_rare_types(runner):
    reference, types = drawn([100_000, 100_000, 60], 0)
    assert np.count_nonzero(types[covering(runner, reference, 4096)] == 2) >= 10
    cells, types = drawn([200, 200, 50, 50], 1)
    flagged = novelty(runner, Comparison(cells, reference, False), np.empty((500, 0))) > THRESHOLD
    assert flagged[types < 3].mean() < 0.03
    assert flagged[types == 3].all()


def test_a_new_type_moves_with_its_batch_and_not_onto_its_neighbour(runner):
    centres = np.vstack([CENTRES[:3], CENTRES[0] + CENTRES[5] * 0.7])
    effect = 4 * np.eye(WIDTH, dtype="f")[9]
    cells, types = drawn([200, 200, 200, 300], 1, centres)
    anchors = Anchors.of(drawn([400, 300, 100], 0)[0], np.asarray)
    shift = anchors.shift(runner, cells + effect, declared=False)
    for own in range(4):
        assert np.linalg.norm(shift[types == own].mean(axis=0) - effect) < 1.2
    assert anchors.shift(runner, cells, declared=False) is None


def test_a_lone_type_is_moved_only_if_declared_a_batch_and_near(runner):
    anchors, cells = Anchors.of(drawn([400, 300, 300], 0)[0], np.asarray), drawn([200], 1)[0]
    near, far = (cells + size * np.eye(WIDTH, dtype="f")[9] for size in (3, 12))
    assert anchors.shift(runner, near, declared=False) is None
    assert anchors.shift(runner, near, declared=True)[:, 9].mean() == pytest.approx(3, abs=0.6)
    assert anchors.shift(runner, far, declared=True) is None


def test_the_regression_is_scikit_learns():
    points, types = drawn([200, 100, 50], 0, CENTRES / 5)
    weight = np.random.default_rng(0).uniform(0.5, 2, len(types)).astype("f")
    ours = softmax(points @ labels._regress(points, np.eye(3, dtype="f")[types], weight))
    theirs = LogisticRegression(fit_intercept=False, tol=1e-8).fit(points, types, weight)
    np.testing.assert_allclose(ours, theirs.predict_proba(points), atol=0.01)


def test_the_confidence_is_bayes_posterior_under_the_new_shares(runner):
    centres, shares = CENTRES[:2] / 7, np.array([0.1, 0.9])
    (reference, codes), cells = drawn([3000, 1000], 0, centres), drawn([200, 1800], 1, centres)[0]
    both = Comparison(cells, reference, False)
    found, confidence = labels.transfer(runner, both, codes, np.zeros(len(cells)))
    exact = softmax(np.log(shares) - cdist(cells, centres, "sqeuclidean") / 2)
    assert np.abs(confidence - exact[np.arange(len(cells)), found]).mean() < 0.04
