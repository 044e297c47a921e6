"""Placing cells: each one's optimum, with the genes held still.

A cell starts from the likeliest of some prototypes. With each gene's 1/(1 + σ²m) taken as one number s_j,
the likelihood depends on the counts only through Σ_j s_j y_j [v_j | 1]. So one sparse product both picks the
prototype and gives a Newton step from it. L-BFGS goes on from there, for the cells that need it.
"""

from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.models.counts.likelihood.block import Block
from wsvd_cli.models.counts.likelihood.dispersion import fisher_weight
from wsvd_cli.models.counts.likelihood.parameters import FACTORS, INTERCEPT, Genes, cell_params_of
from wsvd_cli.models.counts.likelihood.plain import mean_of
from wsvd_cli.models.counts.solver.curvature import GroupedCellCurvature, by_group, nearest
from wsvd_cli.models.counts.solver.steps import capped

HISTORY = 6
_PROTOTYPES, _EXAMPLES, _ROUNDS = 64, 4096, 5
_FIRST_MOVE = 1.0  # root mean square, in a row of η
_LEAST_MOVE = 3e-4
_MAX_STEPS = 100


@dataclass(frozen=True)
class Placer:
    """What a block needs to place its cells."""

    genes: Genes
    curvature: GroupedCellCurvature
    centres: Array  # the prototypes' u
    damped: Array  # s [v | 1]
    log_total: Array  # log Σ_j s_j m_j at each prototype
    damped_curvature: GroupedCellCurvature
    weight: Array  # the genes' Fisher weights, over all the prototypes

    @classmethod
    def of(cls, genes: Genes, factors: Array, ridge: Array, cell_intercept: bool) -> Self:
        """`factors` are those of some cells that have been fitted."""
        centres, sizes = _prototypes(factors, genes.loadings.T @ genes.loadings)
        mean = mean_of(centres @ genes.loadings.T + genes.effects[:, 0])
        weight = fisher_weight(mean, genes.sigma2)
        damping = (sizes @ weight) / (sizes @ mean)
        return cls(
            genes,
            GroupedCellCurvature.of(genes, weight, ridge, cell_intercept),
            centres.astype(np.float32),
            genes.design_for_cells * damping.astype(np.float32)[:, None],
            np.log(mean @ damping).astype(np.float32),
            GroupedCellCurvature.of(genes, mean * damping, ridge, True),
            sizes @ weight,
        )

    @cached_property
    def _regression(self) -> Array:
        """What each regressor adds to the weighted mean of v and to `log_total`, to first order."""
        genes, share, offsets = self.genes, self.weight / self.weight.sum(), self.genes.batch_offsets
        centred = (
            np.column_stack([genes.loadings - share @ genes.loadings, np.ones(len(share))]) * share[:, None]
        )
        by_batch = mean_of(offsets if len(offsets) else np.zeros((1, len(share)))) @ centred
        by_batch = np.column_stack([by_batch[FACTORS] / by_batch[:, -1:], np.log(by_batch[INTERCEPT])])
        return np.vstack([by_batch, genes.effects[:, 1:].T @ centred])

    def guess(self, block: Block) -> tuple[Array, Array]:
        """[u | a] after one step from the likeliest prototype, and which that is."""
        curvature, centres = self.damped_curvature, self.centres
        sums = block.counts.times(block.counts.values, self.damped).astype(np.float32)
        total, known = sums[:, -1:] + 1e-3, (block.regressors @ self._regression).astype(np.float32)
        pull = sums[FACTORS] - total * known[FACTORS]
        penalty = centres**2 @ curvature.ridge[FACTORS] / 2
        group = (pull @ centres.T - total * self.log_total - penalty).argmax(axis=1)
        pull -= total * curvature.metrics[group, -1, :-1] + (centres * curvature.ridge[FACTORS])[group]
        step = curvature.direction(cell_params_of(pull, np.zeros(len(pull))), total, group)
        square = np.vecdot(by_group(step, curvature.metrics, group), step)
        step *= (_FIRST_MOVE / np.sqrt(np.maximum(square, _FIRST_MOVE**2)))[:, None]
        intercept = np.log(total[:, 0]) - self.log_total[group] - known[INTERCEPT]
        intercept += step[INTERCEPT] - np.minimum(square, _FIRST_MOVE**2) / 2
        free = self.curvature.size == step.shape[1]
        return cell_params_of(centres[group] + step[FACTORS], intercept if free else block.offset), group

    def place(self, block: Block, tolerance: float) -> Array:
        """[u | a], by L-BFGS until a cell's step is under `tolerance` standard deviations a parameter.

        Each cell's problem is concave, so its curvature pairs are sound.
        """
        cell_params, group = self.guess(block)
        curvature, active = self.curvature, np.arange(len(cell_params))
        history: deque[tuple[Array, Array]] = deque(maxlen=HISTORY)
        step = before = np.zeros_like(cell_params)
        for _ in range(_MAX_STEPS):
            gradient, weight = block.cell_derivatives(cell_params[active], self.genes, None)
            gradient = gradient.astype(np.float64) - cell_params[active] * curvature.ridge
            history.append((step, before - gradient))
            ahead, behind = np.vecdot(gradient, step), np.vecdot(before, step)
            onward = capped(self._direction(gradient, weight, group[active], history), curvature.metric)
            overshot = ahead < -np.abs(
                behind
            )  # then go back along the line, to where the slope should vanish
            back = np.maximum(ahead / np.where(overshot, behind - ahead, 1), -0.7)
            step, before = np.where(overshot[:, None], back[:, None] * step, onward), gradient
            cell_params[active] += step
            moving = np.vecdot(gradient, step) > tolerance**2 * curvature.size
            moving &= np.vecdot(step @ curvature.metric, step) > _LEAST_MOVE**2
            if not moving.any():
                break
            if moving.mean() < 0.75:
                active, step, before, block = active[moving], step[moving], before[moving], block.take(moving)
                history = deque(((s[moving], y[moving]) for s, y in history), HISTORY)
        return cell_params

    def _direction(
        self, gradient: Array, weight: Array, group: Array, history: deque[tuple[Array, Array]]
    ) -> Array:
        """The two-loop recursion, row by row."""
        direction, parts = gradient.copy(), []
        for step, change in reversed(history):
            bend = np.vecdot(step, change)
            inverse = 1 / np.where(bend > 1e-9, bend, np.inf)
            share = inverse * np.vecdot(step, direction)
            direction -= share[:, None] * change
            parts.append((step, change, inverse, share))
        direction = self.curvature.direction(direction, weight, group)
        for step, change, inverse, share in reversed(parts):
            direction += (share - inverse * np.vecdot(change, direction))[:, None] * step
        return direction


def _prototypes(factors: Array, metric: Array) -> tuple[Array, Array]:
    """Centres by k-means, and their sizes. Outlying cells are likelier seeds."""
    rng, factors = np.random.default_rng(0), factors[:: -(-len(factors) // _EXAMPLES)]
    reach = np.vecdot(factors @ metric, factors)
    chance = reach + reach.mean() + 1e-30
    centres = factors[rng.choice(len(factors), min(_PROTOTYPES, len(factors)), False, chance / chance.sum())]
    for _ in range(_ROUNDS):
        group = nearest(factors, centres, metric)
        members = (np.unique(group)[:, None] == group).astype(np.float32)
        sizes = members.sum(axis=1)
        centres = members @ factors / sizes[:, None]
    return centres.astype(np.float64), sizes
