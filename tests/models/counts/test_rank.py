import logging

import numpy as np
import pytest
from anndata import read_h5ad
from scipy import sparse

from tests.models.counts.cases import fit, impute, linear, planted


@pytest.mark.parametrize("rank", [3, 7, 20])
def test_planted_ranks_are_recovered(runner, rank):
    """600 cells × 300 genes with means about 1.6; the factors move a log mean by 0.3 down to 0.15."""
    fits = [fit(runner, planted(600, 300, np.linspace(0.3, 0.15, rank), seed=seed).y) for seed in range(10)]
    assert sum(found.rank == found.state.supported_rank == rank for found in fits) >= 9


def test_components_beyond_the_planted_ones_shrink(runner, caplog):
    caplog.set_level(logging.INFO, "wsvd_cli")
    found = fit(runner, planted(600, 300, [0.5, 0.4, 0.3]).y, rank=8)
    assert "support 3 of the 8" in caplog.text
    variance = linear(found).var(axis=0)
    assert variance[3:].sum() < 0.03 * variance.sum()
    assert found.embedding.shape[1] == 8


def shuffled(y):
    """The deeper cells, thinned to one depth, with each gene then shuffled across them."""
    rng, totals = np.random.default_rng(0), y.sum(axis=1)
    depth = int(np.quantile(totals, 0.2))
    thinned = [rng.multivariate_hypergeometric(cell.astype(int), depth) for cell in y[totals >= depth]]
    return rng.permuted(thinned, axis=0)


def correlation(values, y):
    """The root mean square correlation between genes apart from depth, over what chance gives."""
    depth = np.log(y.sum(axis=1))
    smooth = np.vander(depth - depth.mean(), 4)
    left = values - smooth @ np.linalg.lstsq(smooth, values)[0]
    return np.sqrt(len(y) * np.mean(np.corrcoef(left.T)[np.triu_indices(left.shape[1], 1)] ** 2))


@pytest.mark.parametrize("level", [-2, 1])
@pytest.mark.parametrize("seed", range(3))
def test_shuffled_counts_have_no_structure_and_gain_none(runner, caplog, level, seed):
    y = shuffled(planted(900, 400, [0.6, 0.4, 0.3], level=level, depth=0.5, seed=seed).y)
    found = fit(runner, y)
    assert "no structure" in caplog.text
    assert found.state.supported_rank == 0
    assert correlation(impute(runner, y, found)["value"], y) < 1.2


def test_a_trend_with_depth_is_no_structure(runner):
    rng = np.random.default_rng(1)
    y = planted(600, 300, [], extra=rng.uniform(-1.5, 1.5, (600, 1)) * rng.normal(1, 0.15, 300), depth=0).y
    assert fit(runner, y).state.supported_rank == 0


def test_types_that_differ_in_depth_are_still_structure(runner):
    rng, large = np.random.default_rng(1), np.arange(600)[:, None] % 2
    found = fit(runner, planted(600, 300, [], extra=large * rng.normal(0.7, 0.6, 300)).y)
    assert found.state.supported_rank == 1


def test_one_weak_factor_is_structure(runner):
    assert fit(runner, planted(600, 300, [0.08]).y).state.supported_rank == 1


@pytest.mark.parametrize("name", ["pbmc3k", "pbmc_facs", "worm_neuron", "mixology_rnamix"])
def test_shuffled_real_counts_have_no_structure(runner, public_data, name):
    y = sparse.csr_array(read_h5ad(public_data / "counts" / f"{name}.h5ad").X)[::3]
    y = y[:, np.argsort(-y.sum(axis=0))[:1000]].toarray()
    assert fit(runner, y, rank=4).state.supported_rank == 4
    assert fit(runner, shuffled(y)).state.supported_rank == 0


def dealt_out(y):
    """Every single count given to a cell at random, with the totals of cells and genes kept."""
    y = y.tocoo()
    cells, genes = (np.repeat(places, y.data.astype(int)) for places in y.coords)
    return sparse.csr_array(
        (np.ones(len(cells)), (cells, np.random.default_rng(0).permutation(genes))), y.shape
    )


@pytest.mark.parametrize("depth", [20, 30])
def test_clear_types_are_structure_at_few_counts_a_cell_and_noise_is_not(runner, public_data, depth):
    y = sparse.csr_array(read_h5ad(public_data / "counts" / "pbmc3k.h5ad").X)
    y.data[:] = np.random.default_rng(0).binomial(y.data.astype(int), depth / y.sum(axis=1).mean())
    assert fit(runner, y).state.supported_rank > 0
    assert fit(runner, dealt_out(y)).state.supported_rank == 0


def test_noise_in_a_few_abundant_genes_is_no_structure(runner):
    rng = np.random.default_rng(0)
    rate = rng.lognormal(-0.5, 0.7, 400) * rng.lognormal(0, 0.3, (1500, 1))
    rate[:, :3] *= 200 * rng.gamma(2, 0.5, (1500, 3))
    assert fit(runner, rng.poisson(rate).astype(float)).state.supported_rank == 0
