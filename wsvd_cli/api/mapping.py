"""Judge projected cells against their reference: which are novel, and what their labels are."""

from dataclasses import replace

import numpy as np

from wsvd_cli.api.design import as_labels
from wsvd_cli.api.storage.slots import Slots
from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.errors import DataError, suggestion
from wsvd_cli.events import log
from wsvd_cli.io.dataset import Categories, Dataset, Slot
from wsvd_cli.models.axes import scatter_rows
from wsvd_cli.models.mapping.comparison import Comparison, in_order
from wsvd_cli.models.mapping.novelty import THRESHOLD, novelty
from wsvd_cli.models.result import Placement, Result

MAX_LABELS = 1000
_MOST = 0.5  # of the cells
_NO_LABEL = ("", "nan", "<NA>")  # what pandas makes of a missing value on its way to text


def reference_labels(reference: Dataset, fit: Result, name: str) -> Categories:
    """The column as labels, for the cells in the fit. Those that none of them has are dropped."""
    if name not in (columns := reference.keys("obs")):
        raise DataError(
            f"{reference.name} has no obs column {name!r} for --labels. {suggestion(name, columns)}"
        )
    column = reference.column("obs", name)
    if not isinstance(column, Categories):
        column = _numbers_as_labels(column, name)
    codes = column.codes[in_order(fit)]
    kept = np.isin(np.arange(len(column.levels)), codes) & ~np.isin(column.levels, _NO_LABEL)
    if not kept.any():
        raise DataError(f"Column {name!r} of {reference.name} is empty for every fitted cell.")
    if kept.sum() > min(MAX_LABELS, max(np.count_nonzero(codes >= 0) / 2, 20)):
        raise DataError(
            f"Column {name!r} of {reference.name} has {kept.sum():,} labels for {len(codes):,} cells. "
            f"--labels needs a column that groups the cells, in at most {MAX_LABELS:,} groups."
        )
    return Categories(np.append(np.where(kept, kept.cumsum() - 1, -1), -1)[codes], column.levels[kept])


def judged(
    runner: Runner, placed: Placement, reference: Result, labels: Categories | None, slots: Slots
) -> tuple[Placement, dict[Slot, object]]:
    """The placement with its novelty, and the columns of labels. A cell left out has 0, or no label."""
    used = placed.cells_used
    score, codes, confidence = np.zeros(used.sum(), np.float32), np.full(len(used), -1), np.zeros(used.sum())
    if used.any() and reference.cells_used.any():
        both = Comparison.of(runner, placed, reference)
        score = novelty(runner, both, placed.misfit[used])
        _advise(np.mean(score > THRESHOLD), both.shifted)
        if labels is not None:
            from wsvd_cli.models.mapping.labels import transfer

            codes[used], confidence = transfer(runner, both, labels.codes, score)
    score = scatter_rows(score, used)
    columns = {}
    if labels is not None:
        found = Categories(codes.astype(np.int32), labels.levels), scatter_rows(confidence, used)
        columns = dict(zip(slots.labels, found, strict=True))
    return replace(placed, novelty=score, novel=score > THRESHOLD), columns


def _advise(share: float, shifted: bool) -> None:
    if shifted:
        log.info("Allowed for a batch effect between the new cells and the reference.")
    if share <= _MOST:
        log.info(f"{share:.1%} of the cells are flagged as novel.")
        return
    log.warning(
        f"Most of the new cells ({share:.0%}) are unlike any in the reference, so do not trust their places "
        "or labels. Check that the two are of one tissue and species, or fit them together."
    )


def _numbers_as_labels(column: Array, name: str) -> Categories:
    """Whole numbers or booleans, spelled the same whatever their dtype."""
    known = np.isfinite(column)
    if np.any(column[known] % 1):
        raise DataError(f"Column {name!r} holds measurements, and --labels needs labels.")
    labels, codes = as_labels(column[known]), np.full(len(column), -1)
    codes[known] = labels.codes
    return Categories(codes, labels.levels.astype(object))
