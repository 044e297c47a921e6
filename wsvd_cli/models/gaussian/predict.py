"""Using a fit: scores for new cells, and values for gaps."""

from dataclasses import dataclass, replace

import numpy as np

from wsvd_cli.engine.simd import cholesky
from wsvd_cli.engine.source import RUN_ENTRIES, Array, Rows, RowSource, row_runs
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.errors import DataError, UsageError
from wsvd_cli.events import log
from wsvd_cli.models.axes import scatter_rows
from wsvd_cli.models.gaussian.data.observed import measure_observed
from wsvd_cli.models.gaussian.data.preprocessing import Preprocessing
from wsvd_cli.models.gaussian.data.problem import check_values, load
from wsvd_cli.models.gaussian.options import Options
from wsvd_cli.models.gaussian.solver.cells import GeneMoments, posterior
from wsvd_cli.models.gaussian.state import State, stored_genes, stored_preprocessing
from wsvd_cli.models.gaussian.summary import posterior_means
from wsvd_cli.models.interface import Data, Imputed, Request
from wsvd_cli.models.result import Fit, Projection


def project(
    runner: Runner, data: Data, reference: Fit[State], gene_map: Array, options: Options
) -> Projection:
    """Score new cells. `gene_map[j]` is the reference gene of column j, or -1.

    The reference's transform and its reading of zeros apply. Genes that the query lacks are unobserved.
    """
    source, stats, errors = data.source, data.stats, data.errors
    check_values(stats, logged=reference.state.transform == "log")
    if reference.state.errors == "poisson" and not stats.is_counts:
        raise DataError("The reference was fitted to raw counts, and the new cells' values are not counts.")
    columns = np.flatnonzero((gene_map >= 0) & reference.genes_used[gene_map])
    if len(columns) == 0:
        raise DataError("The new cells have none of the genes that the reference was fitted to.")
    sources = _checked_sources(runner, source, errors, reference, columns)
    genes = stored_genes(reference, gene_map[columns])
    n_cells, rank = source.shape[0], reference.rank
    runner.require(20 * n_cells * rank + 12 * len(columns) * rank**2, 12 * min(n_cells, 4096) * rank**2)
    problem = load(runner, sources, stored_preprocessing(reference, gene_map, columns, errors is not None))
    means = posterior_means(problem, genes, reference.state.cell_precision)
    scores = (means - reference.state.centre) @ reference.state.to_embedding
    embedding = scatter_rows(scores.astype(np.float32), problem.cells_used)
    return Projection(factors=embedding, embedding=embedding, cells_used=problem.cells_used)


def impute(runner: Runner, data: Data, fit: Fit[State], request: Request) -> Imputed:
    """Values for the requested genes, on the scale that was fitted.

    "posterior" fills the gaps and keeps observed values exactly; their sd is their standard error.
    "fitted" is the low-rank part everywhere. The arrays are float32 for float32 input, else float64.
    A gene left out of the fit keeps its gaps as NaN, and has fitted values of 0 with an sd of NaN.
    """
    source, errors, n_genes = data.source, data.errors, data.source.shape[1]
    everything = np.arange(n_genes)
    genes = everything if request.genes is None else request.genes
    used = np.flatnonzero(fit.genes_used)
    if unfitted := np.count_nonzero(~fit.genes_used[genes]):
        log.info(
            "%s of the genes were left out of the fit, which predicts nothing for them.", f"{unfitted:,}"
        )
    checked = request.sd or errors is not None
    sources = _checked_sources(runner, source, errors, fit, used) if checked else [source]
    chunk = _Chunk(
        fit,
        sources,
        genes,
        stored_preprocessing(fit, everything, genes, errors is not None)
        if request.kind == "posterior"
        else None,
        _Uncertainty.of(fit, stored_preprocessing(fit, everything, used, errors is not None), genes)
        if request.sd
        else None,
    )
    width = max(len(genes), fit.rank**2)
    runner.require(0, 80 * max(RUN_ENTRIES, n_genes, width))
    return runner.map(chunk, row_runs(sources, width))


def _checked_sources(
    runner: Runner, source: RowSource, errors: RowSource | None, fit: Fit[State], columns: Array
) -> list[RowSource]:
    if errors is not None and fit.state.transform == "log":
        raise UsageError("The model was fitted to logged counts, for which standard errors cannot be given.")
    if errors is None and fit.state.errors == "given":
        raise DataError(
            "The model was fitted with standard errors. Give these values' own with `se` or `se_layer`."
        )
    sources = [source] if errors is None else [source, errors]
    preprocessing = Preprocessing(columns, fit.state.zeros_missing)
    exact = (
        fit.state.errors != "poisson"
        if errors is None
        else measure_observed(runner, sources, preprocessing).exact
    )
    if exact and fit.state.sigma2 == 0:
        raise DataError("The model has a σ² of 0, so every observed value needs a standard error above 0.")
    return sources


