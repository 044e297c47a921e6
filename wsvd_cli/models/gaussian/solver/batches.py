"""Each gene's offset in each batch."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import State, Sums
from wsvd_cli.models.gaussian.data.block import Block
from wsvd_cli.models.gaussian.data.entries import Entries
from wsvd_cli.models.gaussian.data.problem import Problem
from wsvd_cli.models.gaussian.solver.genes import BatchOffsets, Genes
from wsvd_cli.models.gaussian.solver.layout import cell_rows

_PRIOR_BATCHES = 4  # a gene's τ² is drawn to the other genes' as if by so many more batches
_LEAST_SHARE = 1e-6  # of the variance, for τ²


@dataclass(frozen=True)
class Residuals:
    """Sums for each batch and gene, of r = x − ũ·ṽ. Without batches there is one row."""

    total: Array  # Σ w r
    weight: Array  # Σ w
    weight2: Array  # Σ w²

    @classmethod
    def of(cls, problem: Problem, means: State, gene_rows: Array, sigma2: Array) -> Self:
        """One sweep. `gene_rows` is ṽ, on the axes of the cells' `means`."""
        dtype, factor = problem.preprocessing.dtype, problem.preprocessing.gene_factor(sigma2)
        shared: tuple[Array, Array, int] = (gene_rows, sigma2.astype(dtype), max(problem.inputs.n_batches, 1))
        _, sums = problem.runner.sweep(problem.blocks, _residual_sums, shared, means)
        return cls(factor * sums["total"], factor * sums["weight"], factor**2 * sums["weight2"])

    def between_variance(self, variance: Array) -> Array:
        """τ_j²: how much a gene's batch means vary, drawn to the usual share of its `variance`."""
        seen = self.weight > 0
        means = _ratio(self.total, self.weight)
        squares = (seen * (means - means.sum(axis=0) / seen.sum(axis=0)) ** 2).sum(axis=0)
        freedom = seen.sum(axis=0) - 1
        share = (squares / variance).sum() / freedom.sum() if freedom.any() else 1.0
        return (squares + _PRIOR_BATCHES * max(share, _LEAST_SHARE) * variance) / (freedom + _PRIOR_BATCHES)

    def offsets(self, prior: Array, shift: Array | float = 0.0) -> BatchOffsets:
        """The offsets' posterior, once μ has moved by `shift`."""
        kept = 1 / (1 + self.weight * prior)  # the share of its prior variance that an offset keeps
        variance = prior * kept
        mean = variance * (self.total - self.weight * shift)
        # The fit takes μ as known to 1 / Σ w. With the offsets integrated out it is less sure.
        doubt = _ratio(kept**2, (kept * self.weight).sum(axis=0)) - _ratio(1, self.weight.sum(axis=0))
        return BatchOffsets(
            mean=mean,
            variance=np.maximum(variance + doubt, 0),
            prior=prior,
            misfit=_ratio((variance * self.weight2).sum(axis=0), self.weight2.sum(axis=0)),
            objective=float((np.log(kept) - mean**2 / prior).sum() / 2),
        )

    def refitted(self, genes: Genes, prior: Array | None) -> Genes:
        """The best μ and offsets together. Without a `prior`, μ alone."""
        kept = 1 if prior is None else 1 / (1 + self.weight * prior)
        shift = (kept * self.total).sum(axis=0) / (kept * self.weight).sum(axis=0)
        offsets = None if prior is None else self.offsets(prior, shift)
        return replace(genes.with_mu(genes.mu + shift), offsets=offsets)


def _ratio(above: Array | int, below: Array) -> Array:
    """0 where nothing was observed."""
    return above / np.where(below > 0, below, np.inf)


def _residual_sums(block: Block, means: Array, shared: tuple[Array, Array, int]) -> tuple[None, Sums]:
    gene_rows, sigma2, n_batches = shared
    if not len(means):
        return None, {}
    entries = Entries(block)
    weights = entries.weights(sigma2)
    residuals = entries.values - entries.products(cell_rows(means), gene_rows.astype(means.dtype))
    terms = {"total": weights * residuals, "weight": weights, "weight2": weights**2}
    return None, {name: entries.by_batch(term, n_batches) for name, term in terms.items()}
