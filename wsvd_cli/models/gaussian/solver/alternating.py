"""The default solver for both models: the cells' k × k systems, then the genes', in turn."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from wsvd_cli.engine.loop import Trace, iterate
from wsvd_cli.engine.simd import cholesky
from wsvd_cli.engine.source import Array
from wsvd_cli.models.gaussian.data.problem import Problem
from wsvd_cli.models.gaussian.options import Options
from wsvd_cli.models.gaussian.solver.batches import Residuals
from wsvd_cli.models.gaussian.solver.expectation import Expectation, expect
from wsvd_cli.models.gaussian.solver.genes import Genes
from wsvd_cli.models.gaussian.solver.layout import INTERCEPT, packed_row, transformed
from wsvd_cli.models.gaussian.solver.noise import Noise
from wsvd_cli.models.gaussian.solver.priors import Learned, Prior, root
from wsvd_cli.models.result import MIN_AUTO_RANK

_GENES_AT_ONCE = 512
_MAX_MOMENTUM = 0.9
_GROWTH = 1.5  # a ratio from one iteration to the next
_GRACE = 3  # a factor stays while this many more gains like its last would earn its place


@dataclass(frozen=True)
class Point:
    """The gene side, with the cells at their best for it."""

    genes: Genes
    prior: Prior
    found: Expectation
    objective: float
    change: float = 1.0
    plain: Array | None = None  # the genes' means before momentum was added
    run: int = 0  # iterations since momentum last failed
    support: Array | None = None  # of each factor, in the variational form
    doomed: Array | None = None  # the factors that will not earn their place

    @property
    def sigma2(self) -> float:
        return float(self.genes.sigma2.mean())

    @property
    def rank(self) -> int:
        return self.genes.rank

    def sizes(self) -> Array:
        """Each factor's sum of squares, in units of the noise. Noise alone makes about cells + genes."""
        return self.found.weight @ self.genes.loadings**2


