"""The iteration that fits the count model.

The objective is the negative binomial log-likelihood, less the prior's penalty and σ²'s. An iteration:

1. A Newton step for every gene, and one for σ², from the sums of the last sweep.
2. Changes that leave η alone but lower the penalty: centre the factors and the loadings, rotate, and
   re-estimate the prior. Factors that cost more than they are worth are dropped.
3. A sweep: a Newton step for every cell, then the objective and the genes' derivatives.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from scipy.linalg import block_diag

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import State
from wsvd_cli.models.counts.likelihood.dispersion import Dispersion
from wsvd_cli.models.counts.likelihood.parameters import Genes, cell_params_of
from wsvd_cli.models.counts.problem import Problem
from wsvd_cli.models.counts.regression import regress
from wsvd_cli.models.counts.solver.cells import CellStep, Gauge, measure, step_cells
from wsvd_cli.models.counts.solver.curvature import (
    ExactGeneCurvature,
    GeneCurvature,
    GroupedGeneCurvature,
)
from wsvd_cli.models.counts.solver.genes import step_genes
from wsvd_cli.models.counts.solver.prior import Prior, Ridge, Variational
from wsvd_cli.models.counts.solver.steps import MOMENTUM, StepState
from wsvd_cli.models.counts.solver.sums import SweepSums
from wsvd_cli.models.result import MIN_AUTO_RANK

CAUTION = 0.3  # each retry shortens the step by this factor
MAX_EXACT_RANK = 64
_LEAST_WORTH = (0, 0, 0.7, 0.7, 0.7, 1)  # by iteration: a weak factor is given time to grow
SETTLED_AGE = len(_LEAST_WORTH) - 1
_LENIENCY = 0.1
_LEAST_SIZE = 0.1  # changes are measured against at least this squared length of a cell's u·V


@dataclass(frozen=True)
class Point:
    """The model's parameters, and the sums that a sweep found there."""

    genes: Genes
    dispersion: Dispersion
    prior: Prior
    step_state: StepState
    curvature: GeneCurvature
    cells: State
    sums: SweepSums
    age: int = 0
    leniency: float = 0.0  # taken from the worth that a factor needs, after dropping some did harm
    change: float = np.inf

    @cached_property
    def objective(self) -> float:
        penalty = self.prior.penalty(self.sums.moment, self.genes.loadings) + self.dispersion.penalty
        return self.dispersion.log_likelihood(self.sums) - penalty

    @property
    def sigma2(self) -> float:
        return 0.0 if self.dispersion.kind == "none" else float(self.dispersion.sigma2.mean())

    @property
    def rank(self) -> int:
        return self.genes.loadings.shape[1]


