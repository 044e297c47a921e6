"""From a fit that takes gaps as random to one that knows why values are missing."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from wsvd_cli.engine.loop import Trace
from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Sums
from wsvd_cli.events import log, stage
from wsvd_cli.models.gaussian.data.problem import Problem
from wsvd_cli.models.gaussian.gaps.calibration import calibrated
from wsvd_cli.models.gaussian.gaps.completion import DENSE_ARRAYS, CompletedBlock, Completion
from wsvd_cli.models.gaussian.gaps.curve import Curve, Estimate
from wsvd_cli.models.gaussian.gaps.evidence import curve_scale
from wsvd_cli.models.gaussian.gaps.runs import Runs, gaps_are_shared, group_by_gaps, runs_among
from wsvd_cli.models.gaussian.solver.alternating import Point, Solver
from wsvd_cli.models.gaussian.solver.cells import posterior
from wsvd_cli.models.gaussian.solver.genes import Genes

_LEAST_OBSERVED = 0.08  # below this share, a value for every gap would cost far more than the fit
_TEST_ENTRIES, _TEST_CELLS = 2**17, 64  # the sample that shows whether gaps are random
_RUN_ENTRIES, _RUN_CELLS = 2**26, 4096  # the most in which runs are looked for
_MAX_ROUNDS = 30
_DAMPING = 0.3  # under a steep curve, whole steps go back and forth; late rounds take more
_SETTLED = 0.01  # a round's change in the slope, and in μ over the noise's sd


@dataclass(frozen=True)
class Missingness:
    """What is known of why values are missing."""

    curve: Curve | None = None
    runs: Runs | None = None
    completed: Problem | None = None  # with a curve, the blocks under the final gene side


def learn_gaps(solver: Solver, point: Point, trace: Trace) -> tuple[Point, Trace, Missingness]:
    """Find any runs, and go on with a detection curve if the data show one. If not, the fit stands."""
    problem = solver.problem
    if not _LEAST_OBSERVED <= problem.count.sum() / np.prod(problem.shape) < 1:
        return point, trace, Missingness()
    observed, fitted = _sample(problem, point.genes)
    if runs := _find_runs(problem, observed, fitted):
        problem.require(point.rank, DENSE_ARRAYS)
        with stage("calibrate"):
            runs = calibrated(runs, solver, point)
    measured = np.True_ if runs is None else ~runs.lacked(runs.assign(observed))
    observed, gaps = observed & measured, ~observed & measured
    wanted = solver.options.detection and gaps.any()
    if not wanted or (scale := curve_scale(fitted, point.genes.sigma2, observed, gaps)) is None:
        return point, trace, Missingness(runs=runs)
    problem.require(point.rank, DENSE_ARRAYS)
    noise_sd = np.sqrt(point.genes.sigma2 + problem.error_variance)
    with stage("fit the detection curve"):
        estimate = Estimate.flat(*scale, gaps.sum() / (gaps | observed).sum(), noise_sd)
        return _with_curve(solver, point, estimate, runs)


def _with_curve(
    solver: Solver, point: Point, estimate: Estimate, runs: Runs | None
) -> tuple[Point, Trace, Missingness]:
    """In turn: complete the blocks, step the curve, and step the fit."""
    problem, short = solver.problem, replace(solver.options, max_iter=2)
    preprocessing = replace(problem.preprocessing, weighted=True)

    def complete(genes: Genes) -> Problem:
        return problem.reloaded(
            Completion(preprocessing, genes, estimate.curve, runs, problem.error_variance)
        )

    genes = point.genes
    for done in range(_MAX_ROUNDS):
        completed, slope, before = complete(genes), estimate.slope, genes
        for _ in range(2 if done else 4):
            _, sums = problem.runner.sweep(completed.blocks, _curve_sums, (estimate, _shift(problem)))
            estimate = estimate.stepped(sums)
        if done:
            point, _ = replace(solver, problem=completed, options=short).run(point.genes, point.prior)
        genes = point.genes.towards(before, max(_DAMPING, 0.75 * done / _MAX_ROUNDS))
        moved = np.mean((genes.mu - before.mu) ** 2 / (before.sigma2 + problem.error_variance))
        if done and abs(estimate.slope - slope) < _SETTLED * abs(slope) and moved < _SETTLED**2:
            break
    point, trace = replace(solver, problem=complete(genes)).run(point.genes, point.prior)
    log.info(
        "%s values are missing more often, so the fit includes a detection curve. "
        "`detection=false` takes all gaps as random.",
        "Low" if estimate.slope > 0 else "High",
    )
    return point, trace, Missingness(estimate.curve, runs, complete(point.genes))


def _curve_sums(block: CompletedBlock, _: None, shared: tuple[Estimate, Array]) -> tuple[None, Sums]:
    estimate, shift = shared
    genes = np.nonzero(block.observed)[1]
    return None, estimate.sums(genes, block.values[block.observed] + shift[genes], block.gaps)


def _shift(problem: Problem) -> Array:
    shift = problem.preprocessing.shift
    return np.zeros(problem.shape[1]) if shift is None else shift


def _spans(problem: Problem, n_cells: int, pieces: int) -> list[slice]:
    """About `n_cells` rows, or all, in pieces that are spread over the matrix."""
    edges = np.unique(np.linspace(0, len(problem.cells_used), pieces + 1).astype(int))
    return [slice(top, min(top + -(-n_cells // pieces), end)) for top, end in pairwise(edges)]


def _sample(problem: Problem, genes: Genes) -> tuple[Array, Array]:
    """For some cells, which values are observed, and the fitted values."""
    preprocessing = replace(problem.preprocessing, weighted=True, dtype=np.float64)
    gene_moments, observed, fitted = genes.moments(preprocessing, 1.0), [], []
    for span in _spans(problem, max(_TEST_CELLS, _TEST_ENTRIES // problem.shape[1]), 4):
        rows, errors, batch = problem.inputs.read(span)
        block = preprocessing.weighted_block(*preprocessing.dense(rows, errors), batch)
        assert block.variance is not None
        observed.append(block.variance < np.inf)
        fitted.append(genes.fitted(posterior(gene_moments.weigh(block), gene_moments).mean, block.batch))
    return np.concatenate(observed), np.concatenate(fitted) + _shift(problem)


def _find_runs(problem: Problem, sample: Array, fitted: Array) -> Runs | None:
    """Groups of cells with alike gaps, or else the batches, if they behave as runs do."""
    shared, batch = len(sample) > 3 and gaps_are_shared(sample), problem.inputs.batch
    if not shared and batch is None:
        return None
    spans = _spans(problem, min(_RUN_CELLS, _RUN_ENTRIES // problem.shape[1]), 64)
    observed = np.concatenate(
        [problem.preprocessing.dense(*problem.inputs.read(s)[:2])[1] < np.inf for s in spans]
    )
    used = observed.any(axis=1)
    groupings = [group_by_gaps(observed[used])] if shared else []
    groupings += [] if batch is None else [np.concatenate([batch[span] for span in spans])[used]]
    candidates = (runs_among(groups, observed[used]) for groups in groupings)
    runs = next((runs for runs in candidates if runs and runs.lack_high_values(sample, fitted)), None)
    if runs is not None:
        log.info(
            "The cells fall into %d runs that each lack some genes altogether. Those gaps count as random.%s",
            runs.absent.shape[1],
            " If the runs are not of interest, name them with `batch`." if batch is None else "",
        )
    return runs
