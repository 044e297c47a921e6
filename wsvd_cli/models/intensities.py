"""Tell intensities, such as a mass spectrometer gives, from counts and from other values."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wsvd_cli.engine.source import Rows, RowSource, as_sparse, dense
from wsvd_cli.models.stats import MatrixStats

_SAMPLE_ENTRIES = 2**18
_SMALL = 5
_LEAST_GENES = 20  # for a cell's mean to be more than its own noise
_LOADING_SHARE = 0.15  # of a typical gene's variance
_ONE_SCALE = 2  # the upper quartile of the genes' sd over the lower
MAX_LOGGED = 100  # no logarithm of an intensity is as large
_USUAL = 1000  # a low geometric mean for intensities
_BEYOND_COUNTS = 100_000  # and one that no sequencing depth gives


@dataclass(frozen=True)
class Magnitudes:
    """Of the first cells' values."""

    typical: float  # the geometric mean of the positive ones
    log_sd: float  # the standard deviation of their natural logarithms
    largest: float
    small: float  # the number of them up to `_SMALL`, as a share of them all
    zeros: float  # and likewise of the zeros, in genes that have other values

    @classmethod
    def of(cls, source: RowSource) -> Self:
        rows = as_sparse(_first_cells(source))
        positive = rows.data[(rows.data > 0) & (rows.data < np.inf)].astype(float)
        if not len(positive):
            return cls(0, 0, 0, 1, 1)
        genes = np.unique(rows.indices[rows.data > 0])
        zeros = rows.shape[0] * len(genes) - np.isin(rows.indices[rows.data != 0], genes).sum()
        logs = np.log(positive)
        small = np.mean(positive <= _SMALL)
        return cls(
            *map(float, (np.exp(logs.mean()), logs.std(), positive.max(), small, zeros / len(positive)))
        )

    @property
    def zeros_stand_apart(self) -> bool:
        """Counts that reach 0 pass through 1, 2 and 3. A 0 that marks a gap has no such neighbours."""
        return self.zeros > 0 and self.small <= 0.01 * self.zeros

    @property
    def like_counts(self) -> bool:
        """Whether the values run down to 0, as counts do even when they are normalised."""
        return self.zeros > 0 and self.small > 0.05 * min(self.zeros, 1)


def are_intensities(source: RowSource, stats: MatrixStats, declared: bool = False) -> bool:
    """Whether the values are intensities that have not been logged. A file may have `declared` their kind."""
    mean = stats.gene_total.sum() / max(stats.gene_cells.sum(), 1)
    if stats.negative or stats.infinite or (mean < MAX_LOGGED and not declared):
        return False
    values = Magnitudes.of(source)
    if values.largest <= MAX_LOGGED:
        return False
    if declared:  # though a table of proteins may count spectra
        return bool(stats.fractional) or values.small < 0.02
    marks_gaps = values.zeros_stand_apart and values.typical >= _USUAL
    if stats.is_counts:
        return (marks_gaps and values.zeros > 0.01) or (
            values.typical >= _BEYOND_COUNTS and values.small == 0
        )
    unlike_counts = values.zeros == 0 and values.typical >= (MAX_LOGGED if stats.missing else _USUAL)
    return values.log_sd >= 0.7 and (marks_gaps or unlike_counts)


def zeros_mark_gaps(source: RowSource, declared: bool) -> bool:
    """Whether intensities that are logged already have 0 for missing."""
    return declared and Magnitudes.of(source).zeros_stand_apart


def loading_differs(source: RowSource, take_logs: bool, zeros_missing: bool) -> bool:
    """Whether genes on one scale rise and fall together, as they do with the amount that was measured."""
    values = np.ma.masked_invalid(dense(_first_cells(source)).astype(float))
    values = np.ma.log(values) if take_logs else np.ma.masked_equal(values, 0) if zeros_missing else values
    if np.median(values.count(axis=1)) < _LEAST_GENES:
        return False
    values -= values.mean(axis=0)
    variance, left = values.var(axis=0), (values - values.mean(axis=1, keepdims=True)).var(axis=0)
    if not (varies := (variance > 0).filled(False)).any():
        return False
    lower, upper = np.quantile(np.sqrt(variance.data[varies]), [0.25, 0.75])
    return bool(upper < _ONE_SCALE * lower and np.ma.median(left / variance) < 1 - _LOADING_SHARE)


def _first_cells(source: RowSource) -> Rows:
    return source.read(0, min(source.shape[0], max(32, _SAMPLE_ENTRIES // source.shape[1])))
