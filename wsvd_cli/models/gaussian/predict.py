"""Using a fit: scores for new cells, and values for gaps."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wsvd_cli.engine.simd import cholesky
from wsvd_cli.engine.source import RUN_ENTRIES, Array, Rows, RowSource, row_runs
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.errors import DataError, UsageError
from wsvd_cli.events import log
from wsvd_cli.models.gaussian.cells import Given, posterior
from wsvd_cli.models.gaussian.census import take_census
from wsvd_cli.models.gaussian.problem import check_values, load
from wsvd_cli.models.gaussian.reading import Preprocessing
from wsvd_cli.models.gaussian.stored import posterior_means, stored_genes, stored_reading
from wsvd_cli.models.result import Fit, Projection, scatter_rows
from wsvd_cli.models.stats import MatrixStats


def project(
    runner: Runner,
    source: RowSource,
    stats: MatrixStats,
    reference: Fit,
    gene_map: Array,
    errors: RowSource | None = None,
) -> Projection:
    """Score new cells. `gene_map[j]` is the reference gene of column j, or -1.

    The reference's transform and its reading of zeros apply. Genes that the query lacks are unobserved.
    """
    check_values(stats, logged=reference.state["transform"] == "log")
    if reference.state["errors"] == "poisson" and not stats.is_counts:
        raise DataError("The reference was fitted to raw counts, and the new cells' values are not counts.")
    columns = np.flatnonzero((gene_map >= 0) & reference.genes_used[gene_map])
    if len(columns) == 0:
        raise DataError("The new cells have none of the genes that the reference was fitted to.")
    sources = _checked_sources(runner, source, errors, reference, columns)
    genes = stored_genes(reference, gene_map[columns])
    n_cells, rank = source.shape[0], reference.scores.shape[1]
    runner.require(20 * n_cells * rank + 12 * len(columns) * rank**2, 12 * min(n_cells, 4096) * rank**2)
    problem = load(runner, sources, stored_reading(reference, gene_map, columns, errors is not None))
    means = posterior_means(problem, genes, float(reference.state["cell_precision"]))
    scores = (means - reference.state["centre"]) @ reference.state["to_scores"]
    return Projection(scatter_rows(scores.astype(np.float32), problem.cells_used), problem.cells_used)


def impute(
    runner: Runner,
    source: RowSource,
    fit: Fit,
    genes: Array | None = None,
    kind: str = "posterior",
    sd: bool = False,
    errors: RowSource | None = None,
) -> Iterator[dict[str, Array]]:
    """Runs of rows {"value": ..., "sd": ...} for the columns `genes`, on the scale that was fitted.

    "posterior" fills the gaps and keeps observed values exactly; their sd is their standard error.
    "fitted" is the low-rank part everywhere. The arrays are float32 for float32 input, else float64.
    A gene left out of the fit keeps its gaps as NaN, and has fitted values of 0 with an sd of NaN.
    """
    n_genes = source.shape[1]
    everything = np.arange(n_genes)
    genes = everything if genes is None else genes
    used = np.flatnonzero(fit.genes_used)
    if unfitted := np.count_nonzero(~fit.genes_used[genes]):
        log.info(
            "%s of the genes were left out of the fit, which predicts nothing for them.", f"{unfitted:,}"
        )
    sources = _checked_sources(runner, source, errors, fit, used) if sd or errors is not None else [source]
    chunk = _Chunk(
        fit,
        sources,
        genes,
        stored_reading(fit, everything, genes, errors is not None) if kind == "posterior" else None,
        _Uncertainty.of(fit, stored_reading(fit, everything, used, errors is not None), genes)
        if sd
        else None,
    )
    width = max(len(genes), fit.scores.shape[1] ** 2)
    runner.require(0, 80 * max(RUN_ENTRIES, n_genes, width))
    return runner.map(chunk, row_runs(sources, width))


def _checked_sources(
    runner: Runner, source: RowSource, errors: RowSource | None, fit: Fit, columns: Array
) -> list[RowSource]:
    if errors is not None and fit.state["transform"] == "log":
        raise UsageError("The model was fitted to logged counts, for which standard errors cannot be given.")
    sources = [source] if errors is None else [source, errors]
    reading = Preprocessing(columns, bool(fit.state["zeros_missing"]))
    exact = (
        fit.state["errors"] != "poisson" if errors is None else take_census(runner, sources, reading).exact
    )
    if exact and fit.state["sigma2"] == 0:
        raise DataError("The model has a σ² of 0, so every observed value needs a standard error above 0.")
    if errors is None and fit.state["errors"] == "given":
        log.warning("The model was fitted with standard errors. None are given here, so they count as 0.")
    return sources


@dataclass(frozen=True)
class _Uncertainty:
    """Var(ũ_i·ṽ_j) = trace(Cov u_i · E[v_j v_j']) + E ũ_i' · Cov ṽ_j · E ũ_i, for the genes asked for."""

    reading: Preprocessing
    given: Given
    moment: Array  # packed; the covariance of a cell with nothing observed
    centre: Array
    second: Array  # these two are packed with their off-diagonal entries doubled
    covariance: Array | None
    sigma2: Array  # NaN for a gene left out

    @classmethod
    def of(cls, fit: Fit, reading: Preprocessing, wanted: Array) -> _Uncertainty:
        given = stored_genes(fit, reading.columns).given(reading, float(fit.state["cell_precision"]), True)
        asked, rank = stored_genes(fit, wanted), fit.scores.shape[1]
        twice = cholesky.pack(2 - np.eye(rank + 1))
        second = (asked.second_moments(np.float64) * twice)[:, : -rank - 1]
        covariance = None if asked.covariance is None else asked.covariance * twice
        sigma2 = np.where(fit.genes_used[wanted], asked.sigma2, np.nan)
        if fit.gene_sigma2 is not None:  # from the estimate to its posterior mean, which few values raise
            count = fit.per_gene["n_observed"][wanted]
            sigma2 *= (count + 1) / np.maximum(count - 2, 1)
        moment = cholesky.pack(fit.state["moment"])
        return cls(reading, given, moment, fit.state["centre"], second, covariance, sigma2)

    def variance(self, rows: list[Rows]) -> Array:
        block = self.reading.block(*rows)
        cells = posterior(block.weighed(self.given.sigma2), self.given)
        covariance = np.tile(self.moment, (len(block.used), 1))
        covariance[block.used] = cells.covariance if block.group is None else cells.covariance[block.group]
        variance = covariance @ self.second.T
        if self.covariance is not None:
            mean = np.tile(np.append(self.centre, 1), (len(block.used), 1))
            mean[block.used, :-1] = cells.mean
            variance += cholesky.pack_outer(mean) @ self.covariance.T
        return np.where(np.isnan(self.sigma2), np.nan, np.maximum(variance, 0))


@dataclass(frozen=True)
class _Chunk:
    """Imputes a run of rows."""

    fit: Fit
    sources: list[RowSource]
    genes: Array
    observed: Preprocessing | None  # None for the low-rank part alone
    uncertainty: _Uncertainty | None

    def __call__(self, span: slice) -> dict[str, Array]:
        fit, genes = self.fit, self.genes
        rows = [source.read(span.start, span.stop) for source in self.sources]
        result = {"value": fit.gene_intercept[genes] + fit.scores[span] @ fit.loadings[genes].T}
        if self.uncertainty is not None:
            result["sd"] = self.uncertainty.variance(rows)
        if self.observed is not None:
            values, variance = self.observed.dense(*rows)
            gaps = np.isnan(values)
            result["value"] = np.where(gaps, np.where(fit.genes_used[genes], result["value"], np.nan), values)
            if self.uncertainty is not None:
                result["sd"] = np.where(gaps, result["sd"] + self.uncertainty.sigma2, variance)
        if "sd" in result:
            result["sd"] = np.sqrt(result["sd"])
        dtype = np.float32 if rows[0].dtype == np.float32 else np.float64
        return {name: array.astype(dtype, copy=False) for name, array in result.items()}
