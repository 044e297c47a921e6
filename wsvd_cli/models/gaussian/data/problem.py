"""The data of a fit, loaded as blocks."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from wsvd_cli.engine.source import Array, MemorySource, Rows, RowSource, RowSubset
from wsvd_cli.engine.sweep import Blocks, Runner, Sums
from wsvd_cli.errors import DataError, UsageError
from wsvd_cli.models.gaussian.data.block import Background, Block
from wsvd_cli.models.gaussian.data.observed import ObservedStats, measure_observed
from wsvd_cli.models.gaussian.data.preprocessing import Preprocessing
from wsvd_cli.models.gaussian.data.transform import choose_transform
from wsvd_cli.models.gaussian.options import Options
from wsvd_cli.models.interface import Data

_SAMPLE_CELLS, _SAMPLE_SHARE = 2**15, 1 / 16  # a sample is the larger of these
_SAMPLE_VALUES = 100  # that every gene must have in it
_SINGLE_ABOVE = 500_000  # entries; a smaller fit is quick in double precision
_SINGLE_RANGE = (1e-4, 1e4)  # of values and errors, whose fourth powers must not overflow
_SINGLE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Inputs:
    """All that has a row for each cell."""

    values: RowSource
    errors: RowSource | None = None
    batch: Array | None = None  # numbered from 0
    n_batches: int = 0

    @property
    def matrices(self) -> list[RowSource]:
        return [self.values] if self.errors is None else [self.values, self.errors]

    def read(self, span: slice) -> tuple[Rows, Rows | None, Array | None]:
        """Some rows of the values, errors and batches."""
        errors = None if self.errors is None else self.errors.read(span.start, span.stop)
        return (
            self.values.read(span.start, span.stop),
            errors,
            None if self.batch is None else self.batch[span],
        )

    def load(self, runner: Runner, prepare: Callable[..., Any], keep: bool = True) -> Blocks:
        """A block's data is `prepare(rows, errors=None, batch=None)`."""
        if self.batch is None:
            return runner.load(self.matrices, prepare, keep=keep)
        return runner.load(
            [*self.matrices, MemorySource(self.batch)], partial(_with_batch, prepare), keep=keep
        )


def _with_batch(prepare: Callable[..., Any], *rows: Rows) -> Any:
    return prepare(*rows[:-1], batch=rows[-1])


@dataclass(frozen=True)
class Problem:
    """A matrix made ready for sweeps."""

    runner: Runner
    inputs: Inputs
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
        return np.isin(np.arange(self.inputs.values.shape[1]), self.preprocessing.columns)

    def reloaded(self, prepare: Callable[..., Block]) -> Problem:
        """The same cells and genes as other blocks, which `prepare` makes with a weight for every entry."""
        problem = load(self.runner, self.inputs, replace(self.preprocessing, weighted=True), prepare)
        return replace(problem, error_variance=self.error_variance)

    def sample(self, seed: int) -> Problem | None:
        """Enough of the cells to choose the rank and settle the loadings; None unless that saves much."""
        inputs, n_cells = self.inputs, self.shape[0]
        size = max(_SAMPLE_CELLS, int(_SAMPLE_SHARE * n_cells))
        if 4 * size > n_cells or self.count.min() * size < _SAMPLE_VALUES * n_cells:
            return None
        rows = np.sort(
            np.random.default_rng(seed).choice(np.flatnonzero(self.cells_used), size, replace=False)
        )
        values, *errors = (RowSubset(each, rows, each.stored * size // n_cells) for each in inputs.matrices)
        batch = None if inputs.batch is None else inputs.batch[rows]
        some = Inputs(values, errors[0] if errors else None, batch, inputs.n_batches)
        return replace(load(self.runner, some, self.preprocessing), error_variance=self.error_variance)

    def require(self, rank: int, dense_arrays: int = 0) -> None:
        """Declare the memory for a fit, with so many working arrays of a block's cells × genes."""
        (n_cells, n_genes), size = self.shape, np.dtype(self.preprocessing.dtype).itemsize
        longest, packed = max(stop - start for start, stop in self.blocks.spans), (rank + 1) * (rank + 2) // 2
        # Scores: two iterations, and the result. Genes: the Krylov basis, or covariances and Gram matrices.
        per_gene = max(200 * (rank + 16), (4 + 4 * self.has_own) * size * packed) + 96 * self.inputs.n_batches
        per_thread = 8 * longest * rank + self.has_own * packed * (4 * longest + 2 * n_genes)
        per_thread += dense_arrays * longest * n_genes
        self.runner.require(n_cells * rank * (2 * size + 12) + n_genes * per_gene, size * per_thread)


def build_problem(runner: Runner, data: Data, options: Options, *, weighted_model: bool) -> Problem:
    """Decide how to read the matrix, and load it."""
    inputs = Inputs(data.source, data.errors)
    if (batch := data.design.batch) and len(batch.levels) > 1:
        inputs = replace(inputs, batch=batch.codes, n_batches=len(batch.levels))
    preprocessing = choose_transform(data, options, weighted_model)
    preprocessing = replace(preprocessing, has_offsets=options.cell_intercept or inputs.n_batches > 0)
    eligible = data.source.shape[1] if data.eligible is None else int(data.eligible.sum())
    left_out = {"genes not among the variable ones": eligible - len(preprocessing.columns)}
    observed, typical = None, 0.0 if preprocessing.poisson is None else np.median(preprocessing.poisson)
    if preprocessing.depth is None or preprocessing.zeros_missing or not data.stats.is_counts:
        observed = measure_observed(runner, inputs.matrices, preprocessing)
        left_out["genes with nothing observed"] = int((~observed.genes).sum())
        preprocessing, typical = (
            _for_observed(preprocessing, observed, options.center),
            observed.error_variance,
        )
        if options.sigma2 == 0 and weighted_model and observed.exact:
            raise UsageError(
                "With `sigma2=0`, every observed value needs a standard error above 0. "
                "Give a larger `sigma2`, or leave it to be estimated."
            )
    if len(preprocessing.columns) == 0:
        raise DataError("No value of the matrix is observed, so there is nothing to fit.")
    if _single_precision_will_do(data.source.shape[0], preprocessing, observed, options):
        preprocessing = replace(preprocessing, dtype=np.float32)
    problem = load(runner, inputs, preprocessing)
    left_out["cells with nothing observed"] = int((~problem.cells_used).sum())
    return replace(problem, left_out=left_out, error_variance=float(typical))


def load(
    runner: Runner, inputs: Inputs, preprocessing: Preprocessing, prepare: Callable[..., Block] | None = None
) -> Problem:
    """Read the blocks, and count what they hold."""
    blocks = inputs.load(runner, prepare or preprocessing.block)
    levels = 1 if preprocessing.poisson is None else len(preprocessing.poisson)
    _, sums = runner.sweep(blocks, _count_block, levels)
    return Problem(
        runner,
        inputs,
        preprocessing,
        blocks,
        cells_used=np.concatenate(sums["used"]),
        count=Background(np.ones((levels, len(preprocessing.columns)))).total(sums, "count")[:, 0],
        level_sizes=sums.get("count by level", np.zeros((levels, 1)))[:, 0],
        has_own="count" in sums,
        dense=not sums["sparse"],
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
    sizes = block.group_sizes(levels)[:, None].astype(block.values.dtype)
    return None, {
        "used": [block.used],
        "sparse": 0 if isinstance(block.values, np.ndarray) else len(sizes),
        **block.presence().over_cells(sizes, "count"),
    }
