import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.models.counts.cases import batches, distance, fit, planted, predictor
from tests.reference import counts as reference
from wsvd_cli.models.counts.likelihood import block as blocks
from wsvd_cli.models.counts.likelihood.block import Block
from wsvd_cli.models.counts.likelihood.parameters import MIN_ETA, POISSON, Genes
from wsvd_cli.models.counts.likelihood.plain import PlainCounts
from wsvd_cli.models.counts.likelihood.tiled import TiledCounts

CELLS, GENES, RANK, STEP = 140, 135, 3, 1e-3  # more than one tile each way


@pytest.fixture(params=[PlainCounts, TiledCounts])
def either(request, monkeypatch):
    monkeypatch.setattr(blocks, "Counts", request.param)


@pytest.mark.usefixtures("either")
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
    design_for_cells = np.column_stack([loadings, np.ones(GENES)])
    eta = design_for_genes[:, :2] @ effects.T + cell_params @ design_for_cells.T + offsets[batch]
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
    gradient, curvature = block.cell_derivatives(cell_params, genes, genes.design_for_cells**2)
    assert_allclose(gradient, score @ design_for_cells, rtol=1e-3, atol=0.02)
    assert_allclose(curvature, weight @ design_for_cells**2, rtol=1e-3)

    sums = block.gene_derivatives(cell_params, genes, basis=np.float32(design_for_genes**2))
    assert_allclose(sums["gradient"], score.T @ design_for_genes, rtol=1e-3, atol=0.02)
    assert_allclose(sums["curvature"], weight.T @ design_for_genes**2, rtol=1e-3)
    if n_batches > 1:
        members = np.eye(n_batches)[batch].T
        assert_allclose(sums["batch_score"].values, members @ score, rtol=1e-3, atol=0.02)
        assert_allclose(sums["batch_weight"].values, members @ weight, rtol=1e-3)


@pytest.mark.usefixtures("either")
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
    sums = block.gene_derivatives(cell_params, genes, groups=(group, 3))

    mean = np.exp(cell_params + effects.T)
    fisher = mean / (1 + sigma2 * mean)
    floor = 1.001 * n_cells * np.exp(MIN_ETA)  # means are held above it, but yη is not
    assert_allclose(
        sums["log_inflation"], np.log1p(sigma2 * mean).sum(axis=0), rtol=1e-5, atol=sigma2 * floor
    )
    assert_allclose(sums["fisher_weight"], fisher.sum(axis=0), rtol=1e-5, atol=floor)
    assert_allclose(sums["fitted_total"], mean.sum(axis=0), rtol=1e-5, atol=floor)
    assert_allclose(sums["count_term"], (y * np.log(fisher)).sum(), rtol=1e-6, atol=1e-7 * y.sum())
    if level < MIN_ETA:
        return
    weight = fisher * (1 + sigma2 * y) / (1 + sigma2 * mean)
    close = {"rtol": 1e-4, "atol": 1e-6 * fisher.sum(axis=0).max()}
    assert_allclose(sums["group_weight"], np.eye(3)[group].T @ weight, **close)
    assert_allclose(
        block.cell_derivatives(cell_params, genes, None)[1][:, 0],
        weight.sum(axis=1),
        1e-4,
        1e-6 * fisher.sum(axis=1).max(),
    )


@pytest.mark.parametrize("n_cells", [1, 130, 300])
def test_the_kernels_match_the_plain_formulas(monkeypatch, n_cells):
    rng = np.random.default_rng(n_cells)
    y = rng.choice([0, 0, 0, 1, 2, 2.5, 31.5, 40, 900], (n_cells, GENES + 20))
    position = rng.permutation(np.arange(-20, GENES)).clip(-1)
    batch, covariates = rng.choice([0, 2, 3], n_cells), rng.normal(size=(n_cells, 2))
    cell_params, weight = rng.normal(0, 0.5, (n_cells, RANK + 1)).astype(np.float32), rng.random((n_cells, 1))
    sizes = (GENES, 3), (GENES, RANK), (4, GENES)
    genes = Genes(*(rng.normal(0, 0.5, size) for size in sizes), rng.uniform(0.01, 2, GENES))
    scales, group = [rng.random(size) for size in (n_cells, GENES) * 2], rng.integers(3, size=n_cells)

    def results(kind):
        monkeypatch.setattr(blocks, "Counts", kind)
        block = Block.prepare(y, np.zeros(n_cells), batch, covariates, position=position, n_batches=4)
        counts, design = block.counts, block.design_for_genes(cell_params)
        clipped, table = counts.clipped(*scales), counts.count_table()
        by_gene = counts.gene_derivatives(block.predictor(cell_params, genes), design, design**2, group, 3)
        return [
            *block.cell_derivatives(cell_params, genes, None),
            *block.cell_derivatives(cell_params, genes, genes.design_for_cells**2),
            *vars(by_gene).values(),
            counts.times(clipped, genes.loadings),
            block.crossed(clipped, weight).values,
            *(table.indptr, table.indices, table.data),
        ]

    for found, expected in zip(results(TiledCounts), results(PlainCounts), strict=True):
        assert_allclose(found, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("penalty", [None, 1])
def test_a_fit_without_the_compiler_is_the_same(runner, tmp_path, penalty):
    script = f"""
import numpy as np
from tests.models.counts.cases import *
from wsvd_cli.engine.threads import ThreadRunner
with ThreadRunner(1) as runner:
    found = fit(runner, np.load("y.npy"), batches(np.arange(200) % 2), penalty={penalty}, max_iter=10)
np.save("eta.npy", predictor(found))
"""
    y = planted(200, 140, [0.6, 0.4]).y
    np.save(tmp_path / "y.npy", y)
    plain = {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | plain, cwd=tmp_path, check=True)
    expected = fit(runner, y, batches(np.arange(200) % 2), penalty=penalty, max_iter=10)
    assert distance(np.load(tmp_path / "eta.npy"), predictor(expected)) < 1e-3


def test_the_kernels_serve_a_processor_with_only_the_narrowest_vectors(tmp_path):
    plainest = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", __file__, "-k", "match or digits", "-p", "no:cacheprovider"]
    run = subprocess.run(command, env=os.environ | plainest, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
