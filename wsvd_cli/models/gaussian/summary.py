"""A solution as a `Fit`."""

from dataclasses import dataclass, replace

import numpy as np

from wsvd_cli.engine.loop import Trace
from wsvd_cli.engine.simd import cholesky
from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Sums
from wsvd_cli.events import log
from wsvd_cli.models.axes import scatter_rows
from wsvd_cli.models.gaussian.data.block import Block
from wsvd_cli.models.gaussian.data.problem import Problem
from wsvd_cli.models.gaussian.solver.cells import GeneMoments, packed_dots, posterior, score_block
from wsvd_cli.models.gaussian.solver.expectation import Genes, expect
from wsvd_cli.models.gaussian.solver.priors import Learned, Prior
from wsvd_cli.models.gaussian.solver.start import Null
from wsvd_cli.models.gaussian.state import State
from wsvd_cli.models.interface import Data
from wsvd_cli.models.result import Fit, principal_axes

MAX_CELL_COVARIANCE = 2**23  # numbers to store


@dataclass(frozen=True)
class Solution:
    """A solver's answer, for the cells and genes in the fit."""

    genes: Genes
    prior: Prior
    factors: Array  # E u_i
    trace: Trace


def posterior_means(problem: Problem, genes: Genes, precision: float) -> Array:
    """E u_i for the problem's cells, under a N(0, I / precision) prior."""
    results = problem.runner.stream(
        problem.blocks, score_block, genes.moments(problem.preprocessing, precision)
    )
    return np.concatenate([result["mean"] for result in results])


def as_fit(data: Data, problem: Problem, null: Null, solution: Solution, center: bool) -> Fit[State]:
    """Rotate to principal axes, and spread over all the cells and genes of the input."""
    genes, preprocessing, factors = solution.genes, problem.preprocessing, solution.factors.astype(float)
    n_cells = len(factors)
    centre = factors.mean(axis=0) * center
    factors -= centre
    moment = factors.T @ factors / (n_cells - center)
    to_embedding, axes, variance = principal_axes(moment, genes.loadings)
    if problem.has_own:
        explained = _explained_where_observed(problem, solution, center)
    else:
        explained = variance.sum() * (n_cells - center) / (n_cells * null.variance.sum())
    mu = genes.mean[:, -1] + (0 if preprocessing.shift is None else preprocessing.shift)
    used = problem.genes_used
    for reason, count in problem.left_out.items():
        if reason.endswith("observed"):
            log.warning("Left out %s %s.", f"{count:,}", reason)
    state = State(
        W=scatter_rows(genes.loadings.astype(preprocessing.dtype), used),
        mu=scatter_rows(mu, used),
        centre=centre,
        moment=moment,
        to_embedding=to_embedding,
        sigma2=float(genes.sigma2.mean()),
        cell_precision=solution.prior.cell_precision(genes.sigma2),
        transform="none" if preprocessing.depth is None else "log",
        errors="poisson"
        if preprocessing.poisson is not None
        else "given"
        if preprocessing.weighted
        else "none",
        zeros_missing=preprocessing.zeros_missing,
    )
    if preprocessing.depth is not None:
        expected = preprocessing.depth.expected
        state = replace(state, expected_count=expected, size=data.stats.cell_total / expected.sum())
    embedding = scatter_rows((factors @ to_embedding).astype(np.float32), problem.cells_used)
    axes = scatter_rows(axes.astype(preprocessing.dtype), used)
    return Fit(
        factors=embedding,
        embedding=embedding,
        cells_used=problem.cells_used,
        loadings=axes,
        axes=axes,
        variance=variance,
        variance_ratio=explained * variance / max(variance.sum(), np.finfo(float).tiny),
        gene_intercept=scatter_rows(mu + genes.loadings @ centre, used),
        genes_used=used,
        gene_sigma2=scatter_rows(genes.sigma2, used) if null.noise.per_gene else None,
        trace=solution.trace,
        of_counts=preprocessing.depth is not None,
        left_out=problem.left_out,
        n_cells=n_cells,
        n_genes=len(mu),
        design=data.design,
        state=_with_cell_covariance(_with_gene_priors(state, problem, null, solution), problem, genes),
    )


def _explained_where_observed(problem: Problem, solution: Solution, center: bool) -> float:
    """The variance of the fitted values over that of the data, both weighted as in the fit.

    The scores' own variance would count what the fit predicts for the gaps, which can be anything.
    """
    genes = solution.genes
    found = expect(problem, genes, solution.prior.cell_precision(genes.sigma2), uncertain=False)
    assert found.own_gram is not None
    gram = found.own_gram
    if found.level_moments is not None:
        gram = gram + problem.preprocessing.background(genes.sigma2).weights.T @ found.level_moments
    k, weight = genes.loadings.shape[1], gram[:, -1]
    outer = cholesky.pack_outer(genes.loadings.astype(gram.dtype))
    mean = np.einsum("ij,ij->i", gram[:, -k - 1 : -1], genes.loadings) / weight
    fitted = packed_dots(gram[:, : -k - 1], outer) / weight - center * mean**2
    observed = found.square / found.weight - center * (found.cross[:, -1] / found.weight) ** 2
    return float(fitted.sum() / observed.sum())


def _with_gene_priors(state: State, problem: Problem, null: Null, solution: Solution) -> State:
    used = problem.genes_used
    if null.noise.per_gene:
        variance, count = scatter_rows(null.noise.variance, used), scatter_rows(problem.count, used)
        state = replace(state, variance=variance, n_observed=count)
    if not isinstance(solution.prior, Learned):
        return state
    return replace(
        state,
        gamma=solution.prior.gamma,
        prior_scale=scatter_rows(solution.prior.scale, used),
        gene_covariance=solution.genes.covariance,
        covariance_row=scatter_rows(np.arange(used.sum()), used),
    )


def _with_cell_covariance(state: State, problem: Problem, genes: Genes) -> State:
    """Each cell's posterior covariance, which a subset of the genes could not give."""
    most_rows = problem.shape[0] if problem.has_own else len(problem.blocks.spans) * len(problem.level_sizes)
    if most_rows * len(cholesky.pack(state.moment)) > MAX_CELL_COVARIANCE:
        return state
    gene_moments = genes.moments(problem.preprocessing, state.cell_precision, uncertain=True)
    tables: list[Array] = []
    rows = []
    for result in problem.runner.stream(problem.blocks, _covariance_block, gene_moments):
        rows.append(result["row"] + sum(map(len, tables)))
        tables.append(result["table"])
    row = scatter_rows(np.concatenate(rows).astype(np.int32), problem.cells_used)
    return replace(state, cell_covariance=np.concatenate(tables), cell_covariance_row=row)


def _covariance_block(block: Block, _: None, gene_moments: GeneMoments) -> tuple[None, Sums]:
    covariance = posterior(block.weighed(gene_moments.sigma2), gene_moments).covariance
    groups, row = np.unique(
        np.arange(len(covariance)) if block.group is None else block.group, return_inverse=True
    )
    return None, {"table": covariance[groups], "row": row}