def _with_sizes(preprocessing: Preprocessing, state: State, span: slice) -> Preprocessing:
    """The cells keep the sizes that they had with all of their genes."""
    if preprocessing.depth is None or state.size is None:
        return preprocessing
    return replace(preprocessing, depth=replace(preprocessing.depth, known=state.size[span]))


@dataclass(frozen=True)
class _Uncertainty:
    """Var(ũ_i·ṽ_j) = trace(Cov u_i · E[v_j v_j']) + E ũ_i' · Cov ṽ_j · E ũ_i, for the genes asked for."""

    fit: Fit[State]
    afresh: (
        tuple[Preprocessing, GeneMoments] | None
    )  # to find the cells' covariances, if they were not stored
    second: Array  # these two are packed with their off-diagonal entries doubled
    covariance: Array | None
    sigma2: Array  # NaN for a gene left out

    @classmethod
    def of(cls, fit: Fit[State], preprocessing: Preprocessing, wanted: Array) -> _Uncertainty:
        afresh = None
        if fit.state.cell_covariance is None:
            if len(preprocessing.columns) < fit.n_genes:
                raise DataError(
                    "This fit's standard deviations need all of its genes, and some have been removed. "
                    "Impute before removing them; `only` limits the result to a few."
                )
            afresh = (
                preprocessing,
                stored_genes(fit, preprocessing.columns).moments(
                    preprocessing, fit.state.cell_precision, True
                ),
            )
        asked, rank = stored_genes(fit, wanted), fit.rank
        twice = cholesky.pack(2 - np.eye(rank + 1))
        second = (asked.second_moments(np.float64) * twice)[:, : -rank - 1]
        covariance = None if asked.covariance is None else asked.covariance * twice
        sigma2 = np.where(fit.genes_used[wanted], asked.sigma2, np.nan)
        if fit.state.n_observed is not None:  # from the estimate to its posterior mean, which few raise
            count = fit.state.n_observed[wanted]
            sigma2 *= (count + 1) / np.maximum(count - 2, 1)
        return cls(fit, afresh, second, covariance, sigma2)

    def _cell_covariance(self, span: slice, rows: list[Rows]) -> Array:
        state, used = self.fit.state, self.fit.cells_used[span]
        covariance = np.tile(cholesky.pack(state.moment), (len(used), 1))  # of a cell with nothing observed
        if self.afresh is not None:
            preprocessing, gene_moments = self.afresh
            block = _with_sizes(preprocessing, state, span).block(*rows)
            found = posterior(block.weighed(gene_moments.sigma2), gene_moments).covariance
            covariance[block.used] = found if block.group is None else found[block.group]
        elif state.cell_covariance is not None and state.cell_covariance_row is not None:
            covariance[used] = state.cell_covariance[state.cell_covariance_row[span][used]]
        return covariance

    def variance(self, span: slice, rows: list[Rows]) -> Array:
        state = self.fit.state
        variance = self._cell_covariance(span, rows) @ self.second.T
        if self.covariance is not None:
            mean = self.fit.factors[span] @ np.linalg.pinv(state.to_embedding, 1e-6) + state.centre
            variance += cholesky.pack_outer(np.column_stack([mean, np.ones(len(mean))])) @ self.covariance.T
        return np.where(np.isnan(self.sigma2), np.nan, np.maximum(variance, 0))


@dataclass(frozen=True)
class _Chunk:
    """Imputes a run of rows."""

    fit: Fit[State]
    sources: list[RowSource]
    genes: Array
    observed: Preprocessing | None  # None for the low-rank part alone
    uncertainty: _Uncertainty | None

    def __call__(self, span: slice) -> dict[str, Array]:
        fit, genes = self.fit, self.genes
        rows = [source.read(span.start, span.stop) for source in self.sources]
        result = {"value": fit.gene_intercept[genes] + fit.factors[span] @ fit.loadings[genes].T}
        if self.uncertainty is not None:
            result["sd"] = self.uncertainty.variance(span, rows)
        if self.observed is not None:
            values, variance = _with_sizes(self.observed, fit.state, span).dense(*rows)
            gaps = np.isnan(values)
            result["value"] = np.where(gaps, np.where(fit.genes_used[genes], result["value"], np.nan), values)
            if self.uncertainty is not None:
                result["sd"] = np.where(gaps, result["sd"] + self.uncertainty.sigma2, variance)
        if "sd" in result:
            result["sd"] = np.sqrt(result["sd"])
        dtype = np.float32 if rows[0].dtype == np.float32 else np.float64
        return {name: array.astype(dtype, copy=False) for name, array in result.items()}
