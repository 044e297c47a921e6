"""Small groups of cells that have marker genes of their own, found from which scarce genes each cell shows.

The odds that cell i shows gene j are α_j e_i, where e_i is how many scarce genes it shows in all, against
the average cell. In a state that j marks they are λ_j d_i, for the cell's depth d_i. Whether a gene is seen
is all that counts, so a burst of one gene, or of reads, weighs no more than one molecule.

1. A gene whose cells show other genes far beyond chance is a seed.
2. From its cells, markers and members are found in turn, by EM for the mixture of the state and the rest.
3. The state must explain more than it costs to name its markers and members, and few cells may lie between
   it and the rest. The end of a gradient fails that.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from wsvd_cli.engine.jit import helper, kernel
from wsvd_cli.engine.source import Array

SCARCE = 0.05  # the largest share of the cells that a marker, or a state, is found in
LEAST_CELLS = 3
_LEAST_SHOWN = 2  # markers in a cell, for it to be a member at all
_LEAST_MARKERS, _USUAL_MARKERS, _MOST_MARKERS = 3, 10, 32
_WEAKEST = 0.1  # a marker's gain, against that of the third best
_ENRICHMENT = 5.0  # of a marker among the members, at least
_SEED_CELLS = 256  # a seed is followed among as many cells as hold this many of its own
_MOST_SEEDS = 200  # that are followed, and no more than the square root of the cells
_ROUNDS, _STEPS = 2, 3  # of choosing markers, and of EM for each choice
_EVIDENCE, _EVIDENCE_PER_CELL = 5.0, 4.0  # nats of a seed, and of a state, beyond what the search explains
_FAINT = 1 / 3  # a cell in between shows this share of what a member would
_MOST_FAINT = 0.25  # such cells for each member
_STEADYING = 20.0  # scarce genes' worth of trust that e_i is the cell's depth


@dataclass(frozen=True)
class Detections:
    """Which scarce genes some cells show."""

    shown: sparse.csr_array
    depth: Array  # against the fit's mean cell
    usual: float  # how many of the genes that were measured a mean cell shows

    @cached_property
    def exposure(self) -> Array:
        """e_i."""
        return (np.diff(self.shown.indptr) + _STEADYING * self.depth) / (self.usual + _STEADYING)

    @cached_property
    def rate(self) -> Array:
        """The chance that a cell of exposure 1 shows each gene."""
        return np.maximum(np.diff(self.by_gene.indptr), 1) / self.exposure.sum()

    @cached_property
    def by_gene(self) -> sparse.csc_array:
        return self.shown.tocsc()

    def cells_of(self, gene: int, stop: int) -> Array:
        cells = self.by_gene.indices[self.by_gene.indptr[gene] : self.by_gene.indptr[gene + 1]]
        return cells[: cells.searchsorted(stop)]

    def carriers(self, genes: Array, stop: int | None = None) -> Carriers:
        """The cells before `stop` that show enough of these genes to be members."""
        found = [self.cells_of(gene, stop or len(self.depth)) for gene in genes]
        cells, column = np.concatenate(found), np.repeat(np.arange(len(genes)), [len(part) for part in found])
        enough = np.bincount(cells, minlength=1) >= _LEAST_SHOWN
        rows, kept = np.flatnonzero(enough), enough[cells]
        shown = np.zeros((len(rows), len(genes)))
        shown[np.searchsorted(rows, cells[kept]), column[kept]] = 1
        totals = np.bincount(column, minlength=len(genes))
        return Carriers(rows, shown, self.depth[rows, None], self.exposure[rows, None], totals)


class Carriers(NamedTuple):
    """The cells that may be members of a state, and which of its markers each shows."""

    cells: Array
    shown: Array
    depth: Array
    exposure: Array
    totals: Array  # the cells that show each marker, carriers or not


@dataclass(frozen=True)
class MarkedState:
    """A state's markers, as columns of the detections, with their λ and α."""

    genes: Array
    inside: Array
    outside: Array
    share: float  # of the cells

    def log_ratio(self, carriers: Carriers, strength: float = 1) -> Array:
        """Each carrier's likelihood as a member, against that as any other cell."""
        inside, outside = self.inside * carriers.depth, self.outside * carriers.exposure
        inside, outside = strength * inside / (1 + inside), outside / (1 + outside)
        ratio = 1 - inside + carriers.shown * inside / outside
        return np.log(ratio).sum(axis=1)

    def membership(self, carriers: Carriers) -> Array:
        return expit(self.log_ratio(carriers) + np.log(self.share / (1 - self.share)))

    def measured(self, present: Array) -> MarkedState:
        """Without the markers that are not `present`."""
        kept = present[self.genes]
        return MarkedState(self.genes[kept], self.inside[kept], self.outside[kept], self.share)


def find_states(found: Detections) -> Iterator[MarkedState]:
    """The cells must be in random order, so that the first of them are a sample."""
    rows, columns = found.shown, found.by_gene
    evidence, closest, together, by_chance = seeds = np.zeros((4, rows.shape[1]))
    _weigh_seeds(
        rows.indptr, rows.indices, columns.indptr, columns.indices, found.exposure, found.rate, seeds
    )
    promise = (evidence > _EVIDENCE) * closest / np.diff(columns.indptr).clip(1, _SEED_CELLS)
    tried = np.zeros(len(promise), bool)
    for _ in range(min(math.isqrt(len(found.depth)), _MOST_SEEDS)):
        if not promise.any():
            return
        seed = int(promise.argmax())
        promise[seed] = 0
        if (trial := _follow(found, seed, tried)) is None:
            continue
        # Genes that are tied more closely than this state explains may mark a smaller one inside it.
        closer = _gain(together, by_chance / (trial.exposed + 1e-12), len(promise)) > 0
        promise[(trial.gain > 0) & ~closer] = promise[trial.state.genes] = 0
        tried[trial.state.genes] = True
        if trial.is_sound():
            yield trial.state


