"""Denoised counts: the posterior of each entry's expected count."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from wsvd_cli.engine.source import RUN_ENTRIES, Array, Rows, RowSource, dense, row_runs
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.errors import DataError
from wsvd_cli.models.counts.design import CellInputs
from wsvd_cli.models.counts.likelihood.dispersion import fisher_weight
from wsvd_cli.models.counts.likelihood.parameters import FACTORS, INTERCEPT, Genes
from wsvd_cli.models.counts.likelihood.plain import mean_of
from wsvd_cli.models.counts.predict.extending import fit_more_genes
from wsvd_cli.models.counts.predict.left_out import left_out_genes
from wsvd_cli.models.counts.solver.prior import Prior, Variational
from wsvd_cli.models.counts.state import State, stored_cells, stored_genes, stored_prior
from wsvd_cli.models.interface import TARGET_SUM, Data, Imputed, Request
from wsvd_cli.models.result import Fit
from wsvd_cli.models.stats import measure_matrix


def impute(runner: Runner, data: Data, fit: Fit[State], request: Request) -> Imputed:
    """Denoise the requested genes.

    "fitted" is the mean m. "posterior" is m (1 + σ²y)/(1 + σ²m), the mean of the entry's own rate, which
    is Gamma about m. Genes that the fit left out are fitted first. If the fit found no structure, the
    posterior does without its factors, which would only make genes look correlated.
    """
    source, design, state = data.source, data.design, fit.state
    genes = np.arange(source.shape[1]) if request.genes is None else request.genes
    batches = state.coding.batches(design)
    if batches and (unseen := sorted(set(batches.levels) - set(state.coding.batch_levels))):
        raise DataError(f"The fit has no batch {str(unseen[0])!r}. Restore the batches' names, or fit again.")
    totals = state.cell_total
    if totals is None:
        totals = measure_matrix(runner, source, state.mean > 0).cell_total
    inputs, cell_params = state.coding.inputs(design, totals), stored_cells(fit)
    runner.require(
        8 * cell_params.size + 100 * len(genes) * (cell_params.shape[1] + 16),
        40 * max(RUN_ENTRIES, source.shape[1]),
    )
    posterior, unfitted, tallies = request.kind == "posterior", ~fit.genes_used[genes], state.left_out
    if posterior and not state.supported_rank:
        cell_params[FACTORS], cell_params[INTERCEPT], unfitted[:] = 0, inputs.offset, True
        tallies = state.without_factors
    if tallies is None:
        extend = partial(fit_more_genes, runner, source, inputs, cell_params, fit)
    else:
        extend = partial(left_out_genes, runner, fit, tallies)
    side, loading_variance = _gene_side(fit, genes, unfitted, extend)
    predictor = _Predictor(
        source,
        inputs,
        cell_params,
        genes,
        side,
        posterior,
        _Corrected.of(fit, cell_params, inputs.offset) if request.corrected else None,
        totals if request.log_normalize else None,
        _Uncertainty.of(fit, side, loading_variance) if request.sd else None,
    )
    return runner.map(predictor, row_runs([source], len(genes)))


def _gene_side(
    fit: Fit[State], genes: Array, extra: Array, extend: Callable[[Array], tuple[Genes, Prior]]
) -> tuple[Genes, Array]:
    """The parameters of `genes`, and their loadings' posterior variances. Those `extra` are fitted now."""
    side = stored_genes(fit, genes)
    mean = fit.state.mean[genes]
    scale = np.ones(len(genes)) if fit.state.prior_scale is None else fit.state.prior_scale[genes]
    prior = stored_prior(fit, fisher_weight(mean, side.sigma2), scale)
    variance = _loading_variance(prior, side, fit.state.factor_squares)
    if extra.any():
        columns, order = np.unique(genes[extra], return_inverse=True)
        more, prior = extend(columns)
        side.effects[extra], side.loadings[extra] = more.effects[order], more.loadings[order]
        side.batch_offsets[:, extra], side.sigma2[extra] = more.batch_offsets[:, order], more.sigma2[order]
        variance[extra] = _loading_variance(prior, more, fit.state.factor_squares)[order]
    parts = (side.effects, side.loadings, side.batch_offsets, side.sigma2)
    return Genes(*(np.ascontiguousarray(part, np.float32) for part in parts)), variance.astype(np.float32)


def _weight(genes: Genes) -> Array:
    return fisher_weight(np.exp(genes.effects[:, 0]), genes.sigma2)


def _loading_variance(prior: Prior, genes: Genes, squares: Array) -> Array:
    if isinstance(prior, Variational):
        return prior.loading_variance.copy()
    return 1 / (np.outer(_weight(genes), squares) + prior.strength + 1e-9)