class Solver:
    """Steps from one `Point` to the next."""

    def __init__(
        self, problem: Problem, *, cell_intercept: bool, drop_factors: bool, momentum: float = MOMENTUM
    ) -> None:
        self.momentum = momentum
        self.problem, self.cell_intercept, self.drop_factors = problem, cell_intercept, drop_factors

    @property
    def min_iter(self) -> int:
        """Enough iterations for every factor to have faced the final test of its worth."""
        return len(_LEAST_WORTH) if self.drop_factors else 0

    def start(self, genes: Genes, dispersion: Dispersion, prior: Prior, cells: State, metric: Array) -> Point:
        """`metric` gives the distances between cells, from their u."""
        exact = isinstance(prior, Ridge) and len(metric) <= MAX_EXACT_RANK
        curvature = ExactGeneCurvature() if exact else GroupedGeneCurvature.start(metric)
        return self.measured(genes, dispersion, prior, cells, curvature)

    def measured(
        self, genes: Genes, dispersion: Dispersion, prior: Prior, cells: State, curvature: GeneCurvature
    ) -> Point:
        cells, sums = self.problem.runner.sweep(self.problem.blocks, measure, (genes, curvature), cells)
        found = SweepSums(**sums)
        return Point(genes, dispersion, prior, StepState.still(found.gradient), curvature, cells, found)

    def advance(self, point: Point, retries: int) -> Point:
        """One iteration. Retries give up first the dropping of factors, then the prior's update."""
        problem, step_scale = self.problem, CAUTION**retries
        moved, gauge = self.regauge(self.step_genes(point, step_scale), refit=retries < 2, drop=retries == 0)
        for_cells = point.curvature.for_cells(
            point.sums, moved.genes, moved.prior.cell_ridge, self.cell_intercept
        )
        shared = CellStep(gauge, moved.genes, for_cells, moved.curvature, step_scale, self.momentum)
        cells, sums = problem.runner.sweep(problem.blocks, step_cells, shared, point.cells)
        leniency = point.leniency + _LENIENCY * (retries > 0 and point.age > SETTLED_AGE)
        moved = replace(moved, cells=cells, sums=SweepSums(**sums), age=point.age + 1, leniency=leniency)
        if isinstance(point.prior, Ridge):
            return replace(moved, change=_deviance_change(point, moved) / step_scale**0.5)
        return replace(moved, change=_embedding_change(point, moved, problem.n_cells) / step_scale)

    def step_genes(self, point: Point, step_scale: float) -> Point:
        """Step 1. The sums are left as they were."""
        problem, sums, prior, sigma2 = self.problem, point.sums, point.prior, point.dispersion.sigma2
        genes, step_state = step_genes(
            problem.runner,
            point.genes,
            point.step_state,
            sums,
            point.curvature,
            prior.gene_ridge,
            step_scale,
            self.momentum,
        )
        slope = prior.weight_slope(sums.moment, point.genes.loadings) * sigma2 * problem.weight(sigma2) ** 2
        dispersion = point.dispersion.stepped(sums, sums.weight, slope, step_scale)
        genes = replace(genes, sigma2=dispersion.sigma2)
        prior = prior.weighted(problem.weight(dispersion.sigma2))
        return replace(point, genes=genes, prior=prior, step_state=step_state, dispersion=dispersion)

    def regauge(self, point: Point, *, refit: bool, drop: bool) -> tuple[Point, Gauge]:
        """Step 2. The cells are left to follow through the `Gauge`, and of the sums only U'U is renewed."""
        shift = regress(self.problem.regressor_moment, self.problem.inputs.n_batches, point.sums.regressed)
        moment = point.sums.moment - shift.T @ point.sums.regressed
        genes, prior = _absorb(point.genes, shift), point.prior
        mean = prior.gene_ridge.centre(genes.loadings) * self.cell_intercept
        prior, for_genes = prior.refit(moment, genes.loadings - mean) if refit else (prior, np.eye(len(mean)))
        for_cells = np.linalg.inv(for_genes).T
        moment, loadings = for_cells.T @ moment @ for_cells, (genes.loadings - mean) @ for_genes

        if drop and self.drop_factors and isinstance(prior, Variational):
            worth, least = prior.worth(moment, loadings), _LEAST_WORTH[min(point.age, SETTLED_AGE)]
            kept = np.sort(np.argsort(-worth)[: max(MIN_AUTO_RANK, (worth >= least - point.leniency).sum())])
            prior, loadings, moment = prior.keep(kept), loadings[:, kept], moment[np.ix_(kept, kept)]
            for_genes, for_cells = for_genes[:, kept], for_cells[:, kept]

        basis = np.block([[for_cells, mean[:, None]], [np.zeros(for_cells.shape[1]), 1]])  # for [u | a]
        regauged = replace(
            point,
            genes=replace(genes, loadings=loadings),
            prior=prior,
            step_state=point.step_state.turned(block_diag(np.eye(genes.effects.shape[1]), for_genes)),
            curvature=point.curvature.following(point.sums, for_cells, loadings),
            sums=replace(point.sums, moment=moment),
        )
        return regauged, Gauge(cell_params_of(shift, np.zeros(len(shift))), basis.astype(np.float32))


def _absorb(genes: Genes, shift: Array) -> Genes:
    """Give the genes' effects and batch offsets the part of the factors that the regressors explain."""
    absorbed, n_batches = genes.loadings @ shift.T, len(genes.batch_offsets)
    if not n_batches:
        return replace(genes, effects=genes.effects + absorbed)
    effects = genes.effects + np.pad(absorbed[:, n_batches:], ((0, 0), (1, 0)))
    return replace(genes, effects=effects, batch_offsets=genes.batch_offsets + absorbed[:, :n_batches].T)


def _embedding_change(old: Point, new: Point, n_cells: int) -> float:
    """The distance between two embeddings after the best rotation, relative to the new one's size."""
    old_root, new_root = _root(old.genes.loadings), _root(new.genes.loadings)
    old_size = np.vdot(old_root, old.sums.moment @ old_root)
    new_size = np.vdot(new_root, new.sums.moment @ new_root)
    shared = np.linalg.norm(new_root.T @ cast(Array, new.sums.cross_moment) @ old_root, "nuc")
    return float(np.sqrt(max(old_size + new_size - 2 * shared, 0) / (new_size + _LEAST_SIZE * n_cells)))


def _root(loadings: Array) -> Array:
    """A square root of V'V, which turns u into the embedding."""
    values, vectors = np.linalg.eigh(loadings.T @ loadings)
    return vectors * np.sqrt(values.clip(0))


def _deviance_change(old: Point, new: Point) -> float:
    """The step's length relative to the residuals', both as the likelihood measures them.

    Without a prior, factors can grow for ever where there are no counts, so they cannot be waited for.
    """
    residual = new.dispersion.saturated_log_likelihood - new.objective
    return float(np.sqrt(max(new.objective - old.objective, 0) / max(residual, 1)))
