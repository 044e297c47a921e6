"""One pass that checks the standard errors and finds what is observed."""

from dataclasses import dataclass, replace

import numpy as np

from wsvd_cli.engine.source import Array, Rows, RowSource
from wsvd_cli.engine.sweep import Runner, Sums
from wsvd_cli.errors import EntryError
from wsvd_cli.models.gaussian.data.block import Background, Block, stored_values
from wsvd_cli.models.gaussian.data.preprocessing import Preprocessing
from wsvd_cli.models.gaussian.data.products import transposed_times


@dataclass(frozen=True)
class ObservedStats:
    """What the chosen columns hold."""

    genes: Array  # whether each has any value
    centre: Array | None  # a typical value of each; None where implicit zeros rule out a shift
    root_mean_square: Array  # the root mean square about 0
    error_variance: float  # the geometric mean of the s² above 0; 0 if there is none
    exact: bool  # whether some observed value has s = 0


def measure_observed(runner: Runner, sources: list[RowSource], preprocessing: Preprocessing) -> ObservedStats:
    """`sources` is the matrix, and its standard errors if it has them."""
    blocks = runner.load(sources, _as_read, keep=False)
    _, sums = runner.sweep(blocks, _count_block, replace(preprocessing, weighted=len(sources) > 1))
    for (start, _), found in zip(blocks.spans, sums["negative"], strict=True):
        if found is not None:
            cell, gene, value = found
            raise EntryError(
                f"The standard error of cell {{cell}}, gene {{gene}} is {value:g}. "
                "Standard errors cannot be negative; leave one empty to mark its value as missing.",
                start + cell,
                int(preprocessing.columns[gene]),
            )
    weight = Background(np.ones((1, len(preprocessing.columns)))).total(sums, "weight")[:, 0]
    observed = weight > 0
    weight = np.where(observed, weight, 1)
    return ObservedStats(
        genes=observed,
        centre=None if sums["implicit zeros"] else sums["total"] / weight,
        root_mean_square=np.sqrt(sums["square"] / weight),
        error_variance=np.exp(sums["log variance"] / sums["inexact"]) if sums["inexact"] else 0.0,
        exact=sums["exact"] > 0,
    )


def _as_read(rows: Rows, errors: Rows | None = None) -> tuple[Rows, Rows | None]:
    return rows, errors


def _count_block(data: tuple[Rows, Rows | None], _: None, preprocessing: Preprocessing) -> tuple[None, Sums]:
    rows, errors = data
    block = preprocessing.block(rows, errors)
    variance = _own_variance(block)
    inexact = variance[(variance > 0) & (variance < np.inf)]
    log_variance = float(np.log(inexact).sum())
    # Weights no finer than the block's typical error: enough to keep wild values out of the centre.
    typical = np.exp(log_variance / len(inexact)) if len(inexact) and not block.background else 1.0
    weighed = block.weighed(np.full(len(preprocessing.columns), typical))
    return None, {
        "negative": [None if errors is None else _first_negative(preprocessing.select(errors))],
        "total": transposed_times(weighed.values, np.ones((block.values.shape[0], 1)))[:, 0],
        "square": weighed.square,
        "log variance": log_variance,
        "inexact": len(inexact),
        "exact": int(block.variance is None or block.background or (variance == 0).any()),
        "implicit zeros": int(block.background and not isinstance(block.values, np.ndarray)),
        **weighed.over_cells(block.group_sizes(1)[:, None].astype(np.float64), "weight"),
    }


def _own_variance(block: Block) -> Array:
    if block.own is None or block.variance is None:
        return np.empty(0)
    return stored_values(block.own)


def _first_negative(errors: Rows) -> tuple[int, int, float] | None:
    cells, genes = (errors < 0).nonzero()
    return (int(cells[0]), int(genes[0]), float(errors[cells[0], genes[0]])) if len(cells) else None
