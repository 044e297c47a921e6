"""Fit one of the models to a data set."""

from dataclasses import replace
from typing import Any, cast

from wsvd_cli.api.data import data_for, of_real_cells
from wsvd_cli.api.job import Job
from wsvd_cli.api.matrix import Matrix, expression_genes, open_matrix
from wsvd_cli.api.models import COUNTS, PPCA, WEIGHTED, ModelKind
from wsvd_cli.api.normalizing import as_stored, on_the_counts, plan_new_x, with_new_x
from wsvd_cli.api.predicting import Fitted, check_not_input, prediction_dtype, reserve_dense
from wsvd_cli.api.storage.origin import Origin
from wsvd_cli.api.storage.params import storable
from wsvd_cli.api.storage.slots import Slots
from wsvd_cli.api.storage.writing import check_key, fit_values, scanpy_values
from wsvd_cli.api.study import mention_uncorrected
from wsvd_cli.events import log, note
from wsvd_cli.io.dataset import Annotations, Dataset, LayerStream, Slot
from wsvd_cli.models.interface import Request
from wsvd_cli.models.result import Result
from wsvd_cli.settings.commands import Fitting, PoissonFit, Ppca, WeightedFit


def poisson_fit(job: Job, settings: PoissonFit) -> Annotations:
    """The task of `poisson-fit`."""
    return _fit_task(job, settings, COUNTS)


def weighted_fit(job: Job, settings: WeightedFit) -> Annotations:
    """The task of `fit`."""
    return _fit_task(job, settings, WEIGHTED)


def ppca(job: Job, settings: Ppca) -> Annotations:
    """The task of `ppca`."""
    return _fit_task(job, settings, PPCA)


def fit_model(job: Job, matrix: Matrix, settings: Fitting, model: ModelKind) -> Fitted:
    """Fit `model`, whose settings must be among `settings`."""
    data = replace(data_for(job, matrix, model, settings), eligible=expression_genes(job.dataset))
    fit = of_real_cells(job, data, lambda cells: model.load().fit(job.runner, cells, model.options(settings)))
    _summarise(fit, model)
    return Fitted(model, fit, data)


def stored_values(dataset: Dataset, fitted: Fitted, settings: Fitting, embed: bool = True) -> dict[Slot, Any]:
    """The slots that store a new fit, and with `embed` those that scanpy reads."""
    slots, name = Slots(settings.key_added), fitted.model.name
    params = storable(settings, fitted.model.settings)
    values = fit_values(dataset, slots, fitted.fit, name, params, Origin.of(fitted.data.stats))
    return values | (scanpy_values(dataset, slots, fitted.fit, name) if embed else {})


def _fit_task(job: Job, settings: PoissonFit | WeightedFit | Ppca, model: ModelKind) -> Annotations:
    check_key(job.dataset, settings.key_added)
    settings = on_the_counts(job.dataset, settings) if model.needs_counts else settings
    matrix, layers = open_matrix(job, settings.layer), None
    mention_uncorrected(job.dataset, settings)
    normalize = isinstance(settings, PoissonFit) and settings.log_normalize
    new_x = plan_new_x(job, matrix, cast(PoissonFit, settings)) if normalize else None
    if settings.write_fitted:
        name, dtype = Slots(settings.key_added).fitted, prediction_dtype(matrix, model)
        check_not_input(settings, [name])
        reserve_dense(job, "The fitted values", job.dataset.shape[1], dtype.itemsize)
    fitted = fit_model(job, matrix, settings, model)
    if settings.write_fitted:
        chunks = ({name: chunk["value"]} for chunk in fitted.impute(job.runner, Request(kind="fitted")))
        layers = LayerStream((name,), dtype, chunks)
    values = stored_values(job.dataset, fitted, as_stored(settings, new_x))
    return with_new_x(Annotations(values, layers), new_x)


def _summarise(fit: Result, model: ModelKind) -> None:
    iterations = len(fit.trace.objective)
    log.info(
        "Fitted %d components to %s cells × %s genes in %d iterations; they explain %.1f%% of the %s.",
        fit.rank,
        f"{fit.cells_used.sum():,}",
        f"{fit.genes_used.sum():,}",
        iterations,
        100 * fit.variance_ratio.sum(),
        model.explains,
    )
    if (width := fit.embedding.shape[1]) != fit.rank:
        log.info(
            "The embedding has %d columns, as it also draws on the counts beyond those components.", width
        )
    note(
        "fit",
        model=model.name,
        rank=fit.rank,
        cells_used=fit.cells_used.sum(),
        genes_used=fit.genes_used.sum(),
        converged=fit.trace.converged,
        n_iter=iterations,
        explained=fit.variance_ratio.sum(),
    )
    if fit.trace.broke_down:
        log.warning(
            "The fit broke down after %d iterations, and is given as it stood. "
            "Look for extreme values, or lower --rank.",
            iterations,
        )
    elif not fit.trace.converged:
        log.warning("The scores had not settled after %d iterations. Raise --max-iter.", iterations)
