"""Gather what a model is given beside its matrix, as far as its settings ask for it."""

from dataclasses import replace
from typing import cast

from wsvd_cli.api.design import build_design
from wsvd_cli.api.job import Job
from wsvd_cli.api.matrix import Matrix, require_counts
from wsvd_cli.api.models import ModelKind
from wsvd_cli.api.standard_errors import open_standard_errors
from wsvd_cli.io.study.dataset import samples_of
from wsvd_cli.io.study.labels import SAMPLE
from wsvd_cli.models.design import Batches, Design
from wsvd_cli.models.interface import Data
from wsvd_cli.settings.commands import Annotating, StandardErrors


def values_for(job: Job, matrix: Matrix, model: ModelKind, settings: Annotating) -> Data:
    """The matrix, if it suits the model, and any standard errors."""
    if model.needs_counts:
        require_counts(matrix, getattr(settings, "allow_fractional", False))
    errors = open_standard_errors(job, cast(StandardErrors, settings)) if "se" in model.settings else None
    labels = samples_of(matrix.dataset)
    samples = Batches(SAMPLE, labels.codes, labels.levels) if labels else None
    return Data(matrix.source, matrix.stats, errors=errors, samples=samples)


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
    return replace(data, design=build_design(matrix.dataset, cells, fitted, **columns))
