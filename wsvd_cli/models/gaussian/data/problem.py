"""The data of a fit: the transform and the genes chosen, and the blocks loaded."""

from dataclasses import dataclass, field, replace

import numpy as np

from wsvd_cli.engine.source import Array, RowSource
from wsvd_cli.engine.sweep import Blocks, Runner, Sums
from wsvd_cli.errors import DataError, EntryError, UsageError
from wsvd_cli.events import log
from wsvd_cli.models.gaussian.data import logged_counts
from wsvd_cli.models.gaussian.data.block import Background, Block, Weighed
from wsvd_cli.models.gaussian.data.observed import ObservedStats, measure_observed
from wsvd_cli.models.gaussian.data.preprocessing import Preprocessing
from wsvd_cli.models.gaussian.options import Options
from wsvd_cli.models.genes import variable_genes
from wsvd_cli.models.stats import MatrixStats

VARIABLE_GENES = 2000
_SINGLE_ABOVE = 500_000  # entries; a smaller fit is quick in double precision
_SINGLE_RANGE = (1e-4, 1e4)  # of values and errors, whose fourth powers must not overflow
_SINGLE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Problem:
    """A matrix made ready for sweeps."""

    runner: Runner
    sources: list[RowSource]
    preprocessing: Preprocessing
    blocks: Blocks
    cells_used: Array
    count: Array  # the number of observed values of each gene
    level_sizes: Array  # the number of cells on each row of the background
    has_own: bool  # whether some block has weights of its own
    dense: bool  # whether no block holds sparse values
    error_variance: float = 0.0  # a typical s²
    left_out: dict[str, int] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of cells and genes in the fit."""
        return int(self.cells_used.sum()), len(self.preprocessing.columns)

    @property
    def genes_used(self) -> Array:
        """Which of the input's genes are in the fit."""
        return np.isin(np.arange(self.sources[0].shape[1]), self.preprocessing.columns)


def build_problem(
    runner: Runner,
    sources: list[RowSource],
    stats: MatrixStats,
    options: Options,
    eligible: Array | None,
    *,
    weighted_model: bool,
) -> Problem:
    """Decide how to read the matrix, and load it. `sources` is the matrix, and perhaps its errors."""
    preprocessing, observed, left_out = _choose_preprocessing(
        runner, sources, stats, options, eligible, weighted_model
    )
    if options.sigma2 == 0 and weighted_model and observed is not None and observed.exact:
        raise UsageError(
            "With `sigma2=0`, every observed value needs a standard error above 0. "
            "Give a larger `sigma2`, or leave it to be estimated."
        )
    if len(preprocessing.columns) == 0:
        raise DataError("No value of the matrix is observed, so there is nothing to fit.")
    if _single_precision_will_do(sources[0].shape[0], preprocessing, observed, options):
        preprocessing = replace(preprocessing, dtype=np.float32)
    problem = load(runner, sources, preprocessing)
    left_out["cells with nothing observed"] = int((~problem.cells_used).sum())
    left_out = {reason: count for reason, count in left_out.items() if count}
    typical = (
        observed.error_variance
        if observed
        else 0
        if preprocessing.poisson is None
        else np.median(preprocessing.poisson)
    )
    return replace(problem, left_out=left_out, error_variance=float(typical))


def _choose_preprocessing(
    runner: Runner,
    sources: list[RowSource],
    stats: MatrixStats,
    options: Options,
    eligible: Array | None,
    weighted_model: bool,
) -> tuple[Preprocessing, ObservedStats | None, dict[str, int]]:
    """The transform and the genes; what is observed, unless the values are raw counts; and the genes left out."""
    eligible = np.ones(sources[0].shape[1], bool) if eligible is None else eligible
    has_errors = len(sources) > 1
    raw = stats.is_counts and not options.zeros_missing
    logged = options.transform == "log" or (options.transform == "auto" and raw and not has_errors)
    if logged and has_errors:
        raise UsageError("Standard errors would not hold after `transform=log`. Use `transform=none`.")
    check_values(stats, logged)
    preprocessing = Preprocessing(np.flatnonzero(eligible), options.zeros_missing)
    if logged:
        preprocessing = _for_counts(preprocessing, stats, options, eligible, poisson=raw and weighted_model)
    left_out = {"genes not among the variable ones": int(eligible.sum()) - len(preprocessing.columns)}
    observed = None if logged and raw else measure_observed(runner, sources, preprocessing)
    if observed is not None:
        left_out["genes with nothing observed"] = int((~observed.genes).sum())
        preprocessing = _for_observed(preprocessing, observed, options.center)
    return preprocessing, observed, left_out


