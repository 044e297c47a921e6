"""What every model returns."""

from dataclasses import dataclass, field

import numpy as np

from wsvd_cli.engine.loop import Trace
from wsvd_cli.engine.source import Array
from wsvd_cli.models.axes import PerCell, PerGene
from wsvd_cli.models.design import Design

MIN_AUTO_RANK = 2
MAX_AUTO_RANK = 50


@dataclass(kw_only=True)
class Projection:
    """Cells placed in a model's space. Those left out have rows of zeros."""

    factors: PerCell  # the model's own
    embedding: PerCell  # for neighbours: float32, ordered by variance, of any width
    cells_used: PerCell
    cell_intercept: PerCell | None = None
    novelty: PerCell | None = None  # of a new cell: higher is less like any cell of the reference
    novel: PerCell | None = None


@dataclass(kw_only=True)
class Placement(Projection):
    """New cells, with what their novelty and labels are judged by. These further fields are not stored."""

    misfit: PerCell  # standard scores, one a column, that are high where the model finds a cell unlikely
    depth: PerCell | None = None  # of counts, relative to the reference's mean
    shifted: bool | None = None  # whether a new batch's shift was taken out; None if none was looked for


@dataclass(kw_only=True)
class Result(Projection):
    """What users see of a fit or a projection.

    Without batches or covariates, the linear predictor is the two intercepts plus factors @ loadings.T.
    """

    loadings: PerGene  # rows of zeros for genes left out
    axes: PerGene  # orthonormal: which genes rise along each column of the embedding
    variance: Array  # of each column of the embedding, over the cells used
    variance_ratio: Array  # each column's share of the variance, or of the deviance for counts
    gene_intercept: PerGene
    genes_used: PerGene
    gene_sigma2: PerGene | None = None
    trace: Trace
    of_counts: bool  # whether the values were taken as counts, whose totals measure depth
    left_out: dict[str, int] = field(default_factory=dict)  # how many cells and genes, by reason

    @property
    def rank(self) -> int:
        return self.factors.shape[1]


@dataclass(kw_only=True)
class Fit[State](Result):
    """A fitted model, with all that predictions need."""

    n_cells: int  # these two were used, and stay as they are in a subset
    n_genes: int
    design: Design
    state: State


def principal_axes(score_moment: Array, loadings: Array) -> tuple[Array, Array, Array]:
    """Rewrite U V' as (U R) P', with P orthonormal and the columns of U R uncorrelated.

    `score_moment` is U'U over the degrees of freedom and `loadings` is V. Returns R, P and the variances
    of U R, largest first. The largest entry of each column of P is positive.
    """
    basis, triangle = np.linalg.qr(loadings.astype(np.float64))
    variance, turn = np.linalg.eigh(triangle @ score_moment @ triangle.T)
    variance, turn = np.maximum(variance[::-1], 0), turn[:, ::-1]
    axes = basis @ turn
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return triangle.T @ turn * signs, axes * signs, variance