class _Trial(NamedTuple):
    """Where a seed led, among the first `n_cells`."""

    state: MarkedState
    carriers: Carriers
    n_cells: int
    gain: Array  # of each gene, as its marker
    exposed: float  # its share of the cells' exposure

    def is_sound(self) -> bool:
        share, size = self.state.share, self.state.share * (self.n_cells + 1) - 0.5
        net = self.gain[self.state.genes].sum() - size * (1 - np.log(share))
        if round(size) < LEAST_CELLS or share > SCARCE or net < _EVIDENCE_PER_CELL * size:
            return False
        return self._faint_per_member() < _MOST_FAINT

    def _faint_per_member(self) -> float:
        """The ratio of the two shares, in a mixture that also has cells which show the markers faintly."""
        ratios = np.exp([self.state.log_ratio(self.carriers, strength) for strength in (_FAINT, 1)])
        shares = np.full(2, self.state.share / 2)
        for _ in range(10):
            shares *= ratios @ (1 / (shares @ ratios + 1 - shares.sum())) / self.n_cells
        return float(shares[0] / (shares[1] + 1e-12))


def _follow(found: Detections, seed: int, tried: Array) -> _Trial | None:
    """None if the seed has too few partners, or leads to markers that were `tried` already."""
    cells = found.cells_of(seed, len(found.depth))
    stop = int(cells[_SEED_CELLS]) if len(cells) > _SEED_CELLS else len(found.depth)
    cells, exposure = cells[:_SEED_CELLS], found.exposure[:stop].sum()
    gain = _gains(found, cells, member := np.ones(len(cells)))
    for _ in range(_ROUNDS):
        genes = np.argsort(-gain, kind="stable")[:_MOST_MARKERS]
        if np.count_nonzero(gain) < _LEAST_MARKERS or tried[genes[: _USUAL_MARKERS // 2]].mean() > 0.5:
            return None
        genes = genes[gain[genes] > gain[genes[_LEAST_MARKERS - 1]] * _WEAKEST]
        carriers = found.carriers(genes, stop)
        member, inside = np.bincount(cells, member, stop)[carriers.cells], np.ones(len(genes))
        for _ in range(_STEPS):
            state = _estimate(genes, carriers, member, inside, stop, exposure)
            member, inside = state.membership(carriers), state.inside
        cells, member = carriers.cells[member > 0.01], member[member > 0.01]
        gain = _gains(found, cells, member)
    return _Trial(state, carriers, stop, gain, float(member @ found.exposure[cells] / exposure))


def _gains(found: Detections, cells: Array, member: Array) -> Array:
    rows, expected = found.shown[cells], found.rate * (member @ found.exposure[cells])
    counts = np.bincount(rows.indices, member.repeat(np.diff(rows.indptr)), len(expected))
    return _gain(counts, expected, len(expected))


@helper
def _gain(count: Array, expected: Array, n_genes: int) -> Array:
    """The Poisson log-likelihood ratio, less the cost of picking a gene. Nil unless it is enriched."""
    ratio, cost = count / (expected + 1e-12), np.log1p(n_genes / _USUAL_MARKERS)
    return np.maximum(count * np.log(ratio + 1e-12) - count + expected - cost, 0) * (ratio > _ENRICHMENT)


def _estimate(
    genes: Array, carriers: Carriers, member: Array, inside: Array, n_cells: int, exposure: float
) -> MarkedState:
    """The M step, with half a cell added on each side. λ takes a few steps to its optimum."""
    counts, size = member @ carriers.shown, member.sum()
    for _ in range(2):
        missing = member @ (1 / (1 + inside * carriers.depth))
        inside = inside * (counts + 0.5) / (size - missing + 0.5) * (missing + 0.5) / (size - counts + 0.5)
    outside = (carriers.totals - counts + 0.5) / (exposure - member @ carriers.exposure[:, 0] + 0.5)
    return MarkedState(genes, inside, outside, float((size + 0.5) / (n_cells + 1)))


@kernel
def _weigh_seeds(
    row_starts: Array,
    genes: Array,
    column_starts: Array,
    cells: Array,
    exposure: Array,
    rate: Array,
    out: Array,
) -> None:
    """Weigh the other genes as markers of the cells that show each gene.

    The rows of `out` are the sum of their gains, and the best one's gain, count and expected count.
    """
    counts = np.zeros(len(rate))
    for seed in range(len(rate)):
        counts[:], total = 0, 0.0
        for cell in cells[column_starts[seed] : column_starts[seed + 1]][:_SEED_CELLS]:
            total += exposure[cell]
            for at in range(np.uint64(row_starts[cell]), np.uint64(row_starts[cell + 1])):
                counts[np.uint32(genes[at])] += 1
        for gene in range(len(rate)):
            if counts[gene] > max(_ENRICHMENT * rate[gene] * total, 1) and gene != seed:
                gain = _gain(counts[gene], rate[gene] * total, len(rate))
                out[0, seed] += gain
                if gain > out[1, seed]:
                    out[1, seed], out[2, seed], out[3, seed] = gain, counts[gene], rate[gene] * total
