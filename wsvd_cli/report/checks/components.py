"""Whether components follow something technical, or a handful of cells."""

import math

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.report import sample
from wsvd_cli.report.checks.verdict import LEAST_CELLS, NO_MATRIX, TOO_FEW, Check, Scale
from wsvd_cli.report.evidence import Evidence
from wsvd_cli.report.neighbours import cell_states

_HANDFUL = 5
_ROUNDS = 4  # of finding the states and the direction in turn

DEPTH = Scale("Depth", warn=0.04, fail=0.08)
MITOCHONDRIAL = Scale("Mitochondrial share", warn=0.04, fail=0.08)
RIBOSOMAL = Scale("Ribosomal share", warn=0.1, fail=0.16)  # healthy cells of one kind differ in it too
FEW_CELLS = Scale("A handful of cells", warn=0.05, fail=0.1)


def check(evidence: Evidence) -> dict[str, Check]:
    """Each number is a share of the embedding's variance."""
    depth = sample.DEPTH if evidence.result.of_counts else sample.OBSERVED
    out = "If it is technical, put it in an obs column and fit again with that as --covariate."
    out = out if "covariate" in evidence.stored.model.settings else "Remove the cells that are extreme in it."
    dying = "Cells with a high share are often dying. Remove them and fit again."
    return {
        "depth": _follows(evidence, DEPTH, depth, out),
        "mitochondrial": _follows(evidence, MITOCHONDRIAL, sample.MITOCHONDRIAL, dying),
        "ribosomal": _follows(evidence, RIBOSOMAL, sample.RIBOSOMAL, out),
        "few_cells": _few_cells(evidence),
    }


def _follows(evidence: Evidence, scale: Scale, name: str, advice: str) -> Check:
    if evidence.sample is None:
        return scale.skipped(NO_MATRIX)
    if name not in evidence.technical:
        return scale.skipped("It is the same in all cells, or the genes' names do not show it.")
    known = np.isfinite(evidence.measures[name])
    if known.sum() < LEAST_CELLS:
        return scale.skipped(TOO_FEW)
    points = evidence.result.embedding[evidence.sample.cells[known]]
    share, r = share_within_states(points, evidence.measures[name][known]), np.abs(evidence.technical[name])
    finding = (
        f"Among cells of one state, the {name} accounts for {share:.0%} of the embedding's variance. "
        f"Component {r.argmax() + 1} follows it most closely."
    )
    return scale.graded(share, finding, advice)


def share_within_states(points: Array, measure: Array) -> float:
    """The share of all the variance that a regression on the ranks of `measure` explains within cell states.

    Kinds of cell differ in depth and in these shares, which is no fault. The states are found without the
    direction that follows `measure`, or they would be cut along it. Taken from all the cells, that direction
    can be the one that sets a shallow kind apart; taken within states, it can miss a curved gradient. So
    this is the geometric mean of the two.
    """
    points = points - points.mean(axis=0, dtype=np.float64)
    _, level, ties = np.unique(measure, return_inverse=True, return_counts=True)
    ranks = (ties.cumsum() - ties / 2)[level]

    def within_states(direction: Array) -> Array:
        direction = direction / (np.linalg.norm(direction) or 1)
        state = cell_states(points - np.outer(points @ direction, direction))
        return ranks - (np.bincount(state, ranks) / np.bincount(state))[state]

    local = np.zeros_like(ranks)
    for _ in range(_ROUNDS):
        local = within_states(local @ points)
    sizes = (
        np.linalg.norm(r @ points) / (np.linalg.norm(r) or 1) for r in (within_states(ranks @ points), local)
    )
    return float(math.prod(sizes) / max(np.square(points).sum(), 1e-30))


def _few_cells(evidence: Evidence) -> Check:
    cells = np.flatnonzero(evidence.result.cells_used)
    if len(cells) < LEAST_CELLS:
        return FEW_CELLS.skipped(TOO_FEW)
    totals, held, extremes = [], [], []
    for component in evidence.result.embedding.T:
        values = component[cells]
        squares = np.square(values - values.mean(dtype=np.float64))
        extremes.append(squares.argpartition(-_HANDFUL)[-_HANDFUL:])
        totals.append(squares.sum())
        held.append(squares[extremes[-1]].sum() > totals[-1] / 2)
    if not any(held):
        return FEW_CELLS.graded(0, f"No component has most of its variance from {_HANDFUL} cells.", "")
    share, numbers = np.compress(held, totals).sum() / sum(totals), np.flatnonzero(held)
    names = evidence.stored.dataset.labels("obs")[np.sort(cells[extremes[numbers[0]]])]
    finding = (
        f"{share:.0%} of the variance is in components that have most of theirs from {_HANDFUL} cells: "
        f"{', '.join(map(str, numbers + 1))}. Furthest out on the first are {', '.join(names)}."
    )
    advice = "Unless they are a rare kind of cell, they may be doublets or debris. Remove them and fit again."
    return FEW_CELLS.graded(share, finding, advice)
