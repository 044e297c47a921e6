"""Gather what a model is given beside its matrix, as far as its settings ask for it."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from wsvd_cli.api.design import build_design
from wsvd_cli.api.job import Job
from wsvd_cli.api.matrix import Matrix, require_counts
from wsvd_cli.api.models import ModelKind
from wsvd_cli.api.standard_errors import open_standard_errors
from wsvd_cli.engine.source import Array, RowSubset
from wsvd_cli.errors import EntryError
from wsvd_cli.io.study.dataset import samples_of
from wsvd_cli.io.study.labels import SAMPLE
from wsvd_cli.models.axes import PerCell, map_rows, scatter_rows
from wsvd_cli.models.design import Batches, Design
from wsvd_cli.models.interface import Data
from wsvd_cli.models.stats import measure_matrix
from wsvd_cli.settings.commands import Annotating, StandardErrors


def values_for(job: Job, matrix: Matrix, model: ModelKind, settings: Annotating) -> Data:
    """The matrix, if it suits the model, and any standard errors."""
    if model.needs_counts:
        require_counts(matrix, getattr(settings, "allow_fractional", False))
    errors = open_standard_errors(job, cast(StandardErrors, settings)) if "se" in model.settings else None
    labels = samples_of(matrix.dataset)
    samples = Batches(SAMPLE, labels.codes, labels.levels) if labels else None
    declared = matrix.dataset.holds_intensities
    return Data(matrix.source, matrix.stats, errors=errors, samples=samples, declared_intensities=declared)


def data_for(
    job: Job, matrix: Matrix, model: ModelKind, settings: Annotating, fitted: Design | None = None
) -> Data:
    """The same with the design that obs gives, coded as a `fitted` one was if there is one."""
    data = values_for(job, matrix, model, settings)
    columns = {
        name: getattr(settings, name)
        for name in ("batch", "covariate", "size_factors")
        if name in model.settings
    }
    cells = (matrix.stats.cell_total > 0) | (not model.needs_counts)
    if (real := matrix.dataset.real_cells()) is not None:
        cells &= real
    return replace(data, design=build_design(matrix.dataset, cells, fitted, **columns))


def some_cells(job: Job, data: Data, rows: Array) -> Data:
    """The same for these rows alone."""

    def kept(values: Array) -> Array:
        return values[rows]

    source = RowSubset(data.source, rows, data.source.stored)
    return replace(
        data,
        source=source,
        stats=measure_matrix(job.runner, source),
        errors=None if data.errors is None else RowSubset(data.errors, rows, data.errors.stored),
        design=map_rows(data.design, PerCell, kept),
        samples=map_rows(data.samples, PerCell, kept),
    )


def of_real_cells[Found](job: Job, data: Data, find: Callable[[Data], Found]) -> Found:
    """Fit or project without the rows that are not cells. They get zeros, like any cell that is left out."""
    real = job.dataset.real_cells()
    if real is None:
        return find(data)
    rows = np.flatnonzero(real)
    try:
        found = find(some_cells(job, data, rows))
    except EntryError as error:
        raise EntryError(error.template, int(rows[error.cell]), error.gene) from None
    return map_rows(found, PerCell, lambda values: scatter_rows(values, real))
