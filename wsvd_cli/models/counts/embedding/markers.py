"""Small states with marker genes of their own, which the principal axes would lose, set apart on islands.

A few genes in a few cells carry little variance, however surely they mark them. `marker_search.py` finds such
states. One is kept if its members have other cells for neighbours, and those show none of its markers. Each
cell then moves towards the state's island by the probability that it is a member. Islands lie beyond the
furthest cell, along the axes of least variance, so they need no columns of their own.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Sums
from wsvd_cli.models.axes import PerGene
from wsvd_cli.models.counts.embedding.marker_search import (
    LEAST_CELLS,
    SCARCE,
    Detections,
    MarkedState,
    find_states,
)
from wsvd_cli.models.counts.likelihood.block import Block
from wsvd_cli.models.counts.problem import Problem, positions
from wsvd_cli.models.result import principal_axes

_MOST_GENES = 5000
_MOST_ENTRIES = 2**22  # searched; beyond them, a random share of the cells is
_NEIGHBOURS, _PROBES = 10, 64  # the probes are the members whose neighbours are looked at
_STRANGERS, _STRANGERS_IN_BATCH = 0.05, 0.5  # their share of those neighbours, for a state to need an island
_LEAK = 0.1  # what strangers may show of a member's markers, were all the neighbours strangers
_MANY = 3  # markers
_DISTANCE, _SIZE = 2, 1 / 3  # of an island, against the ball that holds all cells


@dataclass(frozen=True)
class Islands:
    """The marked states of a fit, and where their members go."""

    genes: Array  # the scarce ones, among the fitted genes
    rate: Array  # the share of the cells that show each
    states: tuple[MarkedState, ...]
    centres: Array  # states × columns

    @classmethod
    def find(cls, problem: Problem, embedding: Array) -> Self | None:
        """For the problem's cells, whose `embedding` is centred and ordered by variance."""
        genes, rate = _scarce(problem)
        if not len(genes):
            return None
        order = np.random.default_rng(0).permutation(problem.n_cells)
        cells = order[: int(_MOST_ENTRIES / max(rate.sum(), 10))]
        found = _gather(problem, genes, cells, rate.sum())
        states = _lost_states(find_states(found), found, embedding[cells], problem.inputs.batch[cells])
        reach = float(np.vecdot(embedding, embedding).max()) ** 0.5 or 1.0
        return cls(genes, rate, states, reach * _centres(len(states), embedding.shape[1])) if states else None

    def moved(self, problem: Problem, embedding: Array, rows: Array) -> Array:
        """The problem's genes are those `rows` of the fitted ones. The others are unobserved."""
        column = positions(self.genes, max(rows.max(), self.genes.max()) + 1)[rows]
        measured, embedding = np.isin(self.genes, rows), embedding.astype(np.float32)
        if measured.any():
            shared = column, self.rate[measured].sum(), [state.measured(measured) for state in self.states]
            membership = sparse.vstack(problem.runner.sweep(problem.blocks, _membership, shared)[1]["parts"])
            member = membership[cells := np.flatnonzero(np.diff(membership.indptr))].toarray()
            embedding[cells] *= 1 - (1 - _SIZE) * member.max(axis=1, keepdims=True)
            embedding[cells] += member @ self.centres
        return embedding

    def gene_axes(self, axes: Array, variance: Array) -> Array:
        """The orthonormal `axes`, turned towards the markers as far as islands add to the `variance`."""
        mixed = axes * np.sqrt(variance + 1e-12)
        for state, centre in zip(self.states, self.centres, strict=True):
            mixed[self.genes[state.genes]] += centre * np.sqrt(state.share / len(state.genes))
        left, _, right = np.linalg.svd(mixed / np.linalg.norm(mixed, axis=0), full_matrices=False)
        return left @ right


@dataclass(frozen=True)
class Markers:
    """The last step of the embedding: the move to the islands, and the turn back onto principal axes."""

    row: PerGene  # of a gene, among the fitted ones
    islands: Islands
    origin: Array
    rotation: Array

    def embed(self, problem: Problem, embedding: Array, gene_map: Array) -> Array:
        """For new cells. `gene_map[j]` is the fit's gene for their column j."""
        columns = np.argsort(problem.position)[np.count_nonzero(problem.position < 0) :]
        places = self.islands.moved(problem, embedding, self.row[gene_map[columns]])
        return (places - self.origin) @ self.rotation


def set_apart(
    problem: Problem, embedding: Array, axes: Array, variance: Array, used: Array
) -> tuple[Markers, Array, Array, Array] | None:
    """The step, with the embedding, gene axes and variances that it gives, if any state needs it.

    `used` marks the problem's genes among the input's.
    """
    if (islands := Islands.find(problem, embedding)) is None:
        return None
    places = islands.moved(problem, embedding, np.arange(len(axes)))
    origin = places.mean(axis=0, dtype=np.float64).astype(np.float32)
    places -= origin
    moment = places.T @ places / (len(places) - 1)
    rotation, axes, variance = principal_axes(moment, islands.gene_axes(axes, variance))
    markers = Markers(np.cumsum(used) - 1, islands, origin, rotation.astype(np.float32))
    return markers, places @ markers.rotation, axes, variance


