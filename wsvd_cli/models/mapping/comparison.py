"""New cells and a reference's, side by side."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.models.mapping.batches import Anchors
from wsvd_cli.models.result import Placement, Result


@dataclass(frozen=True)
class Comparison:
    """The used cells of both sides in one space, with any effect of the new cells' batch taken out."""

    cells: Array
    reference: Array
    shifted: bool = False  # whether there was such an effect
    depth: Array | None = None  # of the new cells, relative to the reference's mean

    @classmethod
    def of(cls, runner: Runner, placed: Placement, reference: Result) -> Self:
        """Values are brought to about 1, since single precision must hold their squares."""
        theirs = reference.embedding[in_order(reference)]
        scale = np.float32(np.abs(theirs).max() or 1)
        cells, theirs = placed.embedding[placed.cells_used] / scale, theirs / scale
        depth = None if placed.depth is None else placed.depth[placed.cells_used]
        if placed.shifted is not None:
            return cls(cells, theirs, placed.shifted, depth)
        shift = Anchors.of(theirs, np.asarray).shift(runner, cells, declared=False)
        return cls(cells if shift is None else cells - shift, theirs, shift is not None, depth)


def in_order(reference: Result) -> Array:
    """The reference's used cells, in an order that does not depend on how they are stored."""
    rows = np.flatnonzero(reference.cells_used)
    return rows[reference.embedding[rows, 0].argsort(kind="stable")]
