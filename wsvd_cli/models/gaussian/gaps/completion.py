"""Blocks in which each informative gap is a value with a standard error.

To second order a gap's log-likelihood is that of a value m + g/h, seen with variance 1/h. That has the same
slope in m and in σ², so the ordinary solver fits such blocks.
"""

from dataclasses import dataclass, field

import numpy as np

from wsvd_cli.engine.source import Array, Rows
from wsvd_cli.models.gaussian.data.block import Block
from wsvd_cli.models.gaussian.data.preprocessing import Preprocessing
from wsvd_cli.models.gaussian.gaps.curve import Curve, Gaps
from wsvd_cli.models.gaussian.gaps.runs import Runs
from wsvd_cli.models.gaussian.solver.cells import each_cell
from wsvd_cli.models.gaussian.solver.genes import Genes

DENSE_ARRAYS = 20  # that a block needs while it is completed
_CELL_STEPS = 2
_NEGLIGIBLE = 1e-4  # as a share of the weight of an observed value


@dataclass(frozen=True)
class CompletedBlock(Block):
    """Also holds what the curve is estimated from: the entries of known runs that those runs measured."""

    observed: Array = field(kw_only=True)
    gaps: Gaps = field(kw_only=True)


@dataclass(frozen=True)
class Completion:
    """Makes the blocks, under a gene side and a curve."""

    preprocessing: Preprocessing  # weighted
    genes: Genes
    curve: Curve
    runs: Runs | None
    error_variance: float  # the s² that a missing value would have had

    def __call__(self, rows: Rows, errors: Rows | None = None, batch: Array | None = None) -> CompletedBlock:
        block = self.preprocessing.weighted_block(*self.preprocessing.dense(rows, errors), batch)
        values, variance = block.values, block.variance
        assert isinstance(values, np.ndarray) and variance is not None
        observed = variance < np.inf
        lacked = np.False_ if self.runs is None else self.runs.lacked(self.runs.assign(observed))
        places = np.nonzero(~observed & ~lacked)
        shift = 0 if self.preprocessing.shift is None else self.preprocessing.shift[places[1]]
        sigma2, gene_moments = self.genes.sigma2[places[1]], self.genes.moments(self.preprocessing, 1.0, True)
        for _ in range(_CELL_STEPS):
            mean, covariance = each_cell(block, gene_moments)
            fitted = self.genes.fitted(mean, block.batch)[places]
            doubt = self.genes.fitted_variance(mean, covariance, block.batch)[places]
            gaps = Gaps(places[1], fitted + shift, doubt + sigma2 + self.error_variance)
            slope, curvature = self.curve.derivatives(gaps, doubt)
            weight = np.maximum(
                curvature, np.minimum(slope**2 / 10, 0.5 / gaps.variance)
            )  # h may be negative
            counts = weight * gaps.variance > _NEGLIGIBLE
            weight = np.where(counts, weight, 1)
            values[places] = np.where(counts, fitted + slope / weight, 0)
            variance[places] = np.where(counts, np.maximum(1 / weight - sigma2, 0), np.inf)
        return CompletedBlock(**vars(block), observed=observed & ~lacked, gaps=gaps)
