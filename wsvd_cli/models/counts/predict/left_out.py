"""The parameters of genes that a fit left out, from its tallies of them.

Each gene gets a quasi-Poisson regression under the fit's own priors, with its intercept in each batch
profiled out, and its σ² by moments. No gene depends on which others are asked for.
"""

from dataclasses import dataclass, replace

import numpy as np

from wsvd_cli.engine.simd import cholesky
from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.models.counts.likelihood.dispersion import LOG_BOUNDS, PRIOR_SD
from wsvd_cli.models.counts.likelihood.parameters import Genes
from wsvd_cli.models.counts.solver.prior import Prior, Variational
from wsvd_cli.models.counts.state import State, stored_prior
from wsvd_cli.models.counts.tallies import Tallies, thinning
from wsvd_cli.models.result import Fit

_CHUNK = 512  # genes
_MAX_STEPS, _BISECTIONS = 30, 10
_TOLERANCE = 1e-3  # of the change in any group's η
_LONGEST_STEP = 2.0
_DAMPING = 0.01  # a ridge, for terms that have no prior


def left_out_genes(runner: Runner, fit: Fit[State], tallies: Tallies, genes: Array) -> tuple[Genes, Prior]:
    """The gene side for `genes`, and its prior. Tallies that were made without factors give no loadings."""
    chunks = (genes[at : at + _CHUNK] for at in range(0, len(genes), _CHUNK))
    found = runner.map(lambda chunk: _Regression(fit, tallies, chunk).solve(), chunks)
    beta, intercepts, sigma2, weight, scale = map(np.concatenate, zip(*found, strict=True))
    slopes, loadings = np.split(beta, [len(fit.state.coding.covariate_scale)], axis=1)
    side = Genes(
        effects=np.column_stack([intercepts[:, 0], slopes]),
        loadings=np.pad(loadings, ((0, 0), (0, fit.rank - loadings.shape[1]))),
        batch_offsets=intercepts[:, 1:].T,
        sigma2=sigma2,
    )
    return side, stored_prior(fit, weight, scale)


def _totals(tallies: Tallies, genes: Array) -> Array:
    """Each gene's count in each batch. A gene with none gets a trace, to keep its intercept finite."""
    totals = tallies.totals[genes].astype(np.float64)
    return totals + (totals.sum(axis=1, keepdims=True) == 0) * 1e-3 / totals.shape[1]


