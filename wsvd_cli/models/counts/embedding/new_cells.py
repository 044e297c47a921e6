"""New cells in a fit's embedding."""

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.models.counts.embedding import profiles
from wsvd_cli.models.counts.embedding.embedder import Embedder, Measured, fill, shifts
from wsvd_cli.models.counts.likelihood.parameters import FACTORS, Genes
from wsvd_cli.models.counts.problem import Problem
from wsvd_cli.models.mapping.batches import Anchors

_RUN = 256  # cells
_STANDARD = 1024  # anchors, to which remoteness is scaled
_REMOTE = 1.5  # cells that a shift leaves this remote differ by more than their batch


def measure_new(
    problem: Problem, embedder: Embedder, genes: Genes, rows: Array, cell_params: Array
) -> Measured:
    """The cells' coordinates. Their `genes` are the embedder's `rows`; the others are predicted."""
    runner, blocks = problem.runner, problem.blocks
    mix, own_offsets = profiles.split_offsets(genes, embedder.weight[rows])
    if alignment := embedder.alignment:
        own_offsets[: len(alignment.common)] *= alignment.real_share
    shared = profiles.Profiler.of(genes, embedder.mean[rows], own_offsets), embedder.axes[rows]
    cells = Measured.of(runner.sweep(blocks, profiles.measure, shared, runner.split(blocks, cell_params))[1])
    if len(absent := np.setdiff1d(np.arange(len(embedder.mean)), rows)):
        uncentred = (
            cell_params + np.pad(mix, ((0, 0), (0, 1)))[problem.inputs.batch] if len(mix) else cell_params
        )
        _add_predicted(runner, cells.coordinates, embedder, absent, uncentred)
    cells.unshrink(runner, cell_params[FACTORS], embedder.unshrink)
    return cells


def align_new(
    runner: Runner, embedder: Embedder, cells: Measured, batch: Array, n_known: int
) -> tuple[Measured, bool]:
    """The cells without their batches' shifts, and whether a new batch had one.

    Batches from `n_known` on are new. So may be the cells that claim the only batch of a reference.
    """
    points, new, shifted = cells.coordinates.copy(), batch >= n_known, False
    if embedder.alignment and not new.all():
        points[~new] -= shifts(runner, embedder.alignment, points[~new], batch[~new])
    if len(unaligned := np.unique(batch[new] if embedder.alignment else batch)):
        anchors = Anchors.of(embedder.anchors, embedder.sphere)
    for code in unaligned:
        rows = np.flatnonzero(batch == code)
        if (shift := anchors.shift(runner, points[rows], declared=code >= n_known)) is None:
            continue
        moved = Measured(points[rows] - shift, cells.information[rows])
        if (
            np.median(remoteness(runner, embedder, moved.rows(slice(None, None, len(rows) // _RUN + 1))))
            < _REMOTE
        ):
            points[rows], shifted = moved.coordinates, True
    return Measured(points, cells.information), shifted


def remoteness(runner: Runner, embedder: Embedder, aligned: Measured) -> Array:
    """The log Mahalanobis distance to the likeliest state, under the cell's noise, as a standard score."""
    whiten, states = np.linalg.inv(embedder.noise_root), embedder.states

    def distances(cells: Measured) -> Array:
        def run(top: int) -> Array:
            points, information = cells.rows(slice(top, top + _RUN))
            log_density, pull = states.log_density(points @ whiten, 1 / information)
            best = log_density.argmax(axis=0)
            variances = states.variances[best] + 1 / information[:, None]
            return np.vecdot(pull[best, :, np.arange(len(best))] ** 2, variances)

        return np.log(np.concatenate(list(runner.map(run, range(0, len(cells.information), _RUN)))) + 1e-3)

    every = slice(None, None, len(embedder.anchors) // _STANDARD + 1)
    standard = distances(Measured(embedder.anchors, embedder.anchor_information).rows(every))
    return (distances(aligned) - np.median(standard)) / (standard.std() + 0.01)


def _add_predicted(
    runner: Runner, points: Array, embedder: Embedder, rows: Array, cell_params: Array
) -> None:
    """Add what the genes `rows` would to the coordinates, were their rates as the factors predict."""
    profiler = profiles.unobserved(embedder.intercept[rows], embedder.loadings[rows], embedder.mean[rows])
    shared = profiler, embedder.axes[rows]

    def completed(run: slice) -> Array:
        cells = cell_params[run]
        _, found = profiles.measure(profiles.without_counts(len(cells), len(rows)), cells, shared)
        return points[run] + found["coordinates"][0]

    fill(runner, points, completed)
