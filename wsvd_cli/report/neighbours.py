"""Distances among some thousands of cells, by brute force."""

import numpy as np

from wsvd_cli.engine.source import Array

NEIGHBOURS = 15
_ROWS = 256  # of distances at a time
_KMEANS_STEPS, _MOST_STATES, _CELLS_PER_STATE = 10, 20, 100


def squared_distances(points: Array, others: Array) -> Array:
    """Each point's to each of the others, less its own squared length, which does not change their order."""
    distances = points @ (-2 * others.T)
    distances += np.vecdot(others, others)
    return distances


def nearest(points: Array) -> Array:
    """Each point's nearest other points, in no order."""
    count, points = min(NEIGHBOURS, len(points) - 1), (points - points.mean(axis=0)).astype(np.float32)
    found = np.empty((len(points), count), np.int64)
    for top in range(0, len(points), _ROWS):
        distances = squared_distances(points[top : top + _ROWS], points)
        np.fill_diagonal(distances[:, top:], np.inf)
        found[top : top + _ROWS] = distances.argpartition(count - 1, axis=1)[:, :count]
    return found


def cell_states(points: Array) -> Array:
    """Each point's k-means cluster, numbered from 0 without gaps. The points must be in random order."""
    centres = points[: np.clip(len(points) // _CELLS_PER_STATE, 4, _MOST_STATES)]
    for _ in range(_KMEANS_STEPS):
        _, cluster = np.unique(squared_distances(points, centres).argmin(axis=1), return_inverse=True)
        members = np.arange(cluster.max() + 1)[:, None] == cluster
        centres = (members / members.sum(axis=1, keepdims=True)) @ points
    return cluster
