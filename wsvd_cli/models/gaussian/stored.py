"""A solution as a `Fit`, and back again."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wsvd_cli.engine.loop import Trace
from wsvd_cli.engine.source import Array
from wsvd_cli.events import log
from wsvd_cli.models.gaussian import counts
from wsvd_cli.models.gaussian.cells import score_block
from wsvd_cli.models.gaussian.expectation import Genes
from wsvd_cli.models.gaussian.priors import Learned, Prior
from wsvd_cli.models.gaussian.problem import Problem
from wsvd_cli.models.gaussian.reading import Reading
from wsvd_cli.models.gaussian.start import Null
from wsvd_cli.models.result import Fit, principal_axes


@dataclass(frozen=True)
class Solution:
    """A solver's answer, for the cells and genes in the fit."""

    genes: Genes
    prior: Prior
    factors: Array  # E u_i
    trace: Trace


def posterior_means(problem: Problem, genes: Genes, precision: float) -> Array:
    """E u_i for the problem's cells, under a N(0, I / precision) prior."""
    weights = problem.background(genes.sigma2).weights
    given = genes.given(problem.gene_factor(genes.sigma2), weights, precision, False, problem.reading.dtype)
    return np.concatenate(
        [sums["mean"] for sums in problem.runner.stream(problem.blocks, score_block, given)]
    )


def as_fit(model: str, problem: Problem, null: Null, solution: Solution, center: bool) -> Fit:
    """Rotate to principal axes, and spread over all the cells and genes of the input."""
    genes, reading, factors = solution.genes, problem.reading, solution.factors.astype(float)
    n_cells, (all_cells, all_genes) = len(factors), problem.sources[0].shape
    centre = factors.mean(axis=0) * center
    factors -= centre
    moment = factors.T @ factors / (n_cells - center)
    to_scores, axes, variance = principal_axes(moment, genes.loadings)
    total = null.variance.sum() * n_cells / (n_cells - center)
    mu = genes.mean[:, -1] + (0 if reading.shift is None else reading.shift)
    scores = np.zeros((all_cells, len(variance)), np.float32)
    scores[problem.cells_used] = factors @ to_scores

    def spread(values: Array) -> Array:
        full = np.zeros((all_genes, *values.shape[1:]), values.dtype)
        full[reading.columns] = values
        return full

    per_gene = {"W": spread(genes.loadings), "mu": spread(mu)}
    state = _state(problem, solution) | {"centre": centre, "to_scores": to_scores, "moment": moment}
    if reading.depth is not None:
        per_gene["expected_count"] = reading.depth.expected
    if isinstance(solution.prior, Learned):
        per_gene |= {
            "covariance_row": spread(np.arange(len(mu))),
            "prior_scale": spread(solution.prior.scale),
        }
        state |= {"gamma": solution.prior.gamma, "gene_covariance": genes.covariance}
    for reason, count in problem.left_out.items():
        if reason.endswith("observed"):
            log.warning("Left out %s %s.", f"{count:,}", reason)
    return Fit(
        model=model,
        scores=scores,
        loadings=spread(axes),
        variance=variance,
        variance_ratio=variance / max(total, variance.sum()),
        gene_intercept=spread(mu + genes.loadings @ centre),
        genes_used=spread(np.ones(len(mu), bool)),
        cells_used=problem.cells_used,
        trace=solution.trace,
        gene_sigma2=spread(genes.sigma2) if null.noise.per_gene else None,
        per_gene=per_gene,
        state=state,
    )


def _state(problem: Problem, solution: Solution) -> dict[str, Any]:
    reading = problem.reading
    return {
        "transform": "none" if reading.depth is None else "log",
        "errors": "poisson" if reading.poisson is not None else "given" if reading.weighted else "none",
        "zeros_missing": reading.zeros_missing,
        "sigma2": float(solution.genes.sigma2.mean()),
        "cell_precision": solution.prior.cell_precision(solution.genes.sigma2),
        "left_out": problem.left_out,
    }


def stored_genes(fit: Fit, genes: Array) -> Genes:
    """The gene side of a fit, for some of the genes that it used."""
    mean = np.column_stack([fit.per_gene["W"][genes], fit.per_gene["mu"][genes]])
    sigma2 = np.full(len(genes), fit.state["sigma2"]) if fit.gene_sigma2 is None else fit.gene_sigma2[genes]
    if "gene_covariance" not in fit.state:
        return Genes(mean, sigma2)
    return Genes(mean, sigma2, fit.state["gene_covariance"][fit.per_gene["covariance_row"][genes]])


def stored_reading(fit: Fit, gene_map: Array, columns: Array, has_errors: bool) -> Reading:
    """How to read `columns` of a matrix as the fit read its own. Column j is the fit's gene `gene_map[j]`."""
    depth, poisson = None, None
    if fit.state["transform"] == "log":
        depth = counts.Depth(np.where(gene_map >= 0, fit.per_gene["expected_count"][gene_map], 0))
        poisson = (
            counts.poisson_variance(depth.expected[columns]) if fit.state["errors"] == "poisson" else None
        )
    return Reading(
        columns, bool(fit.state["zeros_missing"]), depth, poisson, has_errors or poisson is not None
    )
