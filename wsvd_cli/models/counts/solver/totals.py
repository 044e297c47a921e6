"""Keep each gene's fitted total within twice its observed total.

Where σ² is large the likelihood hardly minds means far above the counts, so a gene's loadings can carry a
few cells to absurd values. Such a gene is drawn towards the model without factors, no further than it must.
"""

from dataclasses import replace

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Sums
from wsvd_cli.models.counts.likelihood.block import Block
from wsvd_cli.models.counts.likelihood.parameters import Genes
from wsvd_cli.models.counts.likelihood.plain import mean_of
from wsvd_cli.models.counts.problem import Problem
from wsvd_cli.models.counts.solver.cells import Cells
from wsvd_cli.models.counts.solver.iteration import Point

_MOST = 1.99  # times the observed total, which leaves room for rounding
_HALVINGS = 7
_RUN = 256  # genes at a time


def with_totals_limited(problem: Problem, point: Point) -> Point:
    """The cells, the objective and the sums are left as they were."""
    genes, observed = point.genes, problem.table.totals
    if not len(over := np.flatnonzero(point.sums.fitted_total > _MOST * observed)):
        return point
    fitted = genes.take(over)

    def drawn_in(kept: Array, shift: Array) -> Genes:
        effects = fitted.effects.copy()
        effects[:, 0] -= (1 - kept) * shift
        return replace(fitted, effects=effects, loadings=fitted.loadings * kept[:, None])

    def ratio(part: Genes) -> Array:
        return (
            problem.runner.sweep(problem.blocks, _fitted_totals, part, point.cells)[1]["totals"]
            / observed[over]
        )

    kept = np.zeros(len(over))
    shift = np.log(ratio(drawn_in(kept, kept)))  # so that the totals agree where no loading is kept
    for halving in range(1, _HALVINGS + 1):  # the ratio is convex in `kept`, so it passes the limit once
        kept += 0.5**halving * (ratio(drawn_in(kept + 0.5**halving, shift)) <= _MOST)
    effects, loadings, limited = genes.effects.copy(), genes.loadings.copy(), drawn_in(kept, shift)
    effects[over], loadings[over] = limited.effects, limited.loadings
    return replace(point, genes=replace(genes, effects=effects, loadings=loadings))


def _fitted_totals(block: Block, cells: Cells, genes: Genes) -> tuple[None, Sums]:
    runs = (genes.take(slice(at, at + _RUN)) for at in range(0, len(genes.sigma2), _RUN))
    totals = [mean_of(block.predictor(cells.cell_params, run).eta()).sum(axis=0) for run in runs]
    return None, {"totals": np.concatenate(totals)}
