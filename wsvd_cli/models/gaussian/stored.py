"""A solution as a `Fit`, and back again."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wsvd_cli.engine.loop import Trace
from wsvd_cli.engine.simd import cholesky
from wsvd_cli.engine.source import Array
from wsvd_cli.events import log
from wsvd_cli.models.gaussian import counts
from wsvd_cli.models.gaussian.cells import packed_dots, score_block
from wsvd_cli.models.gaussian.expectation import Genes, expect
from wsvd_cli.models.gaussian.priors import Learned, Prior
from wsvd_cli.models.gaussian.problem import Problem
from wsvd_cli.models.gaussian.reading import Preprocessing
from wsvd_cli.models.gaussian.start import Null
from wsvd_cli.models.result import Fit, principal_axes, scatter_rows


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
    if problem.has_own:
        explained = _explained_where_observed(problem, solution, center)
    else:
        explained = variance.sum() * (n_cells - center) / (n_cells * null.variance.sum())
    mu = genes.mean[:, -1] + (0 if reading.shift is None else reading.shift)
    used = problem.genes_used
    for reason, count in problem.left_out.items():
        if reason.endswith("observed"):
            log.warning("Left out %s %s.", f"{count:,}", reason)
    return Fit(
        model=model,
        scores=scatter_rows((factors @ to_scores).astype(np.float32), problem.cells_used),
        loadings=scatter_rows(axes.astype(reading.dtype), used),
        variance=variance,
        variance_ratio=explained * variance / max(variance.sum(), np.finfo(float).tiny),
        gene_intercept=scatter_rows(mu + genes.loadings @ centre, used),
        genes_used=used,
        cells_used=problem.cells_used,
        trace=solution.trace,
        gene_sigma2=scatter_rows(genes.sigma2, used) if null.noise.per_gene else None,
        per_gene=_per_gene(problem, null, solution, mu),
        state=_state(problem, solution) | {"centre": centre, "to_scores": to_scores, "moment": moment},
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
        gram = gram + problem.reading.background(genes.sigma2).weights.T @ found.level_moments
    k, weight = genes.loadings.shape[1], gram[:, -1]
    outer = cholesky.pack_outer(genes.loadings.astype(gram.dtype))
    mean = np.einsum("ij,ij->i", gram[:, -k - 1 : -1], genes.loadings) / weight
    fitted = packed_dots(gram[:, : -k - 1], outer) / weight - center * mean**2
    observed = found.square / found.weight - center * (found.cross[:, -1] / found.weight) ** 2
    return float(fitted.sum() / observed.sum())


def _per_gene(problem: Problem, null: Null, solution: Solution, mu: Array) -> dict[str, Array]:
    arrays = {"W": solution.genes.loadings.astype(problem.reading.dtype), "mu": mu}
    if null.noise.per_gene:
        arrays |= {"variance": null.noise.variance, "n_observed": problem.count}
    if isinstance(solution.prior, Learned):
        arrays |= {"covariance_row": np.arange(len(mu)), "prior_scale": solution.prior.scale}
    depth = {} if problem.reading.depth is None else {"expected_count": problem.reading.depth.expected}
    return {name: scatter_rows(array, problem.genes_used) for name, array in arrays.items()} | depth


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


def stored_reading(fit: Fit, gene_map: Array, columns: Array, has_errors: bool) -> Preprocessing:
    """How to read `columns` of a matrix as the fit read its own. Column j is the fit's gene `gene_map[j]`."""
    depth, poisson = None, None
    if fit.state["transform"] == "log":
        depth = counts.Depth(np.where(gene_map >= 0, fit.per_gene["expected_count"][gene_map], 0))
        poisson = (
            counts.poisson_variance(depth.expected[columns]) if fit.state["errors"] == "poisson" else None
        )
    return Preprocessing(
        columns, bool(fit.state["zeros_missing"]), depth, poisson, has_errors or poisson is not None
    )
