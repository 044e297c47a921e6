"""Fit one of the three models to a data set. A model is imported only when it is used, to start sooner."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar, cast

from wsvd_cli.api.job import Job
from wsvd_cli.api.matrix import Matrix, expression_genes, open_matrix, require_counts
from wsvd_cli.api.predicting import Fitted, check_not_input, prediction_dtype, reserve_dense
from wsvd_cli.api.slots import Slots, check_key, fit_values
from wsvd_cli.api.standard_errors import open_standard_errors
from wsvd_cli.api.stored import storable
from wsvd_cli.engine.source import Array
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

MODEL_SETTINGS: dict[str, list[str]] = {
    model: [name for name in setting_names(group) if name == "layer" or name not in setting_names(Annotating)]
    for model, group in (("poisson", CountModel), ("wsvd", WeightedModel), ("ppca", GaussianModel))
}
"""The settings that shape each model's fit, and are stored with it."""

Options = TypeVar("Options", bound="DataclassInstance")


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
    provenance = {"params": params, "raw_counts": matrix.stats.is_counts}
    if model == "poisson":
        fitted, provenance["levels"] = _fit_counts(job, matrix, cast(CountModel, settings))
    else:
        fitted = _fit_gaussian(job, matrix, settings, model)
    _summarise(fitted.fit)
    return fitted, fit_values(job.dataset, fitted.fit, settings.key_added, provenance)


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
    design, levels = build_design(job.dataset, settings, matrix.stats.cell_total > 0)
    options = model_options(counts.Options, settings, "poisson")
    fit = counts.fit(job.runner, matrix.source, matrix.stats, design, options, expression_genes(job.dataset))
    return Fitted(fit, matrix, design), levels


def _fit_gaussian(job: Job, matrix: Matrix, settings: Fitting, model: str) -> Fitted:
    from wsvd_cli.models import gaussian

    options = model_options(gaussian.Options, settings, model)
    arguments = (job.runner, matrix.source, matrix.stats, options, expression_genes(job.dataset))
    if model == "ppca":
        return Fitted(gaussian.fit_ppca(*arguments), matrix)
    errors = open_standard_errors(job, cast(WeightedModel, settings))
    return Fitted(gaussian.fit_weighted(*arguments, errors), matrix, errors=errors)


def model_options[Options: "DataclassInstance"](
    options: type[Options], settings: Fitting, model: str
) -> Options:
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