@dataclass(frozen=True)
class _Regression:
    fit: Fit[State]
    tallies: Tallies
    genes: Array

    def solve(self) -> tuple[Array, ...]:
        """β, the intercept beside any batch offsets, σ², and the weight and scale for the prior."""
        count = len(self.genes)
        beta, scale, active = np.zeros((count, len(self.tallies.within))), np.ones(count), np.arange(count)
        for _ in range(_MAX_STEPS * bool(beta.size)):
            step, scale[active] = replace(self, genes=self.genes[active])._step(beta[active], scale[active])
            length = np.abs(step @ self.tallies.centres.T).max(axis=1)
            beta[active] += step * (_LONGEST_STEP / np.maximum(length, _LONGEST_STEP))[:, None]
            if not len(active := active[length > _TOLERANCE]):
                break
        expected, squares = self._moments(beta)
        weight = expected.sum(axis=1) / self._inflation(expected, squares) / self.tallies.depth.sum()
        return beta, self._intercepts(beta), self._sigma2(expected, squares), weight, scale

    def _tilted(self, beta: Array) -> tuple[Array, Array, Array]:
        """exp(z · β) at each centre, over its greatest; its sum in each batch; and the log of the rest."""
        tallies = self.tallies
        eta = beta @ tallies.centres.T
        top = eta.max(axis=1, keepdims=True)
        tilt = np.exp(np.maximum(eta - top, -60))
        rest = top + np.vecdot(beta @ tallies.within, beta)[:, None] / 2 + beta @ tallies.drift.T
        return tilt, np.maximum(tilt @ tallies.depth.T, 1e-100), rest

    def _moments(self, beta: Array) -> tuple[Array, Array]:
        """Σ m_ij and Σ m_ij² over the cells of each group."""
        tallies, (tilt, sums, _) = self.tallies, self._tilted(beta)
        rates = _totals(tallies, self.genes) / sums
        spread = np.exp(np.minimum(np.vecdot(beta @ tallies.within, beta), 2))[:, None]
        return tilt * (rates @ tallies.depth), tilt**2 * (rates**2 @ tallies.depth_squared) * spread

    def _inflation(self, expected: Array, squares: Array) -> Array:
        """The variance of the score, over what Poisson counts would give."""
        state, squares = self.fit.state, squares.sum(axis=1)
        excess = (self.tallies.pairs[self.genes] - squares) * (state.dispersion != "none")
        return 1 + np.maximum(excess, np.exp(state.log_sigma2_centre) * squares) / expected.sum(axis=1)

    def _step(self, beta: Array, scale: Array) -> tuple[Array, Array]:
        """A Newton step for β, after a new scale for the prior, which is returned with it."""
        tallies, state, totals = self.tallies, self.fit.state, _totals(self.tallies, self.genes)
        total, (expected, squares) = totals.sum(axis=1), self._moments(beta)
        inflation = self._inflation(expected, squares)[:, None]

        first = expected @ tallies.centres
        score = tallies.crossed[self.genes] - first - totals @ tallies.drift
        score -= total[:, None] * (beta @ tallies.within)
        curvature = expected @ cholesky.pack_outer(tallies.centres)
        curvature += (
            np.outer(total, cholesky.pack(tallies.within)) - cholesky.pack_outer(first) / total[:, None]
        )
        score, curvature = score / inflation - _DAMPING * beta, curvature / inflation
        diagonal, known = cholesky.diagonal(beta.shape[1]), len(state.coding.covariate_scale)
        curvature[:, diagonal] += _DAMPING
        if beta.shape[1] > known:
            prior = stored_prior(self.fit, total / inflation[:, 0] / tallies.depth.sum(), scale)
            if isinstance(prior, Variational):
                prior = prior.with_gene_scale(beta[:, known:] ** 2)
                scale = prior.gene_scale
            ridge = prior.gene_ridge
            score[:, known:] -= ridge.times(beta[:, known:])
            curvature += np.outer(ridge.weight, cholesky.pack(np.pad(ridge.shared, (known, 0))))
            curvature[:, diagonal[known:]] += ridge.diagonal
        return cholesky.solve_packed(curvature, score), scale

    def _sigma2(self, expected: Array, squares: Array) -> Array:
        """Match the thinned tally to its expectation, weighed against the prior on log σ², by bisection.

        A group's counts are taken as negative binomial, with its variation in m added to σ².
        """
        state, sizes, count = self.fit.state, self.tallies.sizes, len(self.genes)
        if state.dispersion != "gene":
            return np.full(count, np.exp(state.log_sigma2_centre))
        share = thinning(state.mean[self.genes])
        mean = share[:, None] * expected / sizes
        variation = np.maximum(sizes * squares / (expected**2 + 1e-300), 1)
        typical = squares.sum(axis=1) / expected.sum(axis=1)
        low, high = (np.full(count, bound) for bound in LOG_BOUNDS)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            sigma2 = np.exp(middle)
            whole = variation * (1 + sigma2[:, None]) - 1
            predicted = (mean + np.expm1(-np.log1p(whole * mean) / whole)) @ sizes
            score = (self.tallies.thinned[self.genes] - predicted) / share**2
            score *= sigma2 / (1 + sigma2) / (1 + sigma2 * typical) ** 2
            above = score > (middle - state.log_sigma2_centre) / PRIOR_SD**2
            low, high = np.where(above, middle, low), np.where(above, high, middle)
        return np.exp((low + high) / 2)

    def _intercepts(self, beta: Array) -> Array:
        totals, (_, sums, rest) = _totals(self.tallies, self.genes), self._tilted(beta)
        log_sums = np.log(sums) + rest
        intercept = np.log(totals.sum(axis=1)) - np.logaddexp.reduce(log_sums, axis=1)
        if totals.shape[1] == 1:
            return intercept[:, None]
        pseudo = 0.1 * np.minimum(totals.sum(axis=1, keepdims=True), 1)  # for a batch without counts
        offsets = np.log((totals + pseudo) / (np.exp(intercept[:, None] + log_sums) + pseudo))
        return np.column_stack([intercept, offsets])
