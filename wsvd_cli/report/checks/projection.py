"""How well a reference suits the cells that were projected onto it."""

import numpy as np
from scipy.special import softmax

from wsvd_cli.engine.source import Array, dense
from wsvd_cli.report.checks.verdict import LEAST_CELLS, NO_MATRIX, TOO_FEW, Check, Scale
from wsvd_cli.report.evidence import Evidence

OWN_FIT = Scale("Fit of the new cells", warn=0.02, fail=0.04)
NOVELTY = Scale("Novelty", warn=0.1, fail=0.5)

_MOST_CELLS, _MOST_GENES = 500, 2000
_CLIP = 4.0  # standard deviations
_EDGE_MARGIN = 1.1
_ADVICE = "Do not trust their places or labels. Use a reference that has such cells, or fit both together."


def novelty(evidence: Evidence) -> Check:
    """The share of the cells that `project` flagged."""
    result = evidence.result
    if result.novel is None:
        return NOVELTY.skipped("This projection has no novelty scores.")
    share = result.novel[result.cells_used].mean()
    return NOVELTY.graded(share, f"{share:.0%} of the cells are unlike any in the reference.", _ADVICE)


def own_fit(evidence: Evidence) -> Check:
    """Whether the new cells differ from one another in ways that the reference's components leave over."""
    result, sample = evidence.result, evidence.sample
    if not evidence.stored.model.needs_counts:
        return OWN_FIT.skipped("This needs the count model.")
    if sample is None:
        return OWN_FIT.skipped(NO_MATRIX)
    if len(sample.cells) < LEAST_CELLS:
        return OWN_FIT.skipped(TOO_FEW)
    cells, rows = sample.cells[:_MOST_CELLS], sample.rows[:_MOST_CELLS]
    seen = (rows != 0).sum(axis=0) * result.genes_used
    genes = np.argsort(-seen, kind="stable")[: min(_MOST_GENES, np.count_nonzero(seen))]
    counts = dense(rows[:, genes]).astype(np.float64)
    eta = result.gene_intercept[genes] + result.factors[cells] @ result.loadings[genes].T
    batch = next((column.codes[cells] for column in evidence.batches.values()), np.zeros(len(cells)))
    mean = _rescaled(softmax(eta, axis=1), counts, batch)
    sigma2 = result.trace.sigma2[-1] if result.gene_sigma2 is None else result.gene_sigma2[genes]
    share = structured_share(((counts - mean) / np.sqrt(mean + sigma2 * mean**2 + 1e-9)).clip(-_CLIP, _CLIP))
    finding = f"Of the variance that the reference leaves in these cells, {share:.1%} is more than noise."
    return OWN_FIT.graded(share, finding, f"They differ in ways that the reference does not know. {_ADVICE}")


def _rescaled(mean: Array, counts: Array, batch: Array) -> Array:
    """Means with the totals of the counts, in each cell and for each gene in each batch."""
    _, batch = np.unique(batch, return_inverse=True)
    members = np.eye(batch.max() + 1)[:, batch]
    for _ in range(3):
        mean = mean * (counts.sum(axis=1) / (mean.sum(axis=1) + 1e-30))[:, None]
        mean = mean * ((members @ counts) / (members @ mean + 1e-30))[batch]
    return mean


def structured_share(residuals: Array) -> float:
    """The share of the variance beyond the Marchenko-Pastur edge, once rows and columns are scaled alike."""
    residuals = residuals - residuals.mean(axis=0)
    for axis in (0, 1, 0):
        residuals = residuals / np.sqrt(np.mean(residuals**2, axis=axis, keepdims=True) + 1e-12)
    edge = _EDGE_MARGIN * np.sqrt(residuals.shape).sum() ** 2
    return float((np.linalg.eigvalsh(residuals @ residuals.T) - edge).clip(0).sum() / residuals.size)
