"""Which cells and genes to fit."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wsvd_cli.engine.source import Array, RowSource
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.errors import DataError
from wsvd_cli.events import log
from wsvd_cli.models.counts.likelihood.dispersion import MAX_COUNT
from wsvd_cli.models.counts.problem import cells_of
from wsvd_cli.models.design import Batches
from wsvd_cli.models.stats import MatrixStats, measure_matrix


@dataclass(frozen=True)
class Selection:
    """Masks of what is fitted, with totals that count only those cells and the eligible genes."""

    cells: Array
    genes: Array
    cell_total: Array  # of every cell
    gene_total: Array
    left_out: dict[str, int]


def select(
    runner: Runner,
    source: RowSource,
    whole: MatrixStats,
    eligible: Array | None,
    choose_genes: Callable[[MatrixStats], Array],
    min_counts: float | None,
    samples: Batches | None = None,
) -> Selection:
    """Leave out empty cells and droplets, then mark the genes to fit with `choose_genes`."""
    whole = whole if eligible is None or eligible.all() else measure_matrix(runner, source, eligible)
    if whole.gene_total.max(initial=0) > MAX_COUNT:
        raise DataError(f"A gene has over {MAX_COUNT:.0e} counts, which no assay gives. Check the matrix.")
    cells, left_out = choose_cells(whole.cell_total, min_counts, samples)
    kept = whole
    if whole.cell_total[~cells].any() and cells.any():
        kept = measure_matrix(runner, cells_of(source, cells), eligible)
    genes = choose_genes(kept)
    if cells.sum() < 3 or genes.sum() < 2:
        raise DataError(
            f"There are counts for {cells.sum():,} cells and {genes.sum():,} genes. "
            "A fit needs at least 3 cells and 2 genes."
        )
    n_other = 0 if eligible is None else int((~eligible).sum())
    n_seen = int((kept.gene_total > 0).sum())
    left_out["genes with no counts"] = len(genes) - n_seen - n_other
    left_out["less variable genes"] = n_seen - int(genes.sum())
    if found := [_counted(n, why) for why, n in left_out.items() if n]:
        log.info("Left out %s.", ", ".join(found))
    left_out["features that are not gene expression"] = n_other  # which were listed by kind before
    return Selection(cells, genes, whole.cell_total, kept.gene_total, left_out)


def _counted(number: int, things: str) -> str:
    return f"{number:,} {re.sub(r'(cell|gene|droplet)s', r'\1', things) if number == 1 else things}"


def choose_cells(
    totals: Array, min_counts: float | None, samples: Batches | None = None
) -> tuple[Array, dict[str, int]]:
    """The cells with enough counts, and how many of the others there are, by reason."""
    left_out = {"cells with no counts": int((totals == 0).sum())}
    least = _droplet_thresholds(totals, samples) if min_counts is None else np.full(len(totals), min_counts)
    cells = (totals > 0) & (totals >= least)
    if (small := (totals > 0) & ~cells).any():
        limits = " to ".join(f"{n:,.0f}" for n in sorted({least[small].min(), least[small].max()}))
        left_out[f"{'cells' if min_counts else 'empty droplets'} with under {limits} counts"] = int(
            small.sum()
        )
        if min_counts is None:
            names = ", ".join(samples.levels[np.unique(samples.codes[small])]) if samples else ""
            log.warning(
                "%s like an unfiltered droplet matrix. Barcodes with under %s counts are taken as "
                "empty and get scores of zero. `min_counts` sets another threshold.",
                f"Of the samples, each of {names} looks" if names else "This looks",
                limits,
            )
    return cells, left_out


def _droplet_thresholds(totals: Array, samples: Batches | None) -> Array:
    """For each cell, that of its sample: a shallow sample's cells can be as small as another's droplets."""
    if samples is None:
        return np.broadcast_to(_droplet_threshold(totals), totals.shape)
    _, codes, sizes = np.unique(samples.codes, return_inverse=True, return_counts=True)
    parts = np.split(totals[np.argsort(codes, kind="stable")], np.cumsum(sizes)[:-1])
    return np.array(list(map(_droplet_threshold, parts)))[codes]


def _droplet_threshold(totals: Array) -> float:
    """A twentieth of a large cell's total if most barcodes hold next to nothing, and otherwise 0.

    A large cell is the one at which the deepest barcodes reach a quarter of all counts.
    """
    ordered = np.sort(totals[totals > 0])
    if not len(ordered):
        return 0
    large = min(ordered[np.searchsorted(ordered.cumsum(), 0.75 * ordered.sum())], ordered[-10:][0])
    return np.ceil(large / 20) if np.median(ordered) < min(large / 50, 100) else 0
