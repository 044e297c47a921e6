"""Denoised counts: the posterior of each entry's expected count."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from wsvd_cli.engine.source import RUN_ENTRIES, Array, Rows, RowSource, dense, row_runs
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.errors import DataError
from wsvd_cli.models.counts.design import CellInputs, Coding, Design
from wsvd_cli.models.counts.likelihood.block import Genes
from wsvd_cli.models.counts.likelihood.dispersion import fisher_weight
from wsvd_cli.models.counts.likelihood.kernels import MAX_ETA, MIN_ETA
from wsvd_cli.models.counts.predict.extending import fit_more_genes
from wsvd_cli.models.counts.solver.prior import Prior, Variational
from wsvd_cli.models.counts.stored import stored_cells, stored_genes, stored_prior
from wsvd_cli.models.result import Fit
from wsvd_cli.models.stats import measure_matrix

TARGET_SUM = 10_000  # of a cell, before the logarithm


def impute(
    runner: Runner,
    source: RowSource,
    design: Design,
    fit: Fit,
    genes: Array | None = None,
    kind: str = "posterior",
    log_normalize: bool = False,
    sd: bool = False,
) -> Iterator[dict[str, Array]]:
    """Runs of rows {"value": ..., "sd": ...} for the columns `genes`.

    "fitted" is the mean m. "posterior" is m (1 + σ²y)/(1 + σ²m), the mean of the entry's own rate, which
    is Gamma about m. Genes that the fit left out are fitted first. If the fit found no structure, the
    posterior does without its factors, which would only make genes look correlated.
    """
    n_cells, n_columns = source.shape
    genes = np.arange(n_columns) if genes is None else genes
    coding, cell_params = Coding.restored(fit.state), stored_cells(fit)
    inputs = coding.inputs(design, np.ones(n_cells))
    if unseen := sorted(set(design.batch_levels) - set(coding.batch_levels)):
        raise DataError(f"The fit has no batch {str(unseen[0])!r}. Restore the batches' names, or fit again.")
    runner.require(
        8 * cell_params.size + 100 * len(genes) * (cell_params.shape[1] + 16),
        40 * max(RUN_ENTRIES, n_columns),
    )
    unfitted = ~fit.genes_used[genes]
    if kind == "posterior" and not fit.state["supported_rank"]:
        totals = measure_matrix(runner, source, fit.per_gene["mean"] > 0).cell_total
        cell_params[:, :-1], cell_params[:, -1], unfitted[:] = 0, coding.inputs(design, totals).offset, True
    side, loading_variance = _gene_side(runner, source, inputs, cell_params, fit, genes, unfitted)
    predictor = _Predictor(source, inputs, cell_params, fit, genes, side, kind == "posterior", log_normalize)
    if sd:
        predictor = replace(predictor, spread=_Spread.of(fit, side, loading_variance))
    return runner.map(predictor, row_runs([source], len(genes)))


def _gene_side(
    runner: Runner,
    source: RowSource,
    inputs: CellInputs,
    cell_params: Array,
    fit: Fit,
    genes: Array,
    extra: Array,
) -> tuple[Genes, Array]:
    """The parameters of `genes`, and their loadings' posterior variances. Those `extra` are fitted now."""
    side = stored_genes(fit, genes)
    mean = fit.per_gene["mean"][genes]
    scale = fit.per_gene.get("prior_scale", fit.genes_used)[genes]
    prior = stored_prior(fit, fisher_weight(mean, side.sigma2), scale)
    variance = _loading_variance(prior, side, cell_params[fit.cells_used])
    if extra.any():
        columns, order = np.unique(genes[extra], return_inverse=True)
        more, prior = fit_more_genes(runner, source, inputs, cell_params, fit, columns)
        side.effects[extra], side.loadings[extra] = more.effects[order], more.loadings[order]
        side.batch_offsets[:, extra], side.sigma2[extra] = more.batch_offsets[:, order], more.sigma2[order]
        variance[extra] = _loading_variance(prior, more, cell_params[fit.cells_used])[order]
    parts = (side.effects, side.loadings, side.batch_offsets, side.sigma2)
    return Genes(*(np.ascontiguousarray(part, np.float32) for part in parts)), variance.astype(np.float32)


