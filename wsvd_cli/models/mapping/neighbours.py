"""Nearest neighbours among some thousands of cells, and ways to cut a million down to that."""

from collections.abc import Iterator

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Runner

_ENTRIES = 2**19  # distances at a time
_BIN = 16
_TASK = 2048  # cells
_SEEDS = 256


def nearest(points: Array, others: Array, count: int) -> tuple[Array, Array]:
    """Each point's nearest `others`, nearest first, and their distances. There may be fewer than `count`.

    The others are dealt into bins. The nearest lie in the bins whose minima are least, so few need sorting.
    """
    count, centre = min(count, len(others)), others.mean(axis=0)
    n_bins = max(-(-len(others) // _BIN), count)
    table = np.zeros((others.shape[1] + 1, n_bins * _BIN), np.float32)
    table[-1] = np.finfo(np.float32).max
    table[:, : len(others)] = np.vstack([-2 * (others - centre).T, np.square(others - centre).sum(axis=1)])
    found, step = np.empty((len(points), count), np.intp), max(_ENTRIES // table.shape[1], 1)
    distances = np.empty(found.shape, np.float32)
    for top in range(0, len(points), step):
        run = (points[top : top + step] - centre).astype(np.float32)
        squares = np.column_stack([run, np.ones(len(run), np.float32)]) @ table
        bins = squares.reshape(-1, _BIN, n_bins).min(axis=1).argpartition(count - 1)[:, :count]
        candidates = (bins[:, :, None] + n_bins * np.arange(_BIN)).reshape(len(run), -1)
        squares = np.take_along_axis(squares, candidates, 1)
        best = squares.argsort()[:, :count]
        found[top : top + step] = np.take_along_axis(candidates, best, 1)
        distances[top : top + step] = np.take_along_axis(squares, best, 1) + np.vecdot(run, run)[:, None]
    return found, np.sqrt(distances.clip(0))


def nearest_on(runner: Runner, points: Array, others: Array, count: int) -> tuple[Array, Array]:
    """The same on the runner's threads."""
    found = runner.map(lambda rows: nearest(points[rows], others, count), tasks(len(points)))
    indices, distances = map(np.concatenate, zip(*found, strict=True))
    return indices, distances


def tasks(n_cells: int) -> list[slice]:
    """Runs of cells, each enough for one thread at a time."""
    return [slice(top, top + _TASK) for top in range(0, n_cells, _TASK)]


def covering(runner: Runner, points: Array, count: int) -> Array:
    """At most `count` of the points, in their order. Those far from the crowd are the likeliest, so that
    rare types keep some cells."""
    if len(points) <= count:
        return np.arange(len(points))
    rng = np.random.default_rng(0)
    seeds = rng.choice(len(points), min(_SEEDS, count), replace=False)
    distance = nearest_on(runner, points, points[seeds], 1)[1][:, 0]
    weight = 1 + np.minimum(distance / (np.median(distance) + 1e-20), 4) ** 4
    return np.sort((rng.standard_exponential(len(points)) / weight).argpartition(count)[:count])


def patches(points: Array, size: int) -> Iterator[Array]:
    """Groups of at most `size` points that lie together, by cutting across each part's longest axis."""
    parts = [np.arange(len(points))]
    while parts:
        if len(rows := parts.pop()) <= size:
            yield rows
            continue
        some = points[rows[:: len(rows) // size]]
        along = points[rows] @ np.linalg.eigh(np.atleast_2d(np.cov(some.T)))[1][:, -1].astype(points.dtype)
        cut = np.clip(np.count_nonzero(along < along.mean()), len(rows) // 8, len(rows) - len(rows) // 8)
        parts += np.split(rows[along.argpartition(cut)], [cut])
