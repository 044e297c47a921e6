"""The original iteration for weighted SVD: replace Z by its expectation, take the SVD, update σ².

With R = X − M the residuals of the fit so far, each iteration takes

1. Z̄ = R s² / (s² + σ²), and Var Z = s² σ² / (s² + σ²);
2. σ² = mean((R − Z̄)² + Var Z);
3. M = the mean of X − Z̄ plus its rank-k SVD, with λσ² taken off the singular values.

It starts from the plain SVD of the mean-filled data, and the mean square of its residuals.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from wsvd_cli.engine.loop import Trace, iterate
from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import State, Sums
from wsvd_cli.errors import UsageError
from wsvd_cli.models.gaussian.data.problem import Problem
from wsvd_cli.models.gaussian.options import Options
from wsvd_cli.models.gaussian.solver.genes import Genes
from wsvd_cli.models.gaussian.solver.noise import LEAST_SHARE
from wsvd_cli.models.gaussian.solver.priors import Ridge
from wsvd_cli.models.gaussian.solver.start import Null

MAX_GENES = 5000


@dataclass(frozen=True)
class _Model:
    """M = centre + scores · axes'. A σ² of None stands for the start, where Z̄ = 0 for observed values."""

    centre: Array
    axes: Array
    sigma2: float | None


@dataclass(frozen=True)
class _Point:
    model: _Model
    scores: State
    singular: Array
    sums: Sums  # of `_expect_block`
    sigma2: float
    objective: float
    change: float

    @property
    def rank(self) -> int:
        return len(self.singular)


def check_em(options: Options, problem: Problem) -> None:
    """Refuse what the iteration cannot do."""
    if problem.preprocessing.has_offsets:
        raise UsageError("`solver=em` takes neither `batch` nor `cell_intercept`. Use `solver=als`.")
    if options.noise == "gene":
        raise UsageError("`solver=em` has one σ² for all genes. Use `solver=als` with `noise=gene`.")
    if options.sigma2 == 0:
        raise UsageError("`solver=em` cannot move when σ² is 0. Use `solver=als`, or a larger `sigma2`.")
    if (n_genes := problem.shape[1]) > MAX_GENES:
        raise UsageError(
            f"`solver=em` takes a full SVD in each iteration, of at most {MAX_GENES:,} genes, "
            f"and this fit has {n_genes:,}. Use `solver=als`."
        )


def fit_em(
    problem: Problem, null: Null, rank: int, prior: Ridge, options: Options
) -> tuple[Genes, Array, Trace]:
    """The gene side, the cells' factors and the trace."""
    runner, (n_cells, n_genes) = problem.runner, problem.shape
    longest = max(stop - start for start, stop in problem.blocks.spans)
    runner.require(8 * (5 * n_genes**2 + 3 * n_cells * rank), 8 * n_genes * (8 * longest + n_genes))
    blocks = runner.load(
        problem.inputs.matrices, replace(problem.preprocessing, dtype=np.float64).dense, keep=False
    )
    least = LEAST_SHARE * null.variance.mean()
    steps = _Steps(replace(problem, blocks=blocks), rank, prior, options, least)
    shift = np.zeros(n_genes) if problem.preprocessing.shift is None else problem.preprocessing.shift
    point, trace = iterate(steps.start(shift), steps.advance, max_iter=options.max_iter, tol=options.tol)

    balance = np.sqrt(np.maximum(point.singular, 1e-8 * np.sqrt(least)))
    factors = np.concatenate(runner.gather(point.scores))[problem.cells_used] / balance
    return (
        Genes.of(point.model.axes * balance, point.model.centre - shift, np.full(n_genes, point.sigma2)),
        factors,
        trace,
    )


