"""The iteration that fits the count model.

The objective is the negative binomial log-likelihood, less the prior's penalty and σ²'s. An iteration:

1. A Newton step for every gene, and one for σ², from the sums of the last sweep.
2. Changes that leave η alone but lower the penalty: centre the scores and the loadings, rotate, and
   re-estimate the prior. Factors that are worth nothing are dropped.
3. A sweep: a Newton step for every cell, then the objective and the genes' derivatives.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import State, Sums
from wsvd_cli.models.counts.block import Genes
from wsvd_cli.models.counts.cells import CellSolver, CellStep, Gauge, Groups, measure, step_cells
from wsvd_cli.models.counts.dispersion import Dispersion
from wsvd_cli.models.counts.genes import step_genes
from wsvd_cli.models.counts.motion import Motion
from wsvd_cli.models.counts.prior import Prior, Variational
from wsvd_cli.models.counts.problem import Problem
from wsvd_cli.models.result import MIN_AUTO_RANK

CAUTION = 0.3  # each retry shortens the step by this factor
_SETTLING = 2  # iterations before a factor may be dropped
_LEAST_SIZE = 0.1  # changes are measured against at least this squared length of a cell's scores


@dataclass(frozen=True)
class Point:
    """The model's parameters, and the sums that a sweep found there."""

    genes: Genes
    dispersion: Dispersion
    prior: Prior
    motion: Motion
    groups: Groups
    cells: State
    sums: Sums
    age: int = 0
    change: float = np.inf

    @property
    def objective(self) -> float:
        penalty = self.prior.penalty(self.sums["moment"], self.genes.factors) + self.dispersion.penalty
        return self.dispersion.log_likelihood(self.sums) - penalty

    @property
    def sigma2(self) -> float:
        return 0.0 if self.dispersion.kind == "none" else float(self.dispersion.sigma2.mean())

    @property
    def rank(self) -> int:
        return self.genes.factors.shape[1]


class Solver:
    """Steps from one `Point` to the next."""

    def __init__(self, problem: Problem, *, cell_intercept: bool, drop_factors: bool) -> None:
        self.problem, self.cell_intercept, self.drop_factors = problem, cell_intercept, drop_factors
        self._regression = np.linalg.pinv(problem.regressor_moment(), hermitian=True)

    def start(
        self, genes: Genes, dispersion: Dispersion, prior: Prior, cells: State, groups: Groups
    ) -> Point:
        problem = self.problem
        cells, sums = problem.runner.sweep(problem.blocks, measure, (genes.tiled, groups), cells)
        return Point(genes, dispersion, prior, Motion.still(sums["gradient"]), groups, cells, sums)

    def advance(self, point: Point, retries: int) -> Point:
        pace = CAUTION**retries
        stepped, gauge = self.regauge(self.step_genes(point, pace), refit=retries < 2, drop=retries == 0)
        genes, problem = stepped.genes, self.problem
        gene_weight = point.sums["weight"]
        solver = CellSolver.of(genes, gene_weight, stepped.prior.cell_ridge, self.cell_intercept)
        shared = CellStep(gauge, genes.tiled, solver, stepped.groups, pace)
        cells, sums = problem.runner.sweep(problem.blocks, step_cells, shared, point.cells)
        moved = replace(stepped, cells=cells, sums=sums, age=point.age + 1)
        return replace(moved, change=_score_change(point, moved, problem.n_cells) / pace)

    def step_genes(self, point: Point, pace: float) -> Point:
        """Step 1. The sums are left as they were."""
        sums, prior, factors = point.sums, point.prior, point.genes.factors
        genes, motion = step_genes(
            self.problem.runner, point.genes, point.motion, sums, prior.gene_ridge, pace
        )
        sigma2 = point.dispersion.sigma2
        slope = prior.weight_slope(sums["moment"], factors) * sigma2 * self.problem.weight(sigma2) ** 2
        dispersion = point.dispersion.stepped(sums, slope, pace)
        genes, prior = (
            replace(genes, sigma2=dispersion.sigma2),
            prior.weighted(self.problem.weight(dispersion.sigma2)),
        )
        return replace(point, genes=genes, prior=prior, motion=motion, dispersion=dispersion)

    def regauge(self, point: Point, *, refit: bool, drop: bool) -> tuple[Point, Gauge]:
        """Step 2. The cells are left to follow through the `Gauge`."""
        genes, prior, n_batches = point.genes, point.prior, self.problem.inputs.n_batches
        shift = self._regression @ point.sums["regressed"]
        moment = point.sums["moment"] - shift.T @ point.sums["regressed"]
        absorbed = genes.factors @ shift.T
        effects, offsets = genes.effects.copy(), genes.batch_offsets
        effects[:, 1:] += absorbed[:, n_batches:]
        if n_batches > 1:
            offsets = offsets + absorbed[:, :n_batches].T
        else:
            effects[:, 0] += absorbed[:, 0]

        mean = prior.gene_ridge.centre(genes.factors) * self.cell_intercept
        prior, for_genes = prior.refit(moment, genes.factors - mean) if refit else (prior, np.eye(len(mean)))
        for_cells = np.linalg.inv(for_genes).T
        moment, factors = for_cells.T @ moment @ for_cells, (genes.factors - mean) @ for_genes
        if drop and self.drop_factors and point.age >= _SETTLING and isinstance(prior, Variational):
            worth = prior.worth(moment, factors)
            kept = np.sort(np.argsort(-worth)[: max(MIN_AUTO_RANK, (worth > 0).sum())])
            prior, factors, moment = prior.keep(kept), factors[:, kept], moment[np.ix_(kept, kept)]
            for_genes, for_cells = for_genes[:, kept], for_cells[:, kept]

        basis = block_diag(for_cells, 1)
        basis[:-1, -1] = mean
        regauged = replace(
            point,
            genes=Genes(effects, factors, offsets, genes.sigma2),
            prior=prior,
            motion=point.motion.turned(block_diag(np.eye(effects.shape[1]), for_genes)),
            groups=Groups(point.groups.moved(point.sums) @ for_cells, factors.T @ factors),
            sums={"moment": moment},
        )
        return regauged, Gauge(np.pad(shift, ((0, 0), (0, 1))), basis.astype(np.float32))


def _score_change(old: Point, new: Point, n_cells: int) -> float:
    """The distance between two embeddings after the best rotation, relative to the new one's size."""
    old_root, new_root = _root(old.groups.metric), _root(new.groups.metric)
    old_size = np.vdot(old.sums["moment"], old.groups.metric)
    new_size = np.vdot(new.sums["moment"], new.groups.metric)
    shared = np.linalg.norm(new_root.T @ new.sums["cross_moment"] @ old_root, "nuc")
    return float(np.sqrt(max(old_size + new_size - 2 * shared, 0) / (new_size + _LEAST_SIZE * n_cells)))


def _root(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(values.clip(0))
