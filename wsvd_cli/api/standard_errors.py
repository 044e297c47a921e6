"""Find the standard errors of a weighted SVD, in the order of the values."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from wsvd_cli.api.job import Job
from wsvd_cli.api.matching import positions
from wsvd_cli.engine.source import Array, MemorySource, RowSource
from wsvd_cli.errors import DataError, UsageError, WsvdError, suggestion
from wsvd_cli.io.dataset import Axis, Dataset, Orientation
from wsvd_cli.settings.commands import StandardErrors

if TYPE_CHECKING:
    from anndata import AnnData

_BYTES_TO_REORDER = 24  # for each entry: the matrix as read, and its reordered copy


def open_standard_errors(job: Job, settings: StandardErrors) -> RowSource | None:
    """The layer or the second matrix, if either was given."""
    if settings.se is None:
        return _layer(job.dataset, settings.se_layer) if settings.se_layer else None
    if settings.se_layer:
        raise UsageError("Give the standard errors with either --se or --se-layer, not both.")
    errors = _open(job, settings.se, job.settings.cells_in)
    if isinstance(settings.se, Path | str) and _is_transposed(job.dataset, errors):
        errors = _open(job, settings.se, "rows" if errors.cells_in == "columns" else "columns")
    cells, genes = (_places(job.dataset, errors, axis) for axis in ("obs", "var"))
    source = errors.matrix()
    if errors.shape == job.dataset.shape and all(np.all(np.diff(order) > 0) for order in (cells, genes)):
        return source
    job.runner.require(_BYTES_TO_REORDER * source.stored)
    return MemorySource(source.read(0, errors.shape[0])[np.ix_(cells, genes)])


def _open(job: Job, data: Path | str | AnnData, cells_in: Orientation | None) -> Dataset:
    """Names pick the standard errors out, so a table may be read whole if its columns are in doubt."""
    try:
        return job.open(data, cells_in)
    except DataError:
        with suppress(WsvdError):
            return job.open(data, cells_in, columns="*")
        raise


def _layer(dataset: Dataset, name: str) -> RowSource:
    layers = dataset.keys("layers")
    if name not in layers:
        raise DataError(f"{dataset.name} has no layer {name!r} for --se-layer. {suggestion(name, layers)}")
    return dataset.matrix(name)


def _is_transposed(values: Dataset, errors: Dataset) -> bool:
    cells = set(values.labels("obs").tolist())
    return not cells <= set(errors.labels("obs").tolist()) and cells <= set(errors.labels("var").tolist())


def _places(values: Dataset, errors: Dataset, axis: Axis) -> Array:
    names = values.labels(axis)
    found = positions(names, errors.labels(axis))
    if (absent := found < 0).any():
        kind = "cells" if axis == "obs" else "genes"
        raise DataError(
            f"The standard errors in {errors.name} lack or repeat {absent.sum():,} of the {len(names):,} "
            f"{kind} of {values.name}, first {str(names[absent.argmax()])!r}. Give both the same names."
        )
    return found
