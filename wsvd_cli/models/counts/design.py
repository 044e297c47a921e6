"""Size factors, batches and covariates in the count model's own terms."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wsvd_cli.engine.source import Array, MemorySource
from wsvd_cli.errors import DataError
from wsvd_cli.models.design import Batches, Design

MAX_BATCHES = 5000


@dataclass(frozen=True)
class CellInputs:
    """Each cell's offset, batch number and standardised covariates."""

    offset: Array
    batch: Array
    n_batches: int
    covariates: Array

    def sources(self) -> list[MemorySource]:
        """To be cut into blocks beside the counts."""
        return [MemorySource(values) for values in (self.offset, self.batch, self.covariates)]

    def rows(self, rows: Array | slice) -> CellInputs:
        return CellInputs(self.offset[rows], self.batch[rows], self.n_batches, self.covariates[rows])


@dataclass(frozen=True)
class Coding:
    """How a fit turns a design into numbers. It is stored, so that new cells are coded alike."""

    mean_size: float
    batch_levels: Array
    covariate_mean: Array
    covariate_scale: Array
    labels_are_batches: bool = False  # whether a categorical covariate divides the batches further

    @classmethod
    def of(cls, design: Design, totals: Array, used: Array, *, labels_are_batches: bool = False) -> Self:
        design = _labels_as_batches(design) if labels_are_batches else design
        levels = np.asarray(design.batch.levels if design.batch else [], str)
        if len(levels) > MAX_BATCHES:
            raise DataError(f"There are {len(levels):,} batches; the limit is {MAX_BATCHES:,}.")
        sizes = totals if design.size_factors is None else design.size_factors
        covariates = np.empty((1, 0)) if design.covariates is None else design.covariates[used]
        scale = covariates.std(axis=0)
        return cls(
            float(sizes[used].mean()),
            levels,
            covariates.mean(axis=0),
            np.where(scale > 0, scale, 1),
            labels_are_batches,
        )

    def batches(self, design: Design) -> Batches | None:
        """The cells' batches, as the model counts them."""
        return (_labels_as_batches(design) if self.labels_are_batches else design).batch

    def inputs(self, design: Design, totals: Array) -> CellInputs:
        """Batches that the fit did not see are numbered after those that it did."""
        design = _labels_as_batches(design) if self.labels_are_batches else design
        sizes = totals if design.size_factors is None else design.size_factors
        covariates = np.empty((len(totals), 0)) if design.covariates is None else design.covariates
        batch, n_batches = np.zeros(len(totals), np.int32), max(len(self.batch_levels), 1)
        if design.batch is not None:
            batch, n_batches = design.batch.numbered(
                self.batch_levels if len(self.batch_levels) else np.array([""])
            )
        offset = np.log(np.maximum(sizes / self.mean_size, 1e-12))
        return CellInputs(offset, batch, n_batches, (covariates - self.covariate_mean) / self.covariate_scale)


def _labels_as_batches(design: Design) -> Design:
    if design.covariates is None or not any(map(len, design.covariate_levels)):
        return design
    ends = np.cumsum([max(len(levels) - 1, 1) for levels in design.covariate_levels])
    parts = list(zip(design.covariate_levels, np.split(design.covariates, ends[:-1], axis=1), strict=True))
    labels = [
        Batches("", (terms @ np.arange(1, len(levels))).astype(np.int32), levels)
        for levels, terms in parts
        if len(levels)
    ]
    numbers = [terms for levels, terms in parts if not len(levels)]
    return replace(
        design, batches=(*design.batches, *labels), covariates=np.hstack(numbers) if numbers else None
    )
