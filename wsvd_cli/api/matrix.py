"""The matrix that a model is given, and whether its values suit that model."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from wsvd_cli.api.job import Job
from wsvd_cli.engine.source import Array, RowSource, csr_parts
from wsvd_cli.errors import DataError, WsvdError
from wsvd_cli.events import log, stage
from wsvd_cli.io.dataset import Dataset
from wsvd_cli.models.stats import Entry, MatrixStats, measure_matrix

_SAMPLE_CELLS = 256  # enough of another layer to tell whether it is worth suggesting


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

    def describe(self, entry: Entry) -> str:
        """An entry's value and place, to follow "holds"."""
        cell, gene = self.dataset.labels("obs")[entry.cell], self.dataset.labels("var")[entry.gene]
        value = "a missing value" if np.isnan(entry.value) else f"{entry.value:.7g}"
        return f"{value} for cell {str(cell)!r}, gene {str(gene)!r}"


def open_matrix(job: Job, layer: str | None) -> Matrix:
    """Read X or a layer, and look at every value."""
    with stage("reading"):
        source = job.dataset.matrix(layer)
    with stage("checking values"):
        return Matrix(job.dataset, layer, source, measure_matrix(job.runner, source))


def require_counts(matrix: Matrix, allow_fractional: bool) -> None:
    """Refuse values that are not counts, and say where counts can be found."""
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
    others = [layer for layer in (None, *matrix.dataset.keys("layers")) if layer != matrix.layer]
    # Spliced and unspliced layers are whole numbers too, so try the likeliest names first.
    others.sort(key=lambda layer: ("count" not in str(layer).lower(), layer not in (None, "raw")))
    for layer in others:
        if _starts_with_counts(matrix.dataset, layer):
            if layer is None:
                return "X holds counts: leave out --layer."
            return f"{'.raw' if layer == 'raw' else f'Layer {layer!r}'} holds counts: add --layer {layer}."
    return None


def expression_genes(dataset: Dataset) -> Array | None:
    """Which features may be fitted, where antibodies, peaks or guides stand beside genes."""
    eligible = dataset.expression_genes()
    if eligible is None:
        return None
    log.info(
        "Fitting the %s gene expression features; the %s others are kept in the output but not fitted.",
        f"{eligible.sum():,}",
        f"{(~eligible).sum():,}",
    )
    return eligible


def _starts_with_counts(dataset: Dataset, layer: str | None) -> bool:
    with suppress(WsvdError):
        _, _, values = csr_parts(dataset.matrix(layer).read(0, min(_SAMPLE_CELLS, dataset.shape[0])))
        return bool(values.any() and np.all((values >= 0) & (values == np.floor(values))))
    return False
