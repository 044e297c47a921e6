import numpy as np
from scipy import optimize, spatial
from sklearn.manifold import trustworthiness

from wsvd_cli.report.neighbours import nearest
from wsvd_cli.report.umap import fuzzy_graph, umap


def test_the_graph_is_the_one_that_the_paper_defines():
    points = np.random.default_rng(0).normal(size=(80, 5)) * 1e-3
    directed = np.zeros((80, 80))
    for cell, distances in enumerate(spatial.distance.cdist(points, points)):
        closest = np.argsort(distances)[1:16]
        excess = distances[closest] - distances[closest[0]]
        scale = optimize.brentq(lambda s, e=excess: np.exp(-e / s).sum() - np.log2(16), 1e-9, 1)
        directed[cell, closest] = np.exp(-excess / scale)
    expected = 1 - (1 - directed) * (1 - directed.T)
    np.testing.assert_allclose(fuzzy_graph(points, nearest(points)).toarray(), expected, atol=1e-4)


def test_groups_that_the_first_two_components_hide_come_apart():
    rng = np.random.default_rng(1)
    group = rng.integers(5, size=600)
    points = np.hstack([rng.normal(size=(600, 2)), 6 * np.eye(5)[group] + rng.normal(size=(600, 5))])
    layout = umap(points, nearest(points))
    closest = spatial.KDTree(layout).query(layout, 6)[1]
    assert np.mean(group[closest] == group[:, None]) > 0.98
    assert trustworthiness(points, layout) > 0.95
    np.testing.assert_array_equal(umap(points, nearest(points)), layout)


def test_identical_cells_get_finite_places():
    points = np.zeros((3, 1), np.float32)
    assert np.isfinite(umap(points, nearest(points))).all()
