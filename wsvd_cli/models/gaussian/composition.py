"""Tell a batch's own offsets from a difference in its mix of cells.

The fit learns the loadings within batches, and its offsets take most of each batch's mean difference. But a
batch with more of one type of cell differs along the loadings, and that part belongs to the factors. Moving
it there changes no fitted value.
"""

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.models.gaussian.solver.genes import Genes
from wsvd_cli.models.gaussian.solver.layout import CELL_PARAMS

_SAMPLE_CELLS = 2000  # among which neighbours are matched
_LEAST_CELLS = 10  # of a batch in that sample
_NEIGHBOURS = 3
_MAX_STEPS = 8


def composition(genes: Genes, factors: Array, batch: Array) -> Array:
    """What to add to the factors of each batch's cells, and so to take out of its offsets."""
    shift = _along_the_loadings(genes, factors, batch)
    most = max(_SAMPLE_CELLS // len(shift), _LEAST_CELLS)
    members = np.split(np.argsort(batch, kind="stable"), np.bincount(batch).cumsum()[:-1])
    enough = [cells for cells in members if len(cells) >= _LEAST_CELLS][: _SAMPLE_CELLS // _LEAST_CELLS]
    if len(enough) > 1:
        sample = np.concatenate([cells[:: -(-len(cells) // most)] for cells in enough])
        present, place = np.unique(batch[sample], return_inverse=True)
        metric = np.linalg.qr(genes.loadings, mode="r").T
        shift[present] += _matching_shift(factors[sample] + shift[batch[sample]], place, metric)
    return shift


def _along_the_loadings(genes: Genes, factors: Array, batch: Array) -> Array:
    """Regress each batch's whole difference on the loadings, and keep what chance does not explain."""
    assert genes.offsets is not None
    offsets, design = genes.offsets, genes.mean[CELL_PARAMS]
    sizes = np.bincount(batch, minlength=len(offsets.mean))
    centres = np.stack([np.bincount(batch, column, len(sizes)) for column in factors.T], axis=1)
    centres /= np.maximum(sizes, 1)[:, None]
    present, weights = np.flatnonzero(sizes), (offsets.variance < offsets.prior) / genes.sigma2
    fits = [_regress(design, offsets.mean[b] + genes.loadings @ centres[b], weights[b]) for b in present]
    estimates, errors = (np.array(part)[:, : genes.rank] for part in zip(*fits, strict=True))
    estimates -= np.average(estimates, axis=0, weights=1 / errors)
    between = np.maximum((estimates**2).sum(axis=0) / max(len(present) - 1, 1) - np.median(errors, axis=0), 0)
    shift = np.zeros_like(centres)
    shift[present] = estimates * between / (between + errors) - centres[present]
    return shift


def _regress(design: Array, values: Array, weights: Array) -> tuple[Array, Array]:
    """Weighted least squares: the coefficients and their variances."""
    gram = design.T @ (design * weights[:, None])
    inverse = np.linalg.inv(gram + np.eye(len(gram)) * (1e-9 * np.trace(gram) + 1e-30))
    coefficients = inverse @ (design.T @ (weights * values))
    scale = weights @ (values - design @ coefficients) ** 2 / max(np.count_nonzero(weights) - len(gram), 1)
    return coefficients, np.diag(inverse) * max(scale, 1e-12)


def _matching_shift(factors: Array, batch: Array, metric: Array) -> Array:
    """A batch effect may lie along the loadings too, and then even alike cells of two batches are apart.

    So close the mean difference between mutual nearest neighbours (Haghverdi and colleagues, 2018), as far as
    it is beyond chance. A cell is in several pairs, which inflates the F statistic about that much.
    """
    indicators, same = np.eye(batch.max() + 1), batch[:, None] == batch
    shift = np.zeros((len(indicators), factors.shape[1]))
    for _ in range(_MAX_STEPS):
        moved = factors + shift[batch]
        first, second = _mutual_neighbours(moved @ metric, same)
        design, apart = indicators[batch[first]] - indicators[batch[second]], moved[second] - moved[first]
        step = np.linalg.lstsq(design, apart)[0]
        explained = np.square(design @ step).sum(axis=0) / (len(indicators) - 1)
        statistic = np.mean(explained / (np.square(apart - design @ step).mean(axis=0) + 1e-300))
        if statistic <= 2 * _NEIGHBOURS:
            break
        shift += step * (1 - 2 * _NEIGHBOURS / statistic)
    return shift


def _mutual_neighbours(points: Array, excluded: Array) -> tuple[Array, ...]:
    points = (points / max(np.abs(points).max(), 1e-300)).astype(np.float32)
    distances = np.square(points).sum(axis=1) - 2 * points @ points.T  # less a constant in each row
    distances[excluded] = np.inf
    nearest = np.argpartition(distances, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
    first, second = np.repeat(np.arange(len(points)), _NEIGHBOURS), nearest.ravel()
    mutual = (first < second) & (nearest[second] == first[:, None]).any(axis=1)
    return first[mutual], second[mutual]
