"""Values for gaps, and their standard deviations."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from wsvd_cli.engine.simd import cholesky
from wsvd_cli.engine.source import RUN_ENTRIES, Array, Rows, dense, row_runs
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.errors import DataError
from wsvd_cli.events import log
from wsvd_cli.models.gaussian.data.preprocessing import Preprocessing
from wsvd_cli.models.gaussian.data.problem import Inputs
from wsvd_cli.models.gaussian.gaps.curve import Gaps
from wsvd_cli.models.gaussian.projecting import checked_inputs, with_batches
from wsvd_cli.models.gaussian.solver.cells import each_cell
from wsvd_cli.models.gaussian.solver.genes import Genes
from wsvd_cli.models.gaussian.solver.noise import predictive_sigma2
from wsvd_cli.models.gaussian.state import State, block_maker, for_genes, stored_genes, stored_preprocessing
from wsvd_cli.models.interface import Data, Imputed, Request
from wsvd_cli.models.result import Fit

type Read = tuple[Rows, Rows | None, Array | None]
"""Some rows of the values, errors and batches."""


def impute(runner: Runner, data: Data, fit: Fit[State], request: Request) -> Imputed:
    """Values for the requested genes: intensities on their own scale, and others on the one that was fitted.

    "posterior" fills the gaps and keeps observed values exactly; their sd is their standard error.
    "fitted" is the predictor everywhere. The arrays are float32 for float32 input, else float64.
    A gene left out of the fit keeps its gaps as NaN, and has fitted values of 0 with an sd of NaN.
    """
    n_genes, has_errors = data.source.shape[1], data.errors is not None
    everything = np.arange(n_genes)
    genes = everything if request.genes is None else request.genes
    if unfitted := np.count_nonzero(~fit.genes_used[genes]):
        log.info(
            "%s of the genes were left out of the fit, which predicts nothing for them.", f"{unfitted:,}"
        )
    as_fitted = stored_preprocessing(fit, everything, np.flatnonzero(fit.genes_used), has_errors)
    uncertain = request.sd or (request.kind == "posterior" and fit.state.curve is not None)
    if uncertain or has_errors:
        inputs = checked_inputs(runner, data, fit.state, as_fitted)
    else:
        inputs = with_batches(Inputs(data.source), data, fit.state)
    asked = for_genes(fit, genes)
    chunk = _Chunk(
        asked,
        stored_genes(asked) if uncertain else None,
        inputs,
        stored_preprocessing(fit, everything, genes, has_errors) if request.kind == "posterior" else None,
        _covariances(fit, as_fitted) if uncertain else None,
        request.sd,
    )
    width = max(len(genes), fit.rank**2)
    runner.require(0, 120 * max(RUN_ENTRIES, n_genes, width))
    return runner.map(chunk, row_runs(inputs.matrices, width))


def _covariances(fit: Fit[State], preprocessing: Preprocessing) -> Callable[[slice, Read], Array]:
    """A function that gives the used cells' posterior covariances: as they were stored, or else afresh."""
    state = fit.state
    if (table := state.cell_covariance) is not None and (row := state.cell_covariance_row) is not None:
        return lambda span, _: table[row[span][fit.cells_used[span]]]
    if len(preprocessing.columns) < fit.n_genes:
        raise DataError(
            "This needs all of the fit's genes, and some have been removed. "
            "Impute before removing them; `only` limits the result to a few."
        )
    used = for_genes(fit, preprocessing.columns)
    genes = stored_genes(used)
    gene_moments = genes.moments(preprocessing, state.cell_precision, True)

    def afresh(span: slice, read: Read) -> Array:
        block = block_maker(used, _with_sizes(preprocessing, state, span), genes)(*read)
        return each_cell(block, gene_moments)[1][fit.cells_used[span][block.used]]

    return afresh


def _with_sizes(preprocessing: Preprocessing, state: State, span: slice) -> Preprocessing:
    """The cells keep the sizes that they had with all of their genes."""
    if preprocessing.depth is None or state.size is None:
        return preprocessing
    return replace(preprocessing, depth=replace(preprocessing.depth, known=state.size[span]))