@dataclass(frozen=True)
class _Steps:
    problem: Problem
    rank: int
    prior: Ridge
    options: Options
    least: float  # σ²

    def start(self, shift: Array) -> _Point:
        problem, empty = self.problem, _Model(shift, np.zeros((len(shift), 0)), None)
        no_scores = problem.runner.split(problem.blocks, np.zeros((len(problem.cells_used), 0)))
        if self.options.center:
            total = self._expect(empty, no_scores, np.zeros(0)).sums["total"]
            empty = replace(empty, centre=shift + total / problem.count)
        model, scores, singular, sums = self._maximise(self._expect(empty, no_scores, np.zeros(0)), None)
        sigma2 = self.options.sigma2 or max(sums["misfit"] / problem.count.sum(), self.least)
        return self._expect(replace(model, sigma2=sigma2), scores, singular)

    def advance(self, point: _Point, retries: int) -> _Point:
        if retries:  # EM can lose only by rounding
            return replace(point, objective=-np.inf)
        squares = point.sums["noise"] + 2 * self.prior.penalty * point.singular.sum() * self.prior.over_sigma2
        sigma2 = self.options.sigma2 or max(squares / np.prod(self.problem.shape), self.least)
        model, scores, singular, sums = self._maximise(point, sigma2)
        change = max(
            np.sqrt(sums["moved"] / max(singular @ singular, self.least)), abs(sigma2 / point.sigma2 - 1)
        )
        return replace(self._expect(model, scores, singular), change=float(change))

    def _penalty(self, sigma2: float | None) -> float:
        return 0.0 if sigma2 is None else self.prior.cell_precision(np.array([sigma2]))

    def _expect(self, model: _Model, scores: State, singular: Array) -> _Point:
        _, sums = self.problem.runner.sweep(self.problem.blocks, _expect_block, model, scores)
        objective = sums["likelihood"] - self._penalty(model.sigma2) * singular.sum()
        return _Point(model, scores, singular, sums, model.sigma2 or 0.0, objective, 1.0)

    def _maximise(self, point: _Point, sigma2: float | None) -> tuple[_Model, State, Array, Sums]:
        """The SVD of X − Z̄, through its cross-product."""
        n_cells, n_genes = self.problem.shape
        offset = point.sums["total"] / n_cells * self.options.center
        scatter = point.sums["scatter"] - n_cells * np.outer(offset, offset)
        values, axes = scipy.linalg.eigh(scatter, subset_by_index=(n_genes - self.rank, n_genes - 1))
        singular = np.sqrt(np.maximum(values[::-1], np.finfo(float).tiny))
        shrunk = np.maximum(singular - (sigma2 or 0) * self._penalty(sigma2), 0)
        model = _Model(point.model.centre + offset, axes[:, ::-1], sigma2)
        shared = (point.model, model, shrunk / singular)
        scores, sums = self.problem.runner.sweep(self.problem.blocks, _score_block, shared, point.scores)
        return model, scores, shrunk, sums


def _completed(data: tuple[Array, Array], scores: Array, model: _Model) -> tuple[Array, Array, Array]:
    """R, the share σ² / (s² + σ²) of it that is not Z̄, and X − Z̄ less the centre."""
    values, variance = data
    low_rank = scores @ model.axes.T
    residual = np.nan_to_num(values - model.centre - low_rank)
    share = variance < np.inf if model.sigma2 is None else model.sigma2 / (variance + model.sigma2)
    return residual, share, low_rank + share * residual


def _expect_block(data: tuple[Array, Array], scores: Array, model: _Model) -> tuple[None, Sums]:
    residual, share, completed = _completed(data, scores, model)
    sigma2, observed = model.sigma2 or 1.0, share > 0
    weight, used = share[observed] / sigma2, observed.any(axis=1)
    return None, {
        "scatter": completed.T @ completed,
        "total": completed.sum(axis=0),
        "noise": ((share * residual) ** 2 + (1 - share) * sigma2)[used].sum(),
        "likelihood": (np.log(weight / (2 * np.pi)) - weight * residual[observed] ** 2).sum() / 2,
    }


def _score_block(
    data: tuple[Array, Array], scores: Array, shared: tuple[_Model, _Model, Array]
) -> tuple[Array, Sums]:
    old, new, shrinkage = shared
    _, share, completed = _completed(data, scores, old)
    centred = (completed + old.centre - new.centre) * (share > 0).any(axis=1, keepdims=True)
    new_scores = centred @ new.axes * shrinkage
    low_rank = new_scores @ new.axes.T
    misfit = np.nansum((data[0] - new.centre - low_rank) ** 2)
    return new_scores, {"misfit": misfit, "moved": np.square(low_rank - scores @ old.axes.T).sum()}
