"""The matrix that a model is given, and whether its values suit that model."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from wsvd_cli.api.job import Job
from wsvd_cli.engine.source import Array, RowSource
from wsvd_cli.errors import DataError, WsvdError
from wsvd_cli.events import log, stage
from wsvd_cli.io.checks import starts_with_counts
from wsvd_cli.io.dataset import Dataset
from wsvd_cli.io.study.dataset import samples_of
from wsvd_cli.models.intensities import are_intensities
from wsvd_cli.models.stats import Entry, MatrixStats, measure_matrix


@dataclass(frozen=True)
class Matrix:
    """X or a layer, with what one pass over it found."""

    dataset: Dataset
    layer: str | None
    source: RowSource
    stats: MatrixStats

    @property
    def name(self) -> str:
        part = {None: "X", "raw": ".raw"}.get(self.layer, f"Layer {self.layer!r}")
        return f"{part} of {self.dataset.name}"

    @property
    def holds_intensities(self) -> bool:
        """Whether the values are intensities that have not been logged, and so no counts even if whole."""
        return are_intensities(self.source, self.stats, self.dataset.holds_intensities)

    def describe(self, entry: Entry) -> str:
        """An entry's value and place, to follow "holds"."""
        cell, gene = self.dataset.labels("obs")[entry.cell], self.dataset.labels("var")[entry.gene]
        value = "a missing value" if np.isnan(entry.value) else f"{entry.value:.7g}"
        if entry is self.stats.fractional and float(value).is_integer():
            value = f"{entry.value}{', which float32 has rounded,' if entry.value.is_integer() else ''}"
        samples = samples_of(self.dataset)
        where = f" of sample {samples.text()[entry.cell]!r}" if samples else ""
        return f"{value} for cell {str(cell)!r}{where}, gene {str(gene)!r}"


def open_matrix(job: Job, layer: str | None) -> Matrix:
    """Read X or a layer, and look at every value."""
    with stage("reading"):
        source = job.dataset.matrix(layer)
    with stage("checking values"):
        return Matrix(job.dataset, layer, source, measure_matrix(job.runner, source))


def require_counts(matrix: Matrix, allow_fractional: bool) -> None:
    """Refuse values that are not counts, and say where counts can be found."""
    if not allow_fractional and matrix.holds_intensities:
        raise DataError(
            f"{matrix.name} holds intensities, but the count model needs raw counts. Use wsvd fit, wsvd ppca "
            "or wsvd impute; if the values really are counts, add --allow-fractional."
        )
    found = matrix.stats
    fractional = None if allow_fractional else found.fractional
    entry = found.missing or found.infinite or found.negative or fractional
    if entry is None:
        return
    if entry is fractional:
        otherwise = (
            "If the values are normalised, give raw counts or use wsvd ppca; "
            "if they are fractional counts, add --allow-fractional."
        )
    else:
        otherwise = "Give raw counts, or use wsvd fit or wsvd ppca, which take such values."
    raise DataError(
        f"{matrix.name} holds {matrix.describe(entry)}, but the count model needs raw counts. "
        f"{where_counts_are(matrix) or otherwise}"
    )


def where_counts_are(matrix: Matrix) -> str | None:
    """A sentence that names another of the data set's matrices that holds counts, if there is one."""
    for layer in other_matrices(matrix.dataset, matrix.layer):
        if _starts_with_counts(matrix.dataset, layer):
            if layer is None:
                return "X holds counts: leave out --layer."
            return f"{'.raw' if layer == 'raw' else f'Layer {layer!r}'} holds counts: add --layer {layer}."
    return None


def other_matrices(dataset: Dataset, layer: str | None) -> list[str | None]:
    """X and the layers, but for `layer`. Spliced counts are whole too, so the likeliest names come first."""
    others = [other for other in (None, *dataset.keys("layers")) if other != layer]
    return sorted(others, key=lambda other: ("count" not in str(other).lower(), other not in (None, "raw")))


def expression_genes(dataset: Dataset) -> Array | None:
    """Which features may be fitted, where antibodies, peaks or guides stand beside genes."""
    if left_out := dataset.left_out():
        log.info("%s", left_out)
    return dataset.expression_genes()


def _starts_with_counts(dataset: Dataset, layer: str | None) -> bool:
    with suppress(WsvdError):
        return starts_with_counts(dataset.matrix(layer))
    return False
