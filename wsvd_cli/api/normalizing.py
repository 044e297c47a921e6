"""`--log-normalize`: X as scanpy's `normalize_total` and `log1p` leave it, and the counts in a layer."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from wsvd_cli.api.job import Job
from wsvd_cli.api.matrix import Matrix, require_counts
from wsvd_cli.engine.source import Array, Rows, RowSource, as_sparse, block_spans
from wsvd_cli.errors import DataError, UsageError
from wsvd_cli.events import log
from wsvd_cli.io.checks import starts_with_counts
from wsvd_cli.io.dataset import Annotations, Dataset, NewX
from wsvd_cli.io.study.columns import free_name
from wsvd_cli.models.interface import TARGET_SUM
from wsvd_cli.models.stats import measure_matrix
from wsvd_cli.settings.commands import Annotating, PoissonFit, Project
from wsvd_cli.settings.resolve import amended

COUNTS = "counts"
_MARK = "wsvd_normalized"  # in uns


def on_the_counts[Settings: Annotating](dataset: Dataset, settings: Settings) -> Settings:
    """Settings that name the layer of counts, if `--log-normalize` moved them there and none is named."""
    moved = _MARK in dataset.keys("uns") and COUNTS in dataset.keys("layers")
    if settings.layer or not moved or (dataset.has_x and starts_with_counts(dataset.matrix())):
        return settings
    log.info(f"X is log-normalised, so using the layer {COUNTS!r}.")
    return amended(settings, {"layer": COUNTS})


def plan_new_x(job: Job, matrix: Matrix, settings: PoissonFit | Project) -> NewX:
    """Settled before any fitting. The rows are normalised as they are written."""
    dataset, counts = job.dataset, matrix.source
    require_counts(matrix, settings.allow_fractional)
    if job.is_backed and not settings.copy:
        raise UsageError("--log-normalize cannot change the X of a backed AnnData. Add copy=True.")
    is_there = matrix.layer == COUNTS or (COUNTS in dataset.keys("layers") and _check_equal(matrix))
    old_to = None if is_there or matrix.layer else COUNTS
    if matrix.layer and dataset.has_x and _are_other_counts(dataset.matrix(), counts):
        old_to = free_name("original_X", dataset.keys("layers"))
        log.info(f"X holds other counts, which are kept as the layer {old_to!r}.")
    genes = dataset.expression_genes()
    totals = (matrix.stats if genes is None else measure_matrix(job.runner, counts, genes)).cell_total
    job.reserve(8 * counts.stored)
    values = _LogNormalized(counts, TARGET_SUM / np.where(totals > 0, totals, TARGET_SUM))
    copies = {COUNTS: counts} if matrix.layer and not is_there else {}
    return NewX(values, old_to, copies, min(job.threads, 2))


def as_stored[Settings: Annotating](settings: Settings, new_x: NewX | None) -> Settings:
    """The settings, with the layer in which later commands will find the counts."""
    return amended(settings, {"layer": settings.layer or COUNTS}) if new_x else settings


def with_new_x(annotations: Annotations, new_x: NewX | None) -> Annotations:
    if new_x is None:
        return annotations
    marks = {("uns", "log1p"): {"base": None}, ("uns", _MARK): {"target_sum": TARGET_SUM}}
    return replace(annotations, values=annotations.values | marks, x=new_x)


@dataclass(frozen=True)
class _LogNormalized:
    counts: RowSource
    scale: Array

    on_disk = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.counts.shape

    @property
    def stored(self) -> int:
        return self.counts.stored

    def read(self, start: int, stop: int) -> Rows:
        rows, scale = self.counts.read(start, stop), self.scale[start:stop].astype(np.float32)
        if isinstance(rows, np.ndarray):
            return np.log1p(np.multiply(rows, scale[:, None], dtype=np.float32))
        values = np.repeat(scale, np.diff(rows.indptr))
        np.log1p(np.multiply(values, rows.data, out=values), out=values)
        return sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)


def _check_equal(matrix: Matrix) -> bool:
    if _differ(matrix.source, matrix.dataset.matrix(COUNTS)):
        raise DataError(
            f"{matrix.name} differs from the layer {COUNTS!r}, which --log-normalize would replace. "
            f"Give --layer {COUNTS} to use that layer, or rename it."
        )
    return True


def _are_other_counts(x: RowSource, counts: RowSource) -> bool:
    return starts_with_counts(x) and _differ(x, counts)


def _differ(one: RowSource, other: RowSource) -> bool:
    return any((as_sparse(one.read(*span)) != as_sparse(other.read(*span))).nnz for span in block_spans(one))
