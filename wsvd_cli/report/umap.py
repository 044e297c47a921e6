"""UMAP (McInnes, Healy and Melville 2018) of a few thousand cells, with the curve 1 / (1 + d²).

umap-learn spends far longer compiling, in every process, than the whole report takes.
"""

import numpy as np
from scipy import sparse

from wsvd_cli.engine.jit import helper, kernel
from wsvd_cli.engine.source import Array

_EPOCHS = 250
_REPULSIONS = 5  # for each attraction


def umap(points: Array, neighbours: Array) -> Array:
    """Two coordinates for each of three or more rows, starting from the first two columns."""
    graph = fuzzy_graph(points, neighbours).tocoo()
    layout = np.random.default_rng(0).normal(0, 0.01, (len(points), 2))
    start = points[:, :2] - points[:, :2].mean(axis=0)
    layout[:, : start.shape[1]] += 10 * start / (np.abs(start).max() or 1)
    _descend(layout, graph.row.astype(np.int64), graph.col.astype(np.int64), graph.data)
    return layout


def fuzzy_graph(points: Array, neighbours: Array) -> sparse.csr_array:
    """The probability that two cells are joined, by either being among the other's nearest."""
    distances = np.linalg.norm(points[neighbours] - points[:, None], axis=2).astype(np.float64)
    excess, count = distances - distances.min(axis=1, keepdims=True), neighbours.shape[1]
    excess /= np.maximum(excess.max(axis=1, keepdims=True), 1e-30)
    # Bisect for the log of each cell's length scale, at which its weights add up to log₂ of their number.
    log_scale = np.zeros((len(points), 1))
    for halving in range(20):
        weights = np.exp(-excess / np.exp(log_scale))
        log_scale -= np.sign(weights.sum(axis=1, keepdims=True) - np.log2(count + 1)) * 8 / 2**halving
    offsets = np.arange(0, weights.size + 1, count)
    directed = sparse.csr_array((weights.ravel(), neighbours.flatten(), offsets), shape=(len(points),) * 2)
    return directed + directed.T - directed * directed.T


@kernel
def _descend(layout: Array, heads: Array, tails: Array, weights: Array) -> None:
    """Visit each edge in proportion to its weight: pull its ends together, push one from random cells."""
    random = 1
    for epoch in range(_EPOCHS):
        rate = 1 - epoch / _EPOCHS
        for edge in range(len(weights)):
            if int((epoch + 1) * weights[edge]) == int(epoch * weights[edge]):
                continue
            cell, other = heads[edge], tails[edge]
            x, y = layout[cell, 0] - layout[other, 0], layout[cell, 1] - layout[other, 1]
            pull = 2 / (1 + x * x + y * y)
            _move(layout, cell, -pull * x, -pull * y, rate)
            _move(layout, other, pull * x, pull * y, rate)
            for _ in range(_REPULSIONS):
                random = (random * 1664525 + 1013904223) & 0xFFFFFFFF
                other = random * len(layout) >> 32
                x, y = layout[cell, 0] - layout[other, 0], layout[cell, 1] - layout[other, 1]
                push = 2 / ((0.001 + x * x + y * y) * (1 + x * x + y * y))
                _move(layout, cell, push * x, push * y, rate)


@helper
def _move(layout: Array, cell: int, x: float, y: float, rate: float) -> None:
    layout[cell, 0] += rate * min(max(x, -4.0), 4.0)
    layout[cell, 1] += rate * min(max(y, -4.0), 4.0)