def load(runner: Runner, sources: list[RowSource], preprocessing: Preprocessing) -> Problem:
    """Read the blocks, and count what they hold."""
    blocks = runner.load(sources, preprocessing.block)
    levels = 1 if preprocessing.poisson is None else len(preprocessing.poisson)
    _, sums = runner.sweep(blocks, _count_block, levels)
    return Problem(
        runner,
        sources,
        preprocessing,
        blocks,
        cells_used=np.concatenate(sums["used"]),
        count=Background(np.ones((levels, len(preprocessing.columns)))).total(sums, "count")[:, 0],
        level_sizes=sums.get("count by level", np.zeros((levels, 1)))[:, 0],
        has_own="count" in sums,
        dense=not sums["sparse"],
    )


def check_values(stats: MatrixStats, logged: bool) -> None:
    """Refuse the values that no Gaussian fit can take."""
    if entry := stats.infinite:
        problem = "Values must be finite; leave one empty (NaN) to mark it as missing."
    elif logged and (entry := stats.negative):
        problem = "The log transform is for counts; fit other values with `transform=none`."
    else:
        return
    raise EntryError(f"Cell {{cell}}, gene {{gene}} holds {entry.value:g}. {problem}", entry.cell, entry.gene)


def _for_counts(
    preprocessing: Preprocessing, stats: MatrixStats, options: Options, eligible: Array, poisson: bool
) -> Preprocessing:
    wanted = VARIABLE_GENES if options.genes is None else options.genes
    columns = np.flatnonzero(variable_genes(stats, wanted if isinstance(wanted, int) else None, eligible))
    if len(columns) == 0:
        raise DataError("Every count is 0, so there is nothing to fit.")
    totals = np.where(eligible, stats.gene_total, 0)
    expected = totals / stats.cell_total.sum() * np.median(stats.cell_total[stats.cell_total > 0])
    log.info(
        "Treating the values as raw counts: normalised by depth and logged, %s genes%s. "
        "`transform=none` fits them as they are.",
        f"{len(columns):,}",
        ", with standard errors from Poisson noise" if poisson else "",
    )
    variance = logged_counts.poisson_variance(expected[columns]) if poisson else None
    return replace(
        preprocessing,
        columns=columns,
        depth=logged_counts.Depth(expected),
        poisson=variance,
        weighted=poisson,
    )


def _for_observed(preprocessing: Preprocessing, observed: ObservedStats, center: bool) -> Preprocessing:
    shift = observed.centre[observed.genes] if center and observed.centre is not None else None
    columns = preprocessing.columns[observed.genes]
    return replace(preprocessing, columns=columns, shift=shift, weighted=observed.error_variance > 0)


def _single_precision_will_do(
    n_cells: int, preprocessing: Preprocessing, observed: ObservedStats | None, options: Options
) -> bool:
    """Without a penalty systems can be singular, and weights over a background cancel against it."""
    small = n_cells * len(preprocessing.columns) < _SINGLE_ABOVE
    if small or options.tol < _SINGLE_TOLERANCE or options.penalty == 0:
        return False
    if observed is None:
        return True
    scales = np.append(observed.root_mean_square, np.sqrt(observed.error_variance))
    in_range = (scales == 0) | ((scales > _SINGLE_RANGE[0]) & (scales < _SINGLE_RANGE[1]))
    return bool(in_range.all()) and not (preprocessing.weighted and observed.centre is None)


def _count_block(block: Block, _: None, levels: int) -> tuple[None, Sums]:
    ones = np.ones(block.values.shape[1], block.values.dtype)
    present = Weighed(block, block.values, block.own_weights(ones, np.sign), ones)
    sizes = block.group_sizes(levels)[:, None].astype(ones.dtype)
    return None, {
        "used": [block.used],
        "sparse": 0 if isinstance(block.values, np.ndarray) else len(sizes),
        **present.over_cells(sizes, "count"),
    }
