"""Choose the scale that the values are fitted on, and the genes."""

import numpy as np

from wsvd_cli.errors import DataError, EntryError, UsageError
from wsvd_cli.events import log
from wsvd_cli.models.gaussian.data import logged_counts
from wsvd_cli.models.gaussian.data.preprocessing import Preprocessing
from wsvd_cli.models.gaussian.options import Options
from wsvd_cli.models.genes import variable_genes
from wsvd_cli.models.intensities import Magnitudes, are_intensities, zeros_mark_gaps
from wsvd_cli.models.interface import Data
from wsvd_cli.models.stats import MatrixStats

VARIABLE_GENES = 2000


def choose_transform(data: Data, options: Options, weighted_model: bool) -> Preprocessing:
    """Intensities are logged, raw counts are normalised and logged, and other values stay as they are."""
    check_values(data.stats, logged=options.transform == "log")
    columns = np.arange(data.source.shape[1]) if data.eligible is None else np.flatnonzero(data.eligible)
    if options.transform == "none":
        return Preprocessing(columns, options.zeros_missing)
    if _as_intensities(data, options):
        log.info(
            "Treating the values as intensities: fitted as base-2 logarithms, with 0 as missing. "
            "`transform=none` fits them as they are."
        )
        return Preprocessing(columns, intensities=True)
    raw = data.stats.is_counts and not options.zeros_missing
    if options.transform == "log" or (raw and data.errors is None):
        return _for_counts(data, options, poisson=raw and weighted_model)
    if not options.zeros_missing and zeros_mark_gaps(data.source, data.declared_intensities):
        log.info(
            "The values are logged intensities, so 0 counts as missing. `transform=none` fits the zeros."
        )
        return Preprocessing(columns, zeros_missing=True)
    return Preprocessing(columns, options.zeros_missing)


def check_values(stats: MatrixStats, logged: bool) -> None:
    """Refuse the values that no Gaussian fit can take."""
    if entry := stats.infinite:
        problem = "Values must be finite; leave one empty (NaN) to mark it as missing."
    elif logged and (entry := stats.negative):
        problem = "The log transform is for counts and intensities; fit other values with `transform=none`."
    else:
        return
    raise EntryError(f"Cell {{cell}}, gene {{gene}} holds {entry.value:g}. {problem}", entry.cell, entry.gene)


def _as_intensities(data: Data, options: Options) -> bool:
    """Under `auto`, values with standard errors keep their scale unless their file says what they are."""
    recognised = are_intensities(data.source, data.stats, data.declared_intensities)
    if options.transform == "auto":
        return recognised and (data.errors is None or data.declared_intensities)
    if recognised or (data.stats.fractional and (options.zeros_missing or data.declared_intensities)):
        return True
    return not (data.stats.is_counts or Magnitudes.of(data.source).like_counts)


def _for_counts(data: Data, options: Options, poisson: bool) -> Preprocessing:
    if data.errors is not None:
        raise UsageError(
            "Standard errors of counts would not hold after `transform=log`. Use `transform=none`."
        )
    stats, wanted = data.stats, VARIABLE_GENES if options.genes is None else options.genes
    columns = np.flatnonzero(
        variable_genes(stats, wanted if isinstance(wanted, int) else None, data.eligible)
    )
    if len(columns) == 0:
        raise DataError("Every count is 0, so there is nothing to fit.")
    expected = stats.gene_total / stats.cell_total.sum() * np.median(stats.cell_total[stats.cell_total > 0])
    log.info(
        "Treating the values as raw counts: normalised by depth and logged, %s genes%s. "
        "`transform=none` fits them as they are.",
        f"{len(columns):,}",
        ", with standard errors from Poisson noise" if poisson else "",
    )
    variance = logged_counts.poisson_variance(expected[columns]) if poisson else None
    return Preprocessing(columns, options.zeros_missing, logged_counts.Depth(expected), variance, poisson)