@dataclass(frozen=True)
class _Chunk:
    """Imputes a run of rows. `fit` has only the genes that were asked for."""

    fit: Fit[State]
    genes: Genes | None  # this and `covariances` where variances are needed
    inputs: Inputs
    observed: Preprocessing | None  # None for the predictor alone
    covariances: Callable[[slice, Read], Array] | None
    sd: bool

    def __call__(self, span: slice) -> dict[str, Array]:
        fit, read = self.fit, self.inputs.read(span)
        mean, variance = self._fitted(span, read[2]), self._fitted_variance(span, read)
        if self.observed is not None:
            values, errors = _with_sizes(self.observed, fit.state, span).dense(*read[:2])
            gaps = np.isnan(values)
            mean, variance = self._given_a_gap(span, gaps, mean, variance)
            mean, variance = np.where(gaps, mean, values), np.where(gaps, variance, errors)
        if fit.state.transform == "log2":  # the median, and its sd to first order
            mean = np.exp2(mean)
            variance = variance * (np.log(2) * mean) ** 2
            if self.observed is not None:
                mean = np.where(gaps, mean, dense(self.observed.select(read[0])))
        unknown = ~fit.genes_used if self.observed is None else gaps & ~fit.genes_used
        result = {"value": np.where(unknown, 0 if self.observed is None else np.nan, mean)}
        if self.sd:
            result["sd"] = np.where(unknown, np.nan, np.sqrt(variance))
        dtype = np.float32 if read[0].dtype == np.float32 else np.float64
        return {name: array.astype(dtype, copy=False) for name, array in result.items()}

    def _fitted(self, span: slice, batch: Array | None) -> Array:
        fit = self.fit
        fitted = fit.gene_intercept + fit.factors[span] @ fit.loadings.T
        if fit.cell_intercept is not None:
            fitted += fit.cell_intercept[span, None]
        return fitted if fit.state.batches is None else fitted + fit.state.batches.offsets.T[batch]

    def _fitted_variance(self, span: slice, read: Read) -> Array:
        """A cell with nothing observed varies as the other cells do."""
        fit, state, batch = self.fit, self.fit.state, read[2]
        if self.genes is None or self.covariances is None:
            return np.zeros(())
        cell_params, moment = (
            fit.factors[span] @ np.linalg.pinv(state.to_embedding, 1e-6) + state.centre,
            state.moment,
        )
        if state.batches is not None:
            cell_params -= state.batches.composition[batch]
        if fit.cell_intercept is not None:
            cell_params, moment = (
                np.column_stack([cell_params, fit.cell_intercept[span]]),
                np.pad(moment, (0, 1)),
            )
        covariance = np.tile(cholesky.pack(moment), (len(cell_params), 1))
        covariance[fit.cells_used[span]] = self.covariances(span, read)
        return self.genes.fitted_variance(cell_params, covariance, batch)

    def _given_a_gap(self, span: slice, gaps: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Add the noise, and what the gap itself says."""
        fit, state = self.fit, self.fit.state
        if self.genes is None:
            return mean, variance
        sigma2 = self.genes.sigma2
        if state.n_observed is not None:
            sigma2 = predictive_sigma2(sigma2, state.n_observed, state.noise_strength)
        total, informative = variance + sigma2, gaps & fit.cells_used[span, None] & fit.genes_used
        if state.runs is not None and state.run is not None:
            lacked = state.runs.lacked(state.run[span])
            total[lacked] *= state.runs.inflation
            informative &= ~lacked
        if state.curve is not None:
            # The fit has moved the predictor already, so only the noise is left to move.
            places = np.nonzero(informative)
            noise, doubt = sigma2[places[1]], variance[places]
            predicted = Gaps(places[1], mean[places], total[places] + state.error_variance)
            slope, curvature = state.curve.derivatives(predicted, doubt)
            mean[places] += noise * slope
            total[places] -= noise**2 * np.minimum(curvature, 0.9 / noise)
        return mean, total
