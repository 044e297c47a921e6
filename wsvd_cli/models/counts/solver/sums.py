"""What a sweep over all the cells tells the solver."""

from dataclasses import dataclass

from wsvd_cli.engine.source import Array
from wsvd_cli.models.counts.likelihood.parameters import GeneDerivatives


@dataclass(frozen=True)
class SweepSums(GeneDerivatives):
    """The totals of what `cells.measure` finds in each block. x is a cell's [known | u]."""

    weight: Array  # each gene's sum of weights
    design_moment: Array  # Σ xx'
    moment: Array  # U'U
    regressed: Array  # regressors' U
    group_moments: Array | None = None  # Σ xx' in each group, for the grouped curvature
    cross_moment: Array | None = None  # U' times the U before, if the cells have moved
