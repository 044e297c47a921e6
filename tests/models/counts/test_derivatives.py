import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.reference import counts as reference
from wsvd_cli.models.counts.likelihood.block import Block, Genes
from wsvd_cli.models.counts.likelihood.kernels import MIN_ETA, POISSON

CELLS, GENES, RANK, STEP = 140, 135, 3, 1e-3  # more than one tile each way


@pytest.mark.parametrize("poisson", [True, False])
@pytest.mark.parametrize("n_batches", [1, 3])
def test_derivatives_match_finite_differences(poisson, n_batches):
    rng = np.random.default_rng(0)
    cell_params, loadings = rng.normal(0, 0.5, (CELLS, RANK + 1)), rng.normal(0, 0.5, (GENES, RANK))
    covariate, effects = rng.normal(size=(CELLS, 1)), rng.normal(0, 0.5, (GENES, 2))
    effects[7, 0] = 6.5  # large counts take a path of their own
    batch, offsets = (
        rng.integers(n_batches, size=CELLS),
        rng.normal(0, 0.3, (n_batches, GENES)) * (n_batches > 1),
    )
    sigma2 = None if poisson else rng.uniform(0.05, 2, GENES)
    design_for_genes = np.column_stack([np.ones(CELLS), covariate, cell_params[:, :-1]])
    facing_cells = np.column_stack([loadings, np.ones(GENES)])
    eta = design_for_genes[:, :2] @ effects.T + cell_params @ facing_cells.T + offsets[batch]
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
    cell_params = cell_params.astype(np.float32)
    gradient, curvature = block.cell_derivatives(cell_params, genes.tiled, genes.tiled.design_for_cells**2)
    assert_allclose(gradient, score @ facing_cells, rtol=1e-3, atol=0.02)
    assert_allclose(curvature, weight @ facing_cells**2, rtol=1e-3)

    sums = block.gene_derivatives(cell_params, genes.tiled, basis=np.float32(design_for_genes**2))
    assert_allclose(sums["gradient"], score.T @ design_for_genes, rtol=1e-3, atol=0.02)
    assert_allclose(sums["curvature"], weight.T @ design_for_genes**2, rtol=1e-3)
    if n_batches > 1:
        members = np.eye(n_batches)[batch].T
        assert_allclose(sums["batch_score"].values, members @ score, rtol=1e-3, atol=0.02)
        assert_allclose(sums["batch_weight"].values, members @ weight, rtol=1e-3)


@pytest.mark.parametrize("sigma2", [POISSON, 1e-4, 0.5, 1e3])
@pytest.mark.parametrize("level", [-60, -9, -3, 3, 15, 33])
@pytest.mark.parametrize("n_cells", [1, 17, 271])
def test_the_likelihood_keeps_its_digits_at_any_mean_and_dispersion(sigma2, level, n_cells):
    """Its sum of logarithms is taken from a product, which must neither overflow nor round to 1."""
    rng = np.random.default_rng(1)
    cell_params, effects = (
        rng.uniform(-1, 1, (n_cells, 1)).astype(np.float32),
        rng.uniform(-1, 1, (GENES, 1)) + level,
    )
    y = rng.choice([0, 0, 1, 2.5, 7, 900], (n_cells, GENES))
    alike = np.zeros(n_cells, int)
    block = Block.prepare(y, alike, alike, np.empty((n_cells, 0)), position=np.arange(GENES), n_batches=1)
    genes = Genes(effects, np.empty((GENES, 0)), np.empty((0, GENES)), np.full(GENES, sigma2))
    group = rng.integers(3, size=n_cells)
    sums = block.gene_derivatives(cell_params, genes.tiled, groups=(group, 3))

    mean = np.exp(cell_params + effects.T)
    fisher = mean / (1 + sigma2 * mean)
    floor = 1.001 * n_cells * np.exp(MIN_ETA)  # means are held above it, but yη is not
    assert_allclose(sums["log_spread"], np.log1p(sigma2 * mean).sum(axis=0), rtol=1e-5, atol=sigma2 * floor)
    assert_allclose(sums["fisher_weight"], fisher.sum(axis=0), rtol=1e-5, atol=floor)
    assert_allclose(sums["count_term"], (y * np.log(fisher)).sum(), rtol=1e-6, atol=1e-7 * y.sum())
    if level < MIN_ETA:
        return
    weight = fisher * (1 + sigma2 * y) / (1 + sigma2 * mean)
    close = {"rtol": 1e-4, "atol": 1e-6 * fisher.sum(axis=0).max()}
    assert_allclose(sums["group_weight"], np.eye(3)[group].T @ weight, **close)
    assert_allclose(
        block.cell_derivatives(cell_params, genes.tiled, None)[1][:, 0],
        weight.sum(axis=1),
        1e-4,
        1e-6 * fisher.sum(axis=1).max(),
    )


def test_the_kernels_serve_a_processor_with_only_the_narrowest_vectors(tmp_path):
    plainest = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", __file__, "-k", "not processor", "-p", "no:cacheprovider"]
    run = subprocess.run(command, env=os.environ | plainest, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
