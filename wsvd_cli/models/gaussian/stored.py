"""A solution as a `Fit`, and back again."""

from dataclasses import dataclass
from functools import partial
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
    results = problem.runner.stream(problem.blocks, score_block, genes.given(problem.reading, precision))
    return np.concatenate([result["mean"] for result in results])


def as_fit(model: str, problem: Problem, null: Null, solution: Solution, center: bool) -> Fit:
    """Rotate to principal axes, and spread over all the cells and genes of the input."""
    genes, reading, factors = solution.genes, problem.reading, solution.factors.astype(float)
    n_cells = len(factors)
    centre = factors.mean(axis=0) * center
    factors -= centre
    moment = factors.T @ factors / (n_cells - center)
    to_scores, axes, variance = principal_axes(moment, genes.loadings)
    total = null.variance.sum() * n_cells / (n_cells - center)
    mu = genes.mean[:, -1] + (0 if reading.shift is None else reading.shift)
    scores = np.zeros((len(problem.cells_used), len(variance)), np.float32)
    scores[problem.cells_used] = factors @ to_scores

    spread = partial(_spread, problem)
    for reason, count in problem.left_out.items():
        if reason.endswith("observed"):
            log.warning("Left out %s %s.", f"{count:,}", reason)
    return Fit(
        model=model,
        scores=scores,
        loadings=spread(axes.astype(reading.dtype)),
        variance=variance,
        variance_ratio=variance / max(total, variance.sum()),
        gene_intercept=spread(mu + genes.loadings @ centre),
        genes_used=spread(np.ones(len(mu), bool)),
        cells_used=problem.cells_used,
        trace=solution.trace,
        gene_sigma2=spread(genes.sigma2) if null.noise.per_gene else None,
        per_gene=_per_gene(problem, null, solution, mu),
        state=_state(problem, solution) | {"centre": centre, "to_scores": to_scores, "moment": moment},
    )


def _spread(problem: Problem, values: Array) -> Array:
    full = np.zeros((problem.sources[0].shape[1], *values.shape[1:]), values.dtype)
    full[problem.reading.columns] = values
    return full


def _per_gene(problem: Problem, null: Null, solution: Solution, mu: Array) -> dict[str, Array]:
    arrays = {"W": solution.genes.loadings.astype(problem.reading.dtype), "mu": mu}
    if null.noise.per_gene:
        arrays |= {"variance": null.noise.variance, "n_observed": problem.count}
    if isinstance(solution.prior, Learned):
        arrays |= {"covariance_row": np.arange(len(mu)), "prior_scale": solution.prior.scale}
    depth = {} if problem.reading.depth is None else {"expected_count": problem.reading.depth.expected}
    return {name: _spread(problem, array) for name, array in arrays.items()} | depth


def _state(problem: Problem, solution: Solution) -> dict[str, Any]:
    reading, learned = problem.reading, {}
    if isinstance(solution.prior, Learned):
        learned = {"gamma": solution.prior.gamma, "gene_covariance": solution.genes.covariance}
    return {
        **learned,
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
