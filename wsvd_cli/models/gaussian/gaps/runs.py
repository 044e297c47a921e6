"""Runs: groups of cells that were measured together, and that wholly lack the same genes.

In multiplexed proteomics a peptide is often not measured in a run at all. Its gaps there are one event, and
say next to nothing about its value in each cell.
"""

from dataclasses import dataclass

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.models.axes import PerGene

_MOST_GENES = 2048  # that the cells are compared on
_FIRST_CELLS = 256
_BEYOND_CHANCE = 0.15  # in the correlation of a cell's gaps with those of its closest other cell
_SAME_RUN = 0.6  # of that correlation
_LEAST_ABSENT = 3  # genes in an average run
_HIGH_SHARE = 0.7  # how often runs lack a value that is predicted to be high, against any value


@dataclass(frozen=True)
class Runs:
    """Which genes each run lacks."""

    absent: PerGene  # genes × runs
    inflation: float = 1.0  # of the variance that is predicted for a gene that a run lacks

    def assign(self, observed: Array) -> Array:
        """Each cell's run: of those that contradict none of its values, the one that lacks most; or −1."""
        fits = observed.astype(np.float32) @ self.absent.astype(np.float32) == 0
        best = np.where(fits, self.absent.sum(axis=0), -1).argmax(axis=1)
        return np.where(fits.any(axis=1), best, -1).astype(np.int32)

    def lacked(self, run: Array) -> Array:
        """Cells × genes. An unknown run may lack any gene."""
        return self.absent.T[run] | (run < 0)[:, None]

    def lack_high_values(self, observed: Array, fitted: Array) -> bool:
        """Whether they are runs, and not conditions that take some genes below the limit of detection."""
        run = self.assign(observed)
        lacked, fitted = self.lacked(run)[run >= 0], fitted[run >= 0]
        high = (fitted > np.median(fitted)) & (fitted >= np.median(fitted, axis=0)) if len(fitted) else lacked
        return bool(high.any() and lacked[high].mean() > _HIGH_SHARE * lacked.mean())


def gaps_are_shared(observed: Array) -> bool:
    """Whether cells' gaps are more alike than they are once each gene's are shuffled."""
    observed = observed[:_FIRST_CELLS]
    shuffled = np.random.default_rng(0).permuted(observed, axis=0)
    return _closest(_correlations(observed)) > _closest(_correlations(shuffled)) + _BEYOND_CHANCE


def group_by_gaps(observed: Array) -> Array:
    """Number the groups of cells with alike gaps, by average linkage."""
    from scipy.cluster import hierarchy

    correlations = _correlations(observed)
    distances = 1 - correlations[~np.tri(len(observed), dtype=bool)]
    tree = hierarchy.linkage(np.maximum(distances, 0), "average")
    return hierarchy.fcluster(tree, 1 - _SAME_RUN * _closest(correlations), "distance")


def runs_among(groups: Array, observed: Array) -> Runs | None:
    """The groups as runs, if they lack any genes to speak of."""
    labels, sizes = np.unique(groups, return_counts=True)
    absent = np.array([~observed[groups == label].any(axis=0) for label in labels[sizes > 1]]).T
    return Runs(absent) if (sizes > 1).sum() > 1 and absent.sum(axis=0).mean() >= _LEAST_ABSENT else None


def _correlations(observed: Array) -> Array:
    """Between cells, beyond how often each gene and each cell has gaps; 0 on the diagonal."""
    share = observed.mean(axis=0, dtype=np.float32)
    genes = np.argsort(np.abs(share - 0.5), kind="stable")[:_MOST_GENES]
    residuals = observed[:, genes] - share[genes]
    usual = share[genes] * (1 - share[genes])
    residuals -= np.outer(residuals @ usual / max(usual @ usual, 1e-9), usual)
    residuals /= np.maximum(np.linalg.norm(residuals, axis=1, keepdims=True), 1e-9)
    correlations = residuals @ residuals.T
    np.fill_diagonal(correlations, 0)
    return correlations


def _closest(correlations: Array) -> float:
    return float(np.median(correlations.max(axis=1)))
