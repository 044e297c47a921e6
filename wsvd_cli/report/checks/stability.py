"""Whether two halves of the data give the same neighbours.

Each half is fitted afresh: through the fit's own loadings, the halves would agree on any noise that it had
learnt. And each has all the values of half of the genes: a deep count that is split by a coin leaves the
same noise in both parts.
"""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from wsvd_cli.engine.source import Array, MemorySource
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.errors import WsvdError
from wsvd_cli.events import muted
from wsvd_cli.models.axes import PerCell, map_rows
from wsvd_cli.models.design import Batches, Design
from wsvd_cli.models.interface import Data
from wsvd_cli.models.stats import measure_matrix
from wsvd_cli.report.checks.verdict import LEAST_CELLS, NO_MATRIX, TOO_FEW, Check, Scale
from wsvd_cli.report.evidence import Evidence
from wsvd_cli.report.neighbours import nearest, squared_distances

STABILITY = Scale("Stability", warn=0.25, fail=0.1)

_FEWEST, _MOST = 600, 2000  # cells to refit; between these, a quarter of them
_LEAST_GENES = 10
_MOST_RANK, _MOST_ITERATIONS = 20, 4
_CELLS_PER_BATCH = 10  # with fewer, the batches' offsets would take the structure too


def stability(runner: Runner, evidence: Evidence) -> Check:
    """Refit some of the cells twice, briefly, with the fit's own settings."""
    stored, result, sample = evidence.stored, evidence.result, evidence.sample
    genes = np.random.default_rng(0).permutation(np.flatnonzero(result.genes_used))
    if sample is None:
        return STABILITY.skipped(NO_MATRIX)
    if len(sample.cells) < LEAST_CELLS:
        return STABILITY.skipped(TOO_FEW)
    if len(genes) < _LEAST_GENES or stored.params.keys() & {"se", "se_layer"}:
        return STABILITY.skipped(f"This needs at least {_LEAST_GENES} genes, and no standard errors.")

    count = np.clip(result.cells_used.sum() // 4, _FEWEST, _MOST)
    rows, design = sample.rows[:count], _design_of(stored.fit().design, sample.cells[:count])
    brief: dict[str, Any] = {
        "rank": min(result.rank, _MOST_RANK, len(genes) // 4),
        "max_iter": _MOST_ITERATIONS,
    }
    brief |= {"genes": "all", "min_counts": 0} if result.of_counts else {}
    options = stored.model.options(cast(Any, SimpleNamespace(**stored.params | brief)))
    sources = [MemorySource(rows[:, np.sort(half)]) for half in (genes[::2], genes[1::2])]
    try:
        with muted():
            halves = [Data(source, measure_matrix(runner, source), design) for source in sources]
            first, second = (stored.model.load().fit(runner, half, options) for half in halves)
    except WsvdError as error:
        return STABILITY.skipped(f"Half of the genes could not be fitted. {error}")
    both = first.cells_used & second.cells_used
    if both.sum() < LEAST_CELLS:
        return STABILITY.skipped(TOO_FEW)
    value = agreement(first.embedding[both], second.embedding[both])
    return STABILITY.graded(
        value,
        f"Two halves of the genes, fitted apart, have an agreement of {value:.2f} on which cells are near. "
        "Chance gives 0, and the same neighbours give nearly 1.",
        "Neighbours and clusters here are largely noise. The cells may all be of one kind, or too shallow "
        "to tell apart. If you set --rank or --penalty, fit again without.",
    )


def agreement(first: Array, second: Array) -> float:
    """1 less twice the share of cells that lie nearer in one embedding than a neighbour from the other."""
    beaten = []
    for points, others in ((first, second), (second, first)):
        centred = others - others.mean(axis=0)
        distances = squared_distances(centred, centred)
        to_neighbours = np.take_along_axis(distances, nearest(points), axis=1)
        for row, wanted in zip(np.sort(distances, axis=1), to_neighbours, strict=True):
            beaten.append(row.searchsorted(wanted, "left") + row.searchsorted(wanted, "right"))  # ties halve
    return float(1 - np.mean(beaten) / len(first))


def _design_of(design: Design, cells: Array) -> Design:
    design, batches = map_rows(design, PerCell, lambda values: values[cells]), []
    for batch in design.batches:
        present, codes = np.unique(batch.codes, return_inverse=True)
        batches.append(Batches(batch.name, codes, batch.levels[present]))
    design = replace(design, batches=tuple(batches))
    crowded = design.batch is not None and len(design.batch.levels) * _CELLS_PER_BATCH > len(cells)
    return replace(design, batches=()) if crowded else design
