"""A reference's labels for new cells, and the chance that each is right.

1. A multinomial regression on the embedding, and on bumps over it, is fitted with the labels weighted alike.
2. Cross-validation sets its temperature, which then rises for shallow cells and for a new batch.
3. The labels' shares among the new cells are estimated by EM, and turn its output into probabilities.
4. Those are scaled by the chance that the cell is of a known type at all.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.models.geometry import closeness, sample_cells, softmax
from wsvd_cli.models.mapping.comparison import Comparison
from wsvd_cli.models.mapping.neighbours import tasks
from wsvd_cli.models.mapping.novelty import THRESHOLD

_SAMPLE, _OF_EACH_LABEL = 8192, 30
_BUMPS = 128
_FEW_CELLS = 5  # so many earn a label half of its weight
_PENALTY = 1.0
_FOLDS, _STEPS = 3, 60
_DOUBT = 0.002  # the chance that a reference's label is wrong, for all that cross-validation can show
_NEW_BATCH, _SHALLOW = 1.1, -0.1  # the temperature's factor, and its power of a depth below the reference's
_SHARE_STEPS = 20
_FAVOUR = 0.25  # the power of its share by which a common label is favoured: 0 for balanced accuracy
_NOVELTY_WIDTH = 0.07
_FLAGGED, _SUSPECT = (
    (0.05, 0.25),
    (0, 0.35),
)  # with this share of a label's cells flagged, doubt starts earlier


def transfer(runner: Runner, both: Comparison, codes: Array, novelty: Array) -> tuple[Array, Array]:
    """Each new cell's code and its confidence. `codes` are the reference's, with −1 for no label."""
    known = np.flatnonzero(codes >= 0)
    present, codes = np.unique(codes[known], return_inverse=True)
    chosen = sample_cells(codes, max(_SAMPLE, _OF_EACH_LABEL * len(present)))
    model = _Classifier.fit(runner, both.reference[known[chosen]], codes[chosen])
    warmth = np.full(len(novelty), _NEW_BATCH if both.shifted else 1, np.float32)
    if both.depth is not None:
        warmth *= both.depth.clip(1e-3, 1) ** _SHALLOW

    def evidence(rows: Array | slice) -> Array:
        return model.log_likelihood(both.cells[rows]) / warmth[rows, None]

    some = sample_cells(np.zeros(len(novelty), int), _SAMPLE)
    log_share = np.log(_shares(evidence(some), novelty[some] <= THRESHOLD, np.bincount(codes) / len(codes)))

    def decide(rows: slice) -> tuple[Array, Array]:
        found = evidence(rows)
        best = (found + _FAVOUR * log_share).argmax(axis=1)
        return best, softmax(found + log_share)[np.arange(len(best)), best]

    best, chance = map(np.concatenate, zip(*runner.map(decide, tasks(len(novelty))), strict=True))
    return present[best], (chance * _familiar(novelty, best)).astype(np.float32)


def _familiar(novelty: Array, label: Array) -> Array:
    """The chance of a known type. Where a label has drawn many novel cells, those near the flag are too."""
    flagged = np.bincount(label, novelty > THRESHOLD) / (np.bincount(label) + _FEW_CELLS)
    return expit((THRESHOLD - np.interp(flagged, _FLAGGED, _SUSPECT)[label] - novelty) / _NOVELTY_WIDTH)


@dataclass(frozen=True)
class _Features:
    """A point's coordinates, and its height on Gaussian bumps, with which a label may lie in pieces."""

    centre: Array
    scale: float
    bumps: Array

    @classmethod
    def of(cls, points: Array, codes: Array) -> Self:
        centre, scale = points.mean(axis=0), float(points.var(axis=0).sum() ** 0.5) + 1e-6
        return cls(centre, scale, (points[sample_cells(codes, _BUMPS)] - centre) / scale)

    def __call__(self, points: Array) -> Array:
        points = (points - self.centre) / self.scale
        heights = np.exp(4 * closeness(points, self.bumps) - 2 * np.vecdot(points, points)[:, None])
        return np.column_stack([5 * points, heights, np.ones(len(points), np.float32)])


@dataclass(frozen=True)
class _Classifier:
    features: _Features
    coefficients: Array
    log_prior: Array  # of the labels, as they were weighted
    sharpness: float

    @classmethod
    def fit(cls, runner: Runner, points: Array, codes: Array) -> Self:
        """The mean of the folds' regressions, at the temperature that suits the cells that each left out."""
        features, sizes = _Features.of(points, codes), np.bincount(codes)
        design, weight = features(points), 1 / (sizes + _FEW_CELLS)[codes]
        weight = (weight / weight.mean()).astype(np.float32)
        targets: Array = np.eye(len(sizes), dtype=np.float32)[codes]
        fold = np.argsort(np.lexsort((np.random.default_rng(0).random(len(codes)), codes))) % _FOLDS
        fits = list(runner.map(lambda out: _regress(design, targets, weight * (fold != out)), range(_FOLDS)))
        log_prior = np.log(sizes / (sizes + _FEW_CELLS))
        held_out = np.choose(fold[:, None], [design @ fit for fit in fits]) - log_prior
        targets = targets + _DOUBT * (1 / len(sizes) - targets)
        best = minimize_scalar(
            lambda scale: -np.vdot(targets, log_softmax(scale * held_out + np.log(sizes), 1)), bounds=(0.1, 3)
        )
        return cls(features, np.mean(fits, axis=0), log_prior, best.x)

    def log_likelihood(self, points: Array) -> Array:
        """Cells × labels, but for a term in each cell."""
        return self.sharpness * (self.features(points) @ self.coefficients - self.log_prior)


def _regress(design: Array, targets: Array, weight: Array) -> Array:
    """Penalised multinomial regression, by L-BFGS on a design that is whitened to make it quick."""
    values, vectors = np.linalg.eigh(((design.T * weight) @ design).astype(np.float64))
    basis = (vectors / np.sqrt(0.02 * values.clip(0) + _PENALTY)).astype(np.float32)
    design, ridge = design @ basis, _PENALTY * np.square(basis).sum(axis=0)[:, None]

    def loss(flat: Array) -> tuple[float, Array]:
        coefficients = flat.reshape(len(ridge), -1)
        logits = log_softmax(design @ coefficients.astype(np.float32), axis=1)
        gradient = design.T @ (weight[:, None] * (np.exp(logits.clip(-25)) - targets)) + ridge * coefficients
        misfit = -(weight * np.vecdot(targets, logits)).sum(dtype=float)
        return misfit + np.vdot(coefficients, ridge * coefficients) / 2, gradient.ravel()

    start, options = np.zeros(len(ridge) * targets.shape[1]), {"maxiter": _STEPS, "ftol": 1e-5}
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
    return basis @ found.reshape(len(ridge), -1).astype(np.float32)


def _shares(log_likelihood: Array, weight: Array, reference: Array) -> Array:
    """Each label's share of the new cells. The reference's shares count as a few cells for each label."""
    prior, shares = _FEW_CELLS * (len(reference) * reference + 0.2), reference
    for _ in range(_SHARE_STEPS):
        shares = weight @ softmax(log_likelihood + np.log(shares)) + prior
    return shares / shares.sum()
