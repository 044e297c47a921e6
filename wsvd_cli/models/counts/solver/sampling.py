"""Many cells: fit a sample, and carry that fit over to ever more cells, which then need few iterations."""

from dataclasses import replace

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Sums
from wsvd_cli.models.counts.likelihood.block import Block
from wsvd_cli.models.counts.likelihood.parameters import FACTORS, Genes
from wsvd_cli.models.counts.problem import Problem
from wsvd_cli.models.counts.solver.cells import Cells
from wsvd_cli.models.counts.solver.curvature import GroupedGeneCurvature
from wsvd_cli.models.counts.solver.iteration import SETTLED_AGE, Point, Solver
from wsvd_cli.models.counts.solver.placing import Placer

_LEAST_GROWTH = 2.5
_IN_EACH_BATCH = 20
_UNUSUAL_SHARE = 0.125
_LEAST_SPREAD = 0.3  # few batches say little of how their mixes differ


def first_size(n_cells: int) -> float:
    return max(10_000, 40 * n_cells**0.5)


def choose_samples(problem: Problem, seed: int) -> list[Array]:
    """The rows of samples that grow, or none if there are too few cells to gain by them.

    Most cells are drawn evenly, some from every batch. The rest are likelier the more they show genes that
    are rare in the other cells.
    """
    n_cells, batch = problem.n_cells, problem.inputs.batch
    first, least = first_size(n_cells), _IN_EACH_BATCH / np.bincount(batch)[batch]
    if _LEAST_GROWTH * np.maximum(first / n_cells, least).clip(0, 1).sum() > n_cells:
        return []
    ratio = np.concatenate(problem.runner.sweep(problem.blocks, _mean_ratio, 1 / problem.mean)[1]["ratio"])
    surprise = np.exp(problem.inputs.offset.clip(None, 0)) * (ratio - 1).clip(0, 3) ** 2 + 1e-9
    unusual = _UNUSUAL_SHARE * first * surprise / surprise.sum()
    sizes = [first, (first * n_cells) ** 0.5] if n_cells > _LEAST_GROWTH**2 * first else [first]
    evenly = (np.maximum((size - unusual.sum()) / n_cells, least) for size in sizes)
    return [draw((even + unusual).clip(0, 1), batch, seed) for even in evenly]


def draw(chance: Array, batch: Array, seed: int) -> Array:
    """Rows, each with its `chance`. Every batch gets its expected number, to within one."""
    order = np.lexsort((np.random.default_rng(seed).random(len(batch)), batch))
    return np.sort(order[np.diff(np.floor(chance[order].cumsum() + 0.5), prepend=0) > 0])


def _mean_ratio(block: Block, _: None, inverse_mean: Array) -> tuple[None, Sums]:
    """Each cell's mean of y/m, under the model without factors."""
    summed = block.counts.times(block.counts.values, inverse_mean[:, None])[:, 0]
    return None, {"ratio": [summed / (np.exp(block.offset) * len(inverse_mean))]}


def carry_over(point: Point, sample: Problem, larger: list[Solver]) -> Point:
    """From a fit to `sample` to a start for the last of `larger`. Each on the way gives the genes a step."""
    factors = _factors(sample, point)
    for solver in larger[:-1]:
        point = _on_more_cells(point, factors, sample, solver)
        sample, factors = solver.problem, _factors(solver.problem, point)
        point, gauge = solver.regauge(solver.step_genes(point, 1), refit=True, drop=False)
        factors = (factors - sample.regressors @ gauge.shift[FACTORS]) @ gauge.basis[:-1, :-1]
    return _on_more_cells(point, factors, sample, larger[-1])


def _factors(problem: Problem, point: Point) -> Array:
    return np.concatenate([cells.cell_params[FACTORS] for cells in problem.runner.gather(point.cells)])


def _on_more_cells(point: Point, factors: Array, sample: Problem, solver: Solver) -> Point:
    problem = solver.problem
    genes = _with_levels_renewed(point.genes, sample, problem)
    prior = point.prior.for_cells(problem.n_cells, problem.weight(genes.sigma2), genes.loadings)
    placer = Placer.of(genes, factors, prior.cell_ridge, solver.cell_intercept)
    cells, _ = problem.runner.sweep(problem.blocks, _placed, placer)
    curvature = GroupedGeneCurvature(placer.centres, genes.loadings.T @ genes.loadings)
    moved = solver.measured(genes, replace(point.dispersion, table=problem.table), prior, cells, curvature)
    return replace(moved, step_state=replace(moved.step_state, trust=point.step_state.trust), age=SETTLED_AGE)


def _placed(block: Block, _: None, placer: Placer) -> tuple[Cells, Sums]:
    return Cells.at(placer.guess(block)[0]), {}


def _with_levels_renewed(genes: Genes, sample: Problem, problem: Problem) -> Genes:
    """Where the sample has few counts of a gene in a batch, all the cells' mean count says more of its level.

    That mean also holds the batch's mix of cells, so it weighs less for a gene in which the mixes differ.
    """
    level, counts = _levels(genes), sample.batch_totals
    by_factors = level - _levels(sample.null_genes(genes.sigma2, 0))
    expected = -np.minimum((genes.loadings**2).sum(axis=1), 1) / 2
    typical = ((counts * by_factors).sum(axis=0) + expected) / (counts.sum(axis=0) + 1)
    spread = (counts * (by_factors - typical) ** 2).sum(axis=0) / (
        counts.sum(axis=0) + 1
    ) + _LEAST_SPREAD / len(counts)
    change = (_levels(problem.null_genes(genes.sigma2, 0)) + typical - level) / (1 + counts * spread)
    if len(genes.batch_offsets):
        return replace(genes, batch_offsets=genes.batch_offsets + change)
    return replace(genes, effects=genes.effects + np.pad(change.T, ((0, 0), (0, genes.effects.shape[1] - 1))))


def _levels(genes: Genes) -> Array:
    """Batches × genes: the intercept and the offset together."""
    return genes.effects[:, 0] + (genes.batch_offsets if len(genes.batch_offsets) else np.zeros((1, 1)))