@dataclass(frozen=True)
class _Uncertainty:
    """The posterior variance of η, from the factors, the loadings and both intercepts."""

    information: Array  # on each factor and the intercept, in a cell of mean depth
    ridge: Array
    from_cells: Array
    from_genes: Array

    @classmethod
    def of(cls, fit: Fit[State], side: Genes, loading_variance: Array) -> _Uncertainty:
        intercept_variance = 1 / (fit.n_cells * _weight(side) + 1)
        from_cells = np.column_stack(
            [side.loadings**2, np.full(len(side.loadings), fit.state.cell_intercept)]
        )
        from_genes = np.column_stack([loading_variance, intercept_variance])
        return cls(
            fit.state.information,
            np.append(fit.state.cell_ridge, 0) + 1e-9,
            from_cells,
            from_genes.astype(np.float32),
        )

    def __call__(self, cell_params: Array) -> Array:
        cell_variance = 1 / (np.outer(np.exp(cell_params[INTERCEPT]), self.information) + self.ridge)
        squares = np.column_stack([cell_params[FACTORS] ** 2, np.ones(len(cell_params), np.float32)])
        return cell_variance.astype(np.float32) @ self.from_cells.T + squares @ self.from_genes.T


@dataclass(frozen=True)
class _Corrected:
    """The means that cells of these depths would have with no batch effect, and average covariates."""

    factors: Array
    log_total: Array  # of the fitted genes, whose intercepts and loadings follow
    intercept: Array
    loadings: Array

    @classmethod
    def of(cls, fit: Fit[State], cell_params: Array, offset: Array) -> _Corrected:
        state, used, whole = fit.state, fit.genes_used, fit.state.embedder
        factors = cell_params[FACTORS] if state.corrected_factors is None else state.corrected_factors
        if state.corrected_factors is None and state.batch_offsets is not None and state.supported_rank:
            raise DataError("This fit was made before batches were aligned. Fit again to use `corrected`.")
        total, intercept, loadings = (
            (whole.total, whole.intercept, whole.loadings)
            if whole
            else (state.mean[used].sum(), fit.gene_intercept[used], fit.loadings[used])
        )
        return cls(factors, offset + np.log(total), intercept.astype(np.float32), loadings.astype(np.float32))

    def __call__(self, rows: slice, side: Genes) -> Array:
        factors = self.factors[rows]
        parts = np.array_split(factors, -(-len(factors) * len(self.intercept) // RUN_ENTRIES))
        total = np.concatenate(
            [mean_of(part @ self.loadings.T + self.intercept).sum(axis=1) for part in parts]
        )
        intercept = (self.log_total[rows] - np.log(total)).astype(np.float32)
        return mean_of(factors @ side.loadings.T + side.effects[:, 0] + intercept[:, None])


@dataclass(frozen=True)
class _Predictor:
    source: RowSource
    inputs: CellInputs
    cell_params: Array
    genes: Array
    side: Genes
    posterior: bool
    corrected: _Corrected | None
    totals: Array | None  # to normalise by, before the logarithm
    uncertainty: _Uncertainty | None

    def __call__(self, rows: slice) -> dict[str, Array]:
        mean, sigma2 = self._mean(rows), self.side.sigma2
        value = mean if self.corrected is None else self.corrected(rows, self.side)
        shrink, shape = np.float32(1), None
        if self.posterior:
            shrink = 1 / (1 + sigma2 * mean)
            shape = 1 + sigma2 * _columns(self.source.read(rows.start, rows.stop), self.genes)
            value = value * shrink * shape
        result = {"value": value}
        if self.uncertainty is not None:
            own = 0 if shape is None else sigma2 / shape
            result["sd"] = value * np.sqrt(self.uncertainty(self.cell_params[rows]) * shrink**2 + own)
        if self.totals is not None:
            totals = self.totals[rows]
            scale = (TARGET_SUM / np.where(totals > 0, totals, np.inf)).astype(np.float32)[:, None]
            if "sd" in result:
                result["sd"] *= scale / (1 + scale * value)
            result["value"] = np.log1p(scale * value)
        return result

    def _mean(self, rows: slice) -> Array:
        side, cell_params = self.side, self.cell_params[rows]
        cells = np.hstack(
            [np.ones((len(cell_params), 1)), self.inputs.covariates[rows], cell_params[FACTORS]],
            dtype=np.float32,
        )
        eta = cells @ np.hstack([side.effects, side.loadings]).T
        eta += cell_params[INTERCEPT][:, None]
        if len(side.batch_offsets):
            eta += side.batch_offsets[self.inputs.batch[rows]]
        return mean_of(eta)


def _columns(counts: Rows, genes: Array) -> Array:
    if not np.array_equal(genes, np.arange(counts.shape[1])):
        counts = counts[:, genes]
    return dense(counts.astype(np.float32, copy=False))
