import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.reference import counts as reference
from wsvd_cli.models.counts.block import Block, Genes
from wsvd_cli.models.counts.kernels import POISSON

CELLS, GENES, RANK, STEP = 140, 135, 3, 1e-3  # more than one tile each way


@pytest.mark.parametrize("poisson", [True, False])
@pytest.mark.parametrize("n_batches", [1, 3])
def test_derivatives_match_finite_differences(poisson, n_batches):
    rng = np.random.default_rng(0)
    free, loadings = rng.normal(0, 0.5, (CELLS, RANK + 1)), rng.normal(0, 0.5, (GENES, RANK))
    covariate, effects = rng.normal(size=(CELLS, 1)), rng.normal(0, 0.5, (GENES, 2))
    effects[7, 0] = 6.5  # large counts take a path of their own
    batch, offsets = (
        rng.integers(n_batches, size=CELLS),
        rng.normal(0, 0.3, (n_batches, GENES)) * (n_batches > 1),
    )
    sigma2 = None if poisson else rng.uniform(0.05, 2, GENES)
    facing_genes = np.column_stack([np.ones(CELLS), covariate, free[:, :-1]])
    facing_cells = np.column_stack([loadings, np.ones(GENES)])
    eta = facing_genes[:, :2] @ effects.T + free @ facing_cells.T + offsets[batch]
    y = rng.poisson(np.exp(eta + rng.normal(0, 0.3, eta.shape)))
    below, here, above = (reference.log_likelihoods(y, eta + h, sigma2) for h in (-STEP, 0, STEP))
    score, weight = (above - below) / (2 * STEP), (2 * here - above - below) / STEP**2

    block = Block.prepare(
        y, np.zeros(CELLS), batch, covariate, position=np.arange(GENES), n_batches=n_batches
    )
    genes = Genes(
        effects,
        loadings,
        offsets[: n_batches * (n_batches > 1)],
        np.full(GENES, POISSON) if poisson else sigma2,
    )
    free = free.astype(np.float32)
    gradient, curvature = block.cell_derivatives(free, genes.tiled, genes.tiled.facing_free**2)
    assert_allclose(gradient, score @ facing_cells, rtol=1e-3, atol=0.02)
    assert_allclose(curvature, weight @ facing_cells**2, rtol=1e-3)

    sums = block.gene_derivatives(free, genes.tiled, basis=np.float32(facing_genes**2))
    assert_allclose(sums["gradient"], score.T @ facing_genes, rtol=1e-3, atol=0.02)
    assert_allclose(sums["curvature"], weight.T @ facing_genes**2, rtol=1e-3)
    if n_batches > 1:
        members = np.eye(n_batches)[batch].T
        assert_allclose(sums["batch_score"].values, members @ score, rtol=1e-3, atol=0.02)
        assert_allclose(sums["batch_weight"].values, members @ weight, rtol=1e-3)
