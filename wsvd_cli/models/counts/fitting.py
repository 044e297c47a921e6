"""Fit the count model: choose what to fit, start, iterate, and put the result in standard form."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import logsumexp

from wsvd_cli.engine.loop import Trace, iterate
from wsvd_cli.engine.source import Array, RowSource
from wsvd_cli.engine.sweep import Runner, Sums
from wsvd_cli.errors import DataError
from wsvd_cli.events import log, stage
from wsvd_cli.models.counts.block import Block, Genes, TiledGenes
from wsvd_cli.models.counts.cells import Cells, Gauge, Groups
from wsvd_cli.models.counts.design import Coding, Design
from wsvd_cli.models.counts.dispersion import Dispersion
from wsvd_cli.models.counts.prior import Prior, Ridge, Variational
from wsvd_cli.models.counts.problem import Problem, cells_of, positions
from wsvd_cli.models.counts.selection import DEFAULT_GENES, Selection, select
from wsvd_cli.models.counts.solver import Point, Solver
from wsvd_cli.models.counts.start import spectral_start
from wsvd_cli.models.result import MAX_AUTO_RANK, Fit, principal_axes
from wsvd_cli.models.survey import Survey

MAX_RANK = 200


@dataclass(frozen=True)
class Options:
    """The settings of a fit. None stands for automatic."""

    rank: int | None = None
    genes: int | Literal["all"] | None = None
    dispersion: Literal["gene", "common", "none"] = "gene"
    penalty: float | None = None
    cell_intercept: bool = True
    min_counts: float | None = None
    max_iter: int = 200
    tol: float = 0.005
    seed: int = 0


def fit(
    runner: Runner,
    source: RowSource,
    survey: Survey,
    design: Design,
    options: Options,
    eligible: Array | None = None,
) -> Fit:
    """Fit the counts in `source`, choosing genes among the `eligible` columns."""
    if design.size_factors is not None:  # a free intercept would undo them
        options = replace(options, cell_intercept=False)
    with stage("choosing genes"):
        n_genes = None if options.genes == "all" else options.genes or DEFAULT_GENES
        chosen = select(runner, source, survey, eligible, n_genes, options.min_counts)
        coding = Coding.of(design, chosen.cell_total, chosen.cells)
        _check_size(runner, chosen, coding, options.rank)
        inputs = coding.inputs(design, chosen.cell_total).rows(chosen.cells)
        position = positions(np.flatnonzero(chosen.genes), source.shape[1])
        problem = Problem(runner, cells_of(source, chosen.cells), inputs, position)
    with stage("fitting"):
        if options.rank is None and options.penalty is not None:
            log.info("Choosing the rank by empirical Bayes, before fitting with the given penalty.")
            options = replace(options, rank=_climb(problem, replace(options, penalty=None))[1].rank)
        solver, point, trace = _climb(problem, options)
        return _result(solver, point, trace, chosen, coding)


def _check_size(runner: Runner, chosen: Selection, coding: Coding, rank: int | None) -> None:
    n_cells, n_genes = int(chosen.cells.sum()), int(chosen.genes.sum())
    if rank and rank > min(n_genes, MAX_RANK):
        why = f"the {n_genes:,} genes that are fitted" if rank > n_genes else f"the limit of {MAX_RANK}"
        raise DataError(f"A rank of {rank:,} is more than {why}. Choose a lower --rank.")
    width = (rank or MAX_AUTO_RANK) + 2 + len(coding.covariate_scale)
    per_gene = 8 * (width + 16 + 2 * len(coding.batch_levels))
    # Each cell has its place and its last step, at the current point and at the proposed one.
    runner.require(n_cells * (16 * width + 100) + 12 * n_genes * per_gene, 2 * n_genes * per_gene)


def _climb(problem: Problem, options: Options) -> tuple[Solver, Point, Trace]:
    start = spectral_start(problem, options.rank, options.seed)
    dispersion = Dispersion.start(options.dispersion, problem.table)
    genes = problem.null_genes(dispersion.sigma2, start.factors.shape[1])
    genes.effects[:, 0] -= np.minimum((start.factors**2).sum(axis=1), 1) / 2  # keeps the mean of exp(η)
    prior: Prior = start.prior.weighted(problem.weight(dispersion.sigma2))
    if options.penalty is not None:
        prior = Ridge(options.penalty, start.factors.shape)
    solver = Solver(problem, cell_intercept=options.cell_intercept, drop_factors=options.rank is None)
    genes, groups = replace(genes, factors=start.factors), Groups.start(start.factors)
    point = solver.start(genes, dispersion, prior, start.cells, groups)
    del start
    return solver, *iterate(point, solver.advance, max_iter=options.max_iter, tol=options.tol)


def _result(solver: Solver, point: Point, trace: Trace, chosen: Selection, coding: Coding) -> Fit:
    problem, runner = solver.problem, solver.problem.runner
    explained = _deviance_explained(problem, point)
    final, gauge = solver.regauge(point, refit=True, drop=False)
    free = np.concatenate(runner.sweep(problem.blocks, _regauged, gauge, point.cells)[1]["free"])
    genes, moment = final.genes, final.sums["moment"]
    to_scores, axes, variance = principal_axes(moment / (problem.n_cells - 1), genes.factors)
    supported = _report_support(final.prior, moment, genes.factors)

    drift = float((free[:, -1] - problem.inputs.offset).mean()) if solver.cell_intercept else 0.0
    cell_intercept = np.log(np.maximum(chosen.cell_total, 0.01) / chosen.cell_total[chosen.cells].mean())
    cell_intercept[chosen.cells] = free[:, -1] - drift if solver.cell_intercept else problem.inputs.offset
    typical = _typical_offset(genes, problem)
    gene_intercept = np.log(np.maximum(chosen.gene_total, 0.01) / np.exp(cell_intercept[chosen.cells]).sum())
    gene_intercept[chosen.genes] = genes.effects[:, 0] + typical + drift

    per_gene = {"mean": chosen.gene_total / problem.n_cells}
    if len(genes.batch_offsets):
        per_gene["batch_offsets"] = _spread(
            (genes.batch_offsets - typical).T.astype(np.float32), chosen.genes
        )
    if genes.effects.shape[1] > 1:
        per_gene["covariate_effects"] = _spread(genes.effects[:, 1:] / coding.covariate_scale, chosen.genes)
    state = {
        "left_out": chosen.left_out,
        "supported_rank": supported,
        "to_scores": to_scores,
        "cell_intercept": solver.cell_intercept,
        "dispersion": final.dispersion.kind,
        "log_sigma2_centre": final.dispersion.centre,
        **coding.stored(),
        **_stored_prior(final.prior, per_gene, chosen.genes),
    }
    return Fit(
        model="poisson",
        scores=_spread(free[:, :-1] @ to_scores.astype(np.float32), chosen.cells),
        loadings=_spread(axes, chosen.genes),
        variance=variance,
        variance_ratio=explained * variance / max(variance.sum(), 1e-300),
        gene_intercept=gene_intercept,
        genes_used=chosen.genes,
        cells_used=chosen.cells,
        trace=trace,
        gene_sigma2=_spread(genes.sigma2, chosen.genes) if final.dispersion.kind == "gene" else None,
        cell_intercept=cell_intercept,
        per_gene=per_gene,
        state=state,
    )


def _typical_offset(genes: Genes, problem: Problem) -> Array | float:
    """What to move from the batch offsets to the intercept, so that their mean effect is none."""
    if not len(genes.batch_offsets):
        return 0.0
    shares = np.bincount(problem.inputs.batch, minlength=problem.inputs.n_batches) / problem.n_cells
    return logsumexp(genes.batch_offsets, axis=0, b=shares[:, None])


def _stored_prior(prior: Prior, per_gene: dict[str, Array], used: Array) -> dict[str, Array | float]:
    if isinstance(prior, Ridge):
        return {"penalty": prior.strength, "cell_ridge": prior.cell_ridge}
    per_gene["prior_scale"] = _spread(prior.gene_scale, used)
    return {
        "cell_ridge": prior.cell_ridge,
        "factor_scale": prior.factor_scale,
        "score_covariance": prior.score_covariance,
    }


def _report_support(prior: Prior, moment: Array, factors: Array) -> int:
    if not isinstance(prior, Variational):
        return len(moment)
    supported = int((prior.worth(moment, factors) > 0).sum())
    if supported == 0:
        log.warning("Found no structure in these counts beyond depth. The scores are shrunk towards zero.")
    elif supported < len(moment):
        log.info("The data support %d of the %d components; the rest are shrunk.", supported, len(moment))
    return supported


def _deviance_explained(problem: Problem, point: Point) -> float:
    """The share of the deviance of the model without factors that the factors remove."""
    null = problem.null_genes(point.genes.sigma2, 0)
    null.effects[:, 1:] = point.genes.effects[:, 1:]
    _, sums = problem.runner.sweep(problem.blocks, _measure_null, null.tiled)
    without, fitted = (point.dispersion.log_likelihood(found) for found in (sums, point.sums))
    return max(fitted - without, 0) / max(point.dispersion.saturated_log_likelihood() - without, 1e-9)


def _measure_null(block: Block, _: None, genes: TiledGenes) -> tuple[None, Sums]:
    offset = block.offset[:, None].astype(np.float32)
    return None, block.gene_derivatives(offset, genes, np.ones_like(offset))


def _regauged(block: Block, cells: Cells, gauge: Gauge) -> tuple[None, Sums]:
    return None, {"free": [gauge(block, cells.free)]}


def _spread(values: Array, used: Array) -> Array:
    """`values` in the rows marked `used`, and zeros in the others."""
    if used.all():
        return values
    everything = np.zeros((len(used), *values.shape[1:]), values.dtype)
    everything[used] = values
    return everything