@dataclass(frozen=True)
class Solver:
    """Maximises the objective that `prior` and `noise` define.

    An iteration:

    1. Updates σ² by Fisher scoring.
    2. With `prune`, drops the factors that lower the objective.
    3. Centres and rotates so that E[uu'] and E[V'V] are diagonal, and updates the prior to match. This
       leaves the fitted values alone, and removes the slow drift between the two sides.
    4. Solves each gene's system, and adds momentum. With batches, a sweep then refits their offsets.
    5. Solves each cell's system, in a sweep that also gives the objective.

    If the objective falls, the step is taken again without momentum and with less of steps 1 and 2.
    """

    problem: Problem
    noise: Noise
    options: Options
    prune: bool = False

    def run(self, genes: Genes, prior: Prior) -> tuple[Point, Trace]:
        """Climb from `genes`. They may have no posterior covariance, so the objective starts after a step."""
        return iterate(
            Point(genes, prior, self._expect(genes, prior), -np.inf),
            self._advance,
            max_iter=self.options.max_iter,
            tol=self.options.tol,
        )

    def _expect(self, genes: Genes, prior: Prior, before: Point | None = None) -> Expectation:
        earlier = None if before is None else (before.genes, before.found)
        return expect(self.problem, genes, prior.cell_precision(genes.sigma2), prior.uncertain_cells, earlier)

    def _advance(self, point: Point, retries: int) -> Point:
        if retries > 3:  # the last try changed nothing that could fail, beyond rounding
            return replace(point, objective=-np.inf)
        old, found = point.genes, point.found
        length = (1, 1, 0.25, 0)[retries]
        sigma2 = self.noise.step(old.sigma2, found, point.prior.residual(old, found), length)
        kept = self._kept(point, retries)
        prior, to_cells, to_genes = self._expand(point, kept)
        plain, covariance, log_determinant = self._solve_genes(point, prior, sigma2, to_cells)
        run = 0 if retries or len(kept) < point.rank else point.run + 1
        mean = plain
        if point.plain is not None and run > 1:
            mean = plain + min((run - 1) / (run + 2), _MAX_MOMENTUM) * (plain - point.plain @ to_genes)
        genes = replace(old, mean=mean, sigma2=sigma2, covariance=covariance)
        if old.offsets is not None:
            genes = Residuals.of(self.problem, found.means, mean @ to_cells, sigma2).refitted(
                genes, old.offsets.prior
            )
        prior = prior.rescaled(genes)
        new = self._expect(genes, prior, point)
        objective = (
            new.objective + prior.objective(genes, new, log_determinant) + self.noise.objective(sigma2)
        )
        weights_moved = np.sqrt(np.mean(np.square((sigma2 - old.sigma2) * new.weight / self.problem.count)))
        change = 1.0 if len(kept) < point.rank else max(new.change, float(weights_moved))
        return self._judged(Point(genes, prior, new, objective, change, plain, run), point, kept)

    def _judged(self, point: Point, before: Point, kept: Array) -> Point:
        """Find the factors to drop, and hold off convergence while any factor's fate is open.

        While σ² is far too large, real factors beneath it shrink to almost nothing. They grow back when it
        has fallen, but take some iterations to show in the scores or the objective.
        """
        if not point.prior.uncertain_cells:
            return point
        faint = point.sizes() < sum(self.problem.shape)
        weak_factors_growing = (
            point.sizes()[faint].sum() > _GROWTH * before.sizes()[kept][faint].sum() + 1e-20
        )
        point = replace(point, change=max(point.change, float(weak_factors_growing)))
        if not isinstance(point.prior, Learned):
            return point
        support = point.prior.support(point.genes, point.found)
        if self.prune and point.rank > MIN_AUTO_RANK and (support < 0).any():
            point = replace(point, change=max(point.change, 1.0))
        if before.support is None or weak_factors_growing or before.sigma2 > _GROWTH * point.sigma2:
            return replace(point, support=support)
        hope = support + _GRACE * np.maximum(support - before.support[kept], 0)
        return replace(point, support=support, doomed=hope < 0)

    def _kept(self, point: Point, retries: int) -> Array:
        """Dropping one factor without support cannot lower the objective; dropping several might."""
        if not self.prune or point.support is None or point.doomed is None or retries > 1:
            return np.arange(point.rank)
        worst_first = np.argsort(point.support, kind="stable")
        allowed = min(1 if retries else point.rank, max(point.rank - MIN_AUTO_RANK, 0))
        return np.setdiff1d(np.arange(point.rank), worst_first[point.doomed[worst_first]][:allowed])

    def _expand(self, point: Point, kept: Array) -> tuple[Prior, Array, Array]:
        """The new prior, and maps M and N for ũ → Mũ and ṽ' → ṽ'N, which keep ũ·ṽ over the kept factors."""
        genes, k = point.genes, len(kept)
        select = np.eye(genes.mean.shape[1])[[*kept, *range(genes.rank, genes.mean.shape[1])]]
        scale = np.broadcast_to(point.prior.gene_scale(), (len(genes.mean), 1))
        power = genes.mean.T @ (genes.mean / scale)
        if genes.covariance is not None:
            power += cholesky.unpack((1 / scale[:, 0]).astype(genes.covariance.dtype) @ genes.covariance)
        power, moment = (
            select @ power @ select.T,
            select @ point.found.moment @ select.T / point.found.n_cells,
        )
        to_centred = np.eye(len(select))  # what all genes' loadings share goes to the cell intercept
        if genes.cell_intercept:
            to_centred[k, :k] = -power[k, :k] / power[k, k]
        power = to_centred.T @ power @ to_centred
        centre = np.linalg.solve(to_centred, moment[INTERCEPT]) if self.options.center else np.eye(k + 1)[k]
        whitening = root(moment[:k, :k] - np.outer(centre[:k], centre[:k]))
        values, turn = np.linalg.eigh(whitening.T @ power[:k, :k] @ whitening)
        prior, stretch = point.prior.balance(np.maximum(values[::-1], 0), point.found)
        change = np.eye(len(select))
        change[:k, :k], change[INTERCEPT] = whitening @ turn[:, ::-1] * np.sqrt(stretch), centre
        change = to_centred @ change
        return prior, np.linalg.inv(change) @ select, select.T @ change

    def _solve_genes(
        self, point: Point, prior: Prior, sigma2: Array, to_cells: Array
    ) -> tuple[Array, Array | None, float]:
        """Each gene's mean and covariance, and Σ_j log |covariance|."""
        preprocessing, found, k = (
            self.problem.preprocessing,
            point.found,
            len(to_cells) - 1 - point.genes.cell_intercept,
        )
        factor = preprocessing.gene_factor(sigma2)
        rhs = found.cross @ to_cells.T * (factor / preprocessing.gene_factor(point.genes.sigma2))[:, None]
        precision = np.broadcast_to(prior.gene_precision(sigma2), (len(rhs), k))
        background: Array = preprocessing.background(point.genes.sigma2).weights.T.astype(found.dtype)
        levels = None if found.level_moments is None else transformed(found.level_moments, to_cells)
        fixed = {k: 1} if point.genes.cell_intercept else {} if self.options.center else {k: 0}

        def solve(genes: slice) -> tuple[Array, Array | None, float]:
            grams = [] if found.own_gram is None else [transformed(found.own_gram[genes], to_cells)]
            if levels is not None:
                grams.append(background[genes] @ levels.astype(found.dtype))
            gram = sum(grams[1:], grams[0])
            gram *= factor[genes, None].astype(found.dtype)
            return _solve(gram, precision[genes], rhs[genes], fixed, prior.uncertain_genes)

        cuts = [slice(*span) for span in pairwise([*range(0, len(rhs), _GENES_AT_ONCE), len(rhs)])]
        means, covariances, log_determinants = zip(*self.problem.runner.map(solve, cuts), strict=True)
        covariance = np.concatenate(covariances) if prior.uncertain_genes else None
        return np.concatenate(means, dtype=float), covariance, sum(log_determinants)


def _solve(
    gram: Array, precision: Array, rhs: Array, fixed: dict[int, int], uncertain: bool
) -> tuple[Array, Array | None, float]:
    """`fixed` gives the columns that are not estimated, and their values."""
    on_diagonal = cholesky.diagonal(precision.shape[1])
    gram[:, on_diagonal] = gram[:, on_diagonal] * (1 + 1e-11) + precision
    for column, value in fixed.items():  # a row of zeros takes its column out of the system
        row = packed_row(rhs.shape[1], column)
        rhs, gram[:, row] = rhs - value * gram[:, row], 0
    triangles = cholesky.factor(gram)
    mean = cholesky.solve(triangles, rhs)
    mean[:, list(fixed)] = list(fixed.values())
    if not uncertain:
        return mean, None, 0.0
    return mean, cholesky.inverse(triangles), -float(cholesky.log_determinant(triangles).sum())
