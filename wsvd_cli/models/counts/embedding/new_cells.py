"""New cells in a fit's embedding."""

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.models.counts.embedding import profiles
from wsvd_cli.models.counts.embedding.alignment import Alignment
from wsvd_cli.models.counts.embedding.embedder import Embedder, Measured, sample_to_align, shifts
from wsvd_cli.models.counts.likelihood.parameters import FACTORS, Genes
from wsvd_cli.models.counts.problem import Problem

_TASK = 2048  # cells


def measure_new(
    problem: Problem, embedder: Embedder, genes: Genes, rows: Array, cell_params: Array
) -> Measured:
    """The cells' coordinates. Their `genes` are the embedder's `rows`; the others are predicted."""
    runner, blocks = problem.runner, problem.blocks
    mix, own_offsets = profiles.split_offsets(genes, embedder.weight[rows])
    shared = profiles.Profiler.of(genes, embedder.mean[rows], own_offsets), embedder.axes[rows]
    cells = Measured.of(runner.sweep(blocks, profiles.measure, shared, runner.split(blocks, cell_params))[1])
    if len(absent := np.setdiff1d(np.arange(len(embedder.mean)), rows)):
        uncentred = (
            cell_params + np.pad(mix, ((0, 0), (0, 1)))[problem.inputs.batch] if len(mix) else cell_params
        )
        cells.coordinates[:] += _predicted(runner, embedder, absent, uncentred, problem.inputs.offset)
    return cells.unshrunk(cell_params[FACTORS], embedder.unshrink)


def align_new(runner: Runner, embedder: Embedder, cells: Measured, batch: Array, n_known: int) -> Measured:
    """Batches from `n_known` on are new. Each is aligned to the reference, which stays where it is."""
    points, new = cells.coordinates.copy(), batch >= n_known
    if embedder.alignment and not new.all():
        points[~new] -= shifts(runner, embedder.alignment, points[~new], batch[~new])
    if new.any():
        codes, anchors = np.unique(batch[new], return_inverse=True)[1] + 1, embedder.anchors
        chosen = sample_to_align(codes, len(anchors))
        both = (
            np.vstack([anchors, points[new][chosen]]),
            np.append(np.zeros(len(anchors), int), codes[chosen]),
        )
        points[new] -= shifts(
            runner, Alignment.fit(*both, codes.max() + 1, first_fixed=True), points[new], codes
        )
    return Measured(points, cells.information)


def _predicted(runner: Runner, embedder: Embedder, rows: Array, cell_params: Array, offset: Array) -> Array:
    """What the genes `rows` would add to the coordinates, were their rates as the factors predict."""
    profiler = profiles.unobserved(embedder.intercept[rows], embedder.loadings[rows], embedder.mean[rows])
    shared = profiler, embedder.axes[rows]

    def predict(top: int) -> Array:
        cells = slice(top, top + _TASK)
        return profiles.measure(
            profiles.without_counts(offset[cells], len(rows)), cell_params[cells], shared
        )[1]["coordinates"][0]

    return np.concatenate(list(runner.map(predict, range(0, len(offset), _TASK))))
