"""A value for every cell and gene from a fit, and the checks that come before making them."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from wsvd_cli.api.job import Job
from wsvd_cli.api.matrix import Matrix
from wsvd_cli.api.models import ModelKind
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.errors import UsageError
from wsvd_cli.events import log
from wsvd_cli.models.interface import Data, Imputed, Request
from wsvd_cli.models.result import Fit
from wsvd_cli.settings.commands import Annotating


@dataclass(frozen=True)
class Fitted:
    """A fit beside the data that it describes: all that predictions need."""

    model: ModelKind
    fit: Fit[Any]
    data: Data

    def impute(self, runner: Runner, request: Request) -> Imputed:
        return self.model.load().impute(runner, self.data, self.fit, request)


def prediction_dtype(matrix: Matrix, model: ModelKind) -> np.dtype[Any]:
    """Single precision, except where that would round the observed values."""
    single = model.needs_counts or matrix.source.read(0, 1).dtype == np.float32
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