def _weight(genes: Genes) -> Array:
    return fisher_weight(np.exp(genes.effects[:, 0]), genes.sigma2)


def _loading_variance(prior: Prior, genes: Genes, cell_params: Array) -> Array:
    if isinstance(prior, Variational):
        return prior.loading_variance.copy()
    squares = np.vecdot(cell_params[:, :-1].T, cell_params[:, :-1].T)
    return 1 / (np.outer(_weight(genes), squares) + prior.strength + 1e-9)


@dataclass(frozen=True)
class _Spread:
    """The posterior variance of η, from the scores, the loadings and both intercepts."""

    information: Array  # on each score and the offset, in a cell of mean depth
    ridge: Array
    from_cells: Array
    from_genes: Array

    @classmethod
    def of(cls, fit: Fit, side: Genes, loading_variance: Array) -> _Spread:
        fitted = stored_genes(fit, np.flatnonzero(fit.genes_used))
        information = np.append(_weight(fitted) @ fitted.loadings**2, _weight(fitted).sum())
        intercept_variance = 1 / (fit.cells_used.sum() * _weight(side) + 1)
        from_cells = np.column_stack(
            [side.loadings**2, np.full(len(side.loadings), fit.state["cell_intercept"])]
        )
        from_genes = np.column_stack([loading_variance, intercept_variance])
        return cls(
            information,
            np.append(fit.state["cell_ridge"], 0) + 1e-9,
            from_cells,
            from_genes.astype(np.float32),
        )

    def __call__(self, cell_params: Array) -> Array:
        cell_variance = 1 / (np.outer(np.exp(cell_params[:, -1]), self.information) + self.ridge)
        squares = np.column_stack([cell_params[:, :-1] ** 2, np.ones(len(cell_params), np.float32)])
        return cell_variance.astype(np.float32) @ self.from_cells.T + squares @ self.from_genes.T


@dataclass(frozen=True)
class _Predictor:
    source: RowSource
    inputs: CellInputs
    cell_params: Array
    fit: Fit
    genes: Array
    side: Genes
    posterior: bool
    log_normalize: bool
    spread: _Spread | None = None

    def __call__(self, rows: slice) -> dict[str, Array]:
        mean, sigma2 = self._mean(rows), self.side.sigma2
        counts = self.source.read(rows.start, rows.stop) if self.posterior or self.log_normalize else None
        value, shrink, shape = mean, np.float32(1), None
        if self.posterior and counts is not None:
            shrink = 1 / (1 + sigma2 * mean)
            shape = 1 + sigma2 * _columns(counts, self.genes)
            value = mean * shrink * shape
        result = {"value": value}
        if self.spread is not None:
            own = 0 if shape is None else sigma2 / shape
            result["sd"] = value * np.sqrt(self.spread(self.cell_params[rows]) * shrink**2 + own)
        if self.log_normalize and counts is not None:
            totals = counts @ (self.fit.per_gene["mean"] > 0).astype(np.float64)
            scale = (TARGET_SUM / np.where(totals > 0, totals, np.inf)).astype(np.float32)[:, None]
            if "sd" in result:
                result["sd"] *= scale / (1 + scale * value)
            result["value"] = np.log1p(scale * value)
        return result

    def _mean(self, rows: slice) -> Array:
        side, cell_params = self.side, self.cell_params[rows]
        cells = np.hstack(
            [np.ones((len(cell_params), 1)), self.inputs.covariates[rows], cell_params[:, :-1]],
            dtype=np.float32,
        )
        eta = cells @ np.hstack([side.effects, side.loadings]).T
        eta += cell_params[:, -1:]
        if len(side.batch_offsets):
            eta += side.batch_offsets[self.inputs.batch[rows]]
        return np.exp(eta.clip(MIN_ETA, MAX_ETA, out=eta), out=eta)


def _columns(counts: Rows, genes: Array) -> Array:
    if not np.array_equal(genes, np.arange(counts.shape[1])):
        counts = counts[:, genes]
    return dense(counts.astype(np.float32, copy=False))
