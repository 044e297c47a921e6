"""Fit one of the three models to a data set. A model is imported only when it is used, to start sooner."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from wsvd_cli.api.job import Job
from wsvd_cli.api.matrix import Matrix, expression_genes, open_matrix, require_counts
from wsvd_cli.api.slots import Slots, check_key, fit_values
from wsvd_cli.api.standard_errors import open_standard_errors
from wsvd_cli.engine.source import Array, RowSource
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.errors import UsageError
from wsvd_cli.events import log, note
from wsvd_cli.io.dataset import Annotations, LayerStream, Slot
from wsvd_cli.models.result import Fit
from wsvd_cli.settings.commands import (
    Annotating,
    CountModel,
    Fitting,
    GaussianModel,
    PoissonFit,
    Ppca,
    WeightedFit,
    WeightedModel,
)
from wsvd_cli.settings.resolve import setting_names

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

    from wsvd_cli.models.counts import Design

MODEL_SETTINGS: dict[str, list[str]] = {
    model: [name for name in setting_names(group) if name == "layer" or name not in setting_names(Annotating)]
    for model, group in (("poisson", CountModel), ("wsvd", WeightedModel), ("ppca", GaussianModel))
}
"""The settings that shape each model's fit, and are stored with it."""

Options = TypeVar("Options", bound="DataclassInstance")


@dataclass(frozen=True)
class Fitted:
    """A fit beside the data that it describes: all that predictions need."""

    fit: Fit
    matrix: Matrix
    design: "Design | None" = None
    errors: RowSource | None = None

    def predict(
        self,
        runner: Runner,
        kind: str,
        genes: Array | None = None,
        log_normalize: bool = False,
        sd: bool = False,
    ) -> Iterator[dict[str, Array]]:
        """Runs of rows, as {"value": ..., "sd": ...}."""
        from wsvd_cli.models import counts, gaussian

        source = self.matrix.source
        if self.design is not None:
            return counts.impute(runner, source, self.design, self.fit, genes, kind, log_normalize, sd)
        return gaussian.impute(runner, source, self.fit, genes, kind, sd, self.errors)


def poisson_fit(job: Job, settings: PoissonFit) -> Annotations:
    """The task of `poisson-fit`."""
    return _fit_task(job, settings, "poisson")


def weighted_fit(job: Job, settings: WeightedFit) -> Annotations:
    """The task of `fit`."""
    return _fit_task(job, settings, "wsvd")


def ppca(job: Job, settings: Ppca) -> Annotations:
    """The task of `ppca`."""
    return _fit_task(job, settings, "ppca")


def fit_model(job: Job, matrix: Matrix, settings: Fitting, model: str) -> tuple[Fitted, dict[Slot, Any]]:
    """Fit `model`, whose settings must be among `settings`. Returns the fit and the slots that store it."""
    check_key(job.dataset, settings.key_added)
    params = storable(settings, MODEL_SETTINGS[model])
    provenance = {"params": params, "raw_counts": matrix.survey.is_counts}
    if model == "poisson":
        fitted, provenance["levels"] = _fit_counts(job, matrix, cast(CountModel, settings))
    else:
        fitted = _fit_gaussian(job, matrix, settings, model)
    _summarise(fitted.fit)
    return fitted, fit_values(job.dataset, fitted.fit, settings.key_added, provenance)


def storable(settings: Annotating, names: list[str]) -> dict[str, Any]:
    """Settings as uns can hold them: no None, tuples or paths."""
    stored: dict[str, Any] = {}
    for name in names:
        match getattr(settings, name):
            case None | ():
                pass
            case bool() | int() | float() | str() as value:
                stored[name] = value
            case tuple() as value:
                stored[name] = np.array(value, object)
            case value:
                stored[name] = str(value) if isinstance(value, Path) else "an AnnData"
    return stored