def _scarce(problem: Problem) -> tuple[Array, Array]:
    """The genes that few cells show, and in what share. Of too many, those with most counts where seen."""
    table = problem.table
    cells = table.totals - np.bincount(table.genes, table.times * (table.counts - 1), len(table.totals))
    genes = np.flatnonzero((cells.round() >= LEAST_CELLS) & (cells <= SCARCE * problem.n_cells))
    genes = np.sort(genes[np.argsort(cells[genes] / table.totals[genes], kind="stable")[:_MOST_GENES]])
    return genes, cells[genes] / problem.n_cells


def _gather(problem: Problem, genes: Array, cells: Array, usual: float) -> Detections:
    wanted = problem.runner.split(problem.blocks, np.bincount(cells, minlength=problem.n_cells) > 0)
    _, sums = problem.runner.sweep(problem.blocks, _detected, positions(genes, len(problem.mean)), wanted)
    return Detections(sparse.vstack(sums["parts"], "csr")[cells], np.exp(problem.inputs.offset[cells]), usual)


def _detected(block: Block, wanted: Array, column: Array) -> tuple[None, Sums]:
    return None, {"parts": [block.counts.detected(column, np.array(wanted))]}


def _membership(block: Block, _: None, shared: tuple[Array, float, list[MarkedState]]) -> tuple[None, Sums]:
    column, usual, states = shared
    member = np.zeros((len(block.offset), len(states)), np.float32)
    found = Detections(block.counts.detected(column, np.ones(len(member), bool)), np.exp(block.offset), usual)
    for index, state in enumerate(states):
        if len(state.genes):
            carriers = found.carriers(state.genes)
            member[carriers.cells, index] = state.membership(carriers)
    return None, {"parts": [sparse.csr_array(member)]}


def _lost_states(
    candidates: Iterable[MarkedState], found: Detections, places: Array, batch: Array
) -> tuple[MarkedState, ...]:
    """Those that need an island, each once."""
    kept, seen_in = [], np.full(len(places), np.inf)  # the size of a state that each cell was seen in
    for state in candidates:
        carriers = found.carriers(state.genes)
        members = carriers.cells[state.membership(carriers) > 0.5]
        if len(members) < LEAST_CELLS or np.median(seen_in[members]) < 2 * len(members):
            continue
        seen_in[members] = len(members)
        if _is_lost(members, state, found, places, batch):
            kept.append(state)
    return tuple(kept)


def _is_lost(members: Array, state: MarkedState, found: Detections, places: Array, batch: Array) -> bool:
    """Whether the members lie among strangers. Neighbours that show some markers are no strangers.

    Where some batches have far more members than others, the markers may be how those batches see a type that
    all have. Then the members must be lost even among the cells of their own batch.
    """
    probes = members[:_PROBES]
    stop = members[_PROBES] if len(members) > _PROBES else len(places)
    distance = np.vecdot(places[:stop], places[:stop]) - 2 * places[probes] @ places[:stop].T
    distance[np.arange(len(probes)), probes] = np.inf
    least = _STRANGERS
    if _follows_batches(batch[members], batch):
        distance[batch[probes, None] != batch[:stop]], least = np.inf, _STRANGERS_IN_BATCH
    count = min(_NEIGHBOURS, len(probes) - 1)
    nearest = np.argpartition(distance, count)[:, :count]
    nearest = nearest[np.take_along_axis(distance, nearest, 1) < np.inf]
    strangers = nearest[~np.isin(nearest, probes)]
    share = len(strangers) / max(len(nearest), 1)
    return share > least and _leak(np.unique(strangers), probes, state, found) < _LEAK * share


def _leak(strangers: Array, members: Array, state: MarkedState, found: Detections) -> float:
    """The markers that strangers show, against members.

    A stray count draws a cell towards the members. So one is forgiven, where a member would show many.
    """
    shown, in_members = (found.shown[cells][:, state.genes].sum(axis=1) for cells in (strangers, members))
    odds = found.depth[strangers, None] * state.inside
    stray = (shown == 1) & ((odds / (1 + odds)).sum(axis=1) > _MANY)
    return float(shown[~stray].sum() / len(strangers) / in_members.mean())


def _follows_batches(of_members: Array, batch: Array) -> bool:
    """Whether Pearson's χ² for the members' batches is four standard deviations above chance."""
    expected = np.bincount(batch) * len(of_members) / len(batch)
    excess = np.bincount(of_members, minlength=len(expected)) - expected
    freedom = np.count_nonzero(expected) - 1
    return bool(np.sum(excess**2 / (expected + 1e-9)) > freedom + 4 * np.sqrt(2 * freedom) + 1e-6)


def _centres(count: int, width: int) -> Array:
    """One at each end of each axis in turn, from the weakest. When those run out, further along them."""
    (lap, axis), side = np.divmod(np.arange(count) // 2, width), (-1) ** np.arange(count)
    return (np.eye(width)[-1 - axis] * (side * _DISTANCE * (1 + lap))[:, None]).astype(np.float32)
