"""How unlike the reference each new cell is.

Each sign of novelty is a standard score. It is averaged over the cell's neighbours among the new cells,
since a new type shows in all of its cells and noise does not. A cell is then judged twice:

1. Against the other new cells, which share its batch. Its nearest reference cells should have no much
   closer matches among them, and it should fit the model about as well as they do.
2. Against the reference alone, with more room, for when most new cells are novel or there are few.
"""

from functools import partial

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.models.mapping.comparison import Comparison
from wsvd_cli.models.mapping.neighbours import covering, nearest, nearest_on, patches

THRESHOLD = 1.0

_SAMPLE = 4096  # cells of either side that the other is compared with
_NEAREST, _POOLED = 5, 10
_SPARSEST = 0.9  # the quantile at which the spacing is capped, or a few stray cells would vouch for a type
_DENSER = 0.85  # a match counts as no closer than this share of the spacing, since a type may be enriched
_SHALLOW = 0.2  # below this depth distances count for less, as cells then fall between the types
_PATCH = 2048  # cells among which neighbours are sought
_REACH = 1.5  # a neighbour lies within this many times either cell's distance from the reference
_SHARED = 0.3  # the share of a score's variance that averaging over neighbours does not remove
_USUAL = 0.4  # the quantile of the new cells that stands for those of known types
_BATCH_DISTANCE, _BATCH_MISFIT = 0.5, 3.0  # the most that a batch is taken to add to these scores
_AMONG_NEW, _ALONE = 2.2, 2.6  # the mean score at which each judgement flags a cell
_MOST_MISFIT = 5.0  # that counts in the second, or a large batch effect would be enough
_GROSS_MISFIT = 6.0  # flags a cell by itself, whatever its neighbours are like
_REMOTE = 5.0  # as does this distance from the model's states, in a cell and its neighbours
_NEW_BATCH = 1.15  # raises these limits


def novelty(runner: Runner, both: Comparison, misfit: Array) -> Array:
    """Above `THRESHOLD` for a novel cell.

    `misfit` holds the model's standard scores: of the residuals, and perhaps of the distance from its states.
    """
    distance, ratios = _distances(runner, both.cells, both.reference)
    if both.depth is not None:
        ratios *= (both.depth / _SHALLOW).clip(max=1)[:, None]
    pooled, count = _pooled(runner, both.cells, distance, np.column_stack([ratios, misfit])), misfit.shape[1]
    usual = np.quantile(pooled, _USUAL, axis=0).clip(-2, [_BATCH_DISTANCE] * 2 + [_BATCH_MISFIT] * count)
    spread = np.hypot(1, (usual - _BATCH_DISTANCE).clip(0))  # a batch hits the types unevenly
    beyond = (pooled - usual) / spread
    among_new = np.average(beyond.clip(0), axis=1, weights=[1, 2] + [1] * count)
    alone = pooled - usual.clip(0) * both.shifted
    remote = alone[:, 3:].max(axis=1, initial=0)
    alone = (alone[:, 0] + alone[:, 2:].clip(max=_MOST_MISFIT).sum(axis=1)) / (1 + count)
    gross = ((misfit - usual[2:].clip(0)) / spread[2:]).max(axis=1, initial=0)
    score = np.max([among_new / _AMONG_NEW, alone / _ALONE, gross / _GROSS_MISFIT, remote / _REMOTE], axis=0)
    return (score / (_NEW_BATCH if both.shifted else 1)).astype(np.float32)


def _distances(runner: Runner, points: Array, reference: Array) -> tuple[Array, Array]:
    """Each cell's distance from its nearest reference cells, and two standard scores of it.

    The first compares it with their distance from their own neighbours, and the second with that from the
    new cells. The reference's own cells, each left out in turn, give the standard.
    """
    reference = reference[covering(runner, reference, _SAMPLE)]
    own, apart = (
        part[:, len(reference) > 1 :] for part in nearest_on(runner, reference, reference, _POOLED + 1)
    )
    tiny = 1e-3 * reference.std() + 1e-6
    own_distance = apart[:, :_NEAREST].mean(axis=1) + tiny
    spacing = own_distance.clip(max=np.quantile(own_distance, _SPARSEST))
    found, apart = nearest_on(runner, points, reference, _POOLED)
    distance = apart[:, :_NEAREST].mean(axis=1) + tiny
    back = nearest_on(runner, reference, points[covering(runner, points, len(reference))], _NEAREST)[1]
    scales = spacing, np.maximum(back.mean(axis=1), _DENSER * spacing)
    ratios = np.log(np.column_stack([distance / scale[found].mean(axis=1) for scale in scales]))
    standard = np.log(own_distance / spacing[own].mean(axis=1))
    return distance, (ratios - np.median(standard)) / (standard.std() + 0.01)


def _pooled(runner: Runner, points: Array, distance: Array, scores: Array) -> Array:
    pooled, parts = np.empty_like(scores), list(patches(points, _PATCH))
    for rows, part in zip(parts, runner.map(partial(_pool, points, distance, scores), parts), strict=True):
        pooled[rows] = part
    return pooled


def _pool(points: Array, distance: Array, scores: Array, rows: Array) -> Array:
    """The mean score of each cell and its neighbours, over that mean's standard deviation."""
    found, apart = nearest(points[rows], points[rows], _POOLED + 1)
    near = apart <= _REACH * np.minimum(distance[rows, None], distance[rows[found]])
    near[:, 0] = True
    count = near.sum(axis=1, keepdims=True)
    return np.vecmat(near, scores[rows[found]]) / count / np.sqrt(_SHARED + (1 - _SHARED) / count)