def prediction_dtype(matrix: Matrix, model: str) -> np.dtype[Any]:
    """Single precision, except where that would round the observed values."""
    single = model == "poisson" or matrix.source.read(0, 1).dtype == np.float32
    return np.dtype(np.float32 if single else np.float64)


def check_not_input(settings: Annotating, layers: Collection[str]) -> None:
    """Refuse to write over the matrix that is being read."""
    if settings.layer in layers:
        raise UsageError(f"Layer {settings.layer!r} is the input. Write elsewhere with --key-added.")


def reserve_dense(job: Job, what: str, n_genes: int, bytes_per_entry: int) -> None:
    """State the size of a dense result, and check that it has room."""
    n_cells = job.dataset.shape[0]
    size = n_cells * n_genes * bytes_per_entry
    log.info(f"{what} take about {size / 1e6:,.1f} MB: {n_cells:,} cells × {n_genes:,} genes.")
    job.reserve(size)


def _fit_task(job: Job, settings: PoissonFit | WeightedFit | Ppca, model: str) -> Annotations:
    matrix = open_matrix(job, settings.layer)
    if not settings.write_fitted:
        return Annotations(fit_model(job, matrix, settings, model)[1])
    name = Slots(settings.key_added).fitted
    check_not_input(settings, [name])
    dtype = prediction_dtype(matrix, model)
    reserve_dense(job, "The fitted values", job.dataset.shape[1], dtype.itemsize)
    fitted, values = fit_model(job, matrix, settings, model)
    chunks = ({name: chunk["value"]} for chunk in fitted.predict(job.runner, "fitted"))
    return Annotations(values, LayerStream((name,), dtype, chunks))


def _fit_counts(job: Job, matrix: Matrix, settings: CountModel) -> tuple[Fitted, dict[str, Array]]:
    from wsvd_cli.api.design import build_design
    from wsvd_cli.models import counts

    require_counts(matrix, settings.allow_fractional)
    design, levels = build_design(job.dataset, settings, matrix.survey.cell_total > 0)
    options = model_options(counts.Options, settings, "poisson")
    fit = counts.fit(job.runner, matrix.source, matrix.survey, design, options, expression_genes(job.dataset))
    return Fitted(fit, matrix, design), levels


def _fit_gaussian(job: Job, matrix: Matrix, settings: Fitting, model: str) -> Fitted:
    from wsvd_cli.models import gaussian

    options = model_options(gaussian.Options, settings, model)
    arguments = (job.runner, matrix.source, matrix.survey, options, expression_genes(job.dataset))
    if model == "ppca":
        return Fitted(gaussian.fit_ppca(*arguments), matrix)
    errors = open_standard_errors(job, cast(WeightedModel, settings))
    return Fitted(gaussian.fit_weighted(*arguments, errors), matrix, errors=errors)


def model_options(options: type[Options], settings: Fitting, model: str) -> Options:
    """A model's options. Those set to auto keep the model's own default."""
    names = {field.name for field in fields(options)} & set(MODEL_SETTINGS[model])
    chosen = {name: getattr(settings, name) for name in names}
    return options(**{name: value for name, value in chosen.items() if value != "auto"})


def _summarise(fit: Fit) -> None:
    iterations = len(fit.trace.objective)
    log.info(
        "Fitted %d components to %s cells × %s genes in %d iterations; they explain %.1f%% of the %s.",
        fit.scores.shape[1],
        f"{fit.cells_used.sum():,}",
        f"{fit.genes_used.sum():,}",
        iterations,
        100 * fit.variance_ratio.sum(),
        "deviance" if fit.model == "poisson" else "variance",
    )
    note(
        "fit",
        model=fit.model,
        rank=fit.scores.shape[1],
        cells_used=fit.cells_used.sum(),
        genes_used=fit.genes_used.sum(),
        converged=fit.trace.converged,
        n_iter=iterations,
        explained=fit.variance_ratio.sum(),
    )
    if not fit.trace.converged:
        log.warning("The scores had not settled after %d iterations. Raise --max-iter.", iterations)
