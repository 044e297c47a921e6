import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tests.models.counts.cases import fit, planted, project
from wsvd_cli.models.counts.selection import choose_cells


def totals(*groups):
    """For each (count, median, spread of the logarithm), that many barcodes."""
    rng = np.random.default_rng(0)
    return np.concatenate([rng.poisson(rng.lognormal(np.log(m), s, n)) for n, m, s in groups]).astype(float)


def test_empty_droplets_are_left_out_and_change_nothing(runner, caplog):
    rng, cells = np.random.default_rng(0), planted(200, 150, [0.6, 0.4], level=2).y
    soup = rng.poisson(rng.lognormal(1, 1, (6000, 1)).clip(max=30) * cells.sum(axis=0) / cells.sum())
    y = sparse.csr_array(np.vstack([soup[:3000], cells, soup[3000:]]))
    found = fit(runner, y)
    assert "unfiltered droplet matrix" in caplog.text
    assert_array_equal(np.flatnonzero(found.cells_used), 3000 + np.arange(200))
    assert_allclose(found.embedding[found.cells_used], fit(runner, cells).embedding, atol=1e-4)
    assert not found.embedding[~found.cells_used].any()
    assert sum(count for why, count in found.left_out.items() if "gene" not in why) == 6000
    assert_array_equal(project(runner, y, found).cells_used, found.cells_used)


@pytest.mark.parametrize(
    "droplets",
    [
        [(300_000, 1, 0.7), (70_000, 30, 0.4)],
        [(300_000, 1, 0.7), (70_000, 150, 0.3)],
        [(30_000, 10, 0.8)],
    ],
    ids=["clean", "much ambient RNA", "few barcodes"],
)
def test_cells_are_told_from_droplets(droplets):
    kept, _ = choose_cells(totals((3000, 5000, 0.5), *droplets), None)
    assert kept[:3000].mean() > 0.99
    assert kept[3000:].sum() < 300


@pytest.mark.parametrize(
    "groups",
    [
        [(50_000, 8, 0.7)],
        [(50_000, 40, 1.2)],
        [(20_000, 60, 0.8), (5, 1e5, 0.1)],
        [(20_000, 800, 1.5)],
        [(9000, 500, 0.4), (1000, 50_000, 0.4)],
        [(1000, 5000, 0.4)],
    ],
    ids=["shallow panel", "uneven panel", "a few giants", "uneven depth", "two protocols", "filtered"],
)
def test_shallow_cells_are_not_taken_for_droplets(groups):
    found = totals(*groups)
    assert_array_equal(choose_cells(found, None)[0], found > 0)


def test_min_counts_overrides_the_search_for_droplets():
    found = totals((300, 5000, 0.5), (30_000, 3, 0.5))
    assert_array_equal(choose_cells(found, 0)[0], found > 0)
    kept, left_out = choose_cells(found, 5000)
    assert_array_equal(kept, found >= 5000)
    assert sum(left_out.values()) == (~kept).sum()


def test_other_features_change_nothing(runner):
    y = planted(150, 80, [0.6, 0.4]).y
    antibodies = planted(150, 5, [1.0], level=5, seed=1).y
    found = fit(runner, np.hstack([y, antibodies]), eligible=np.arange(85) < 80, genes=50)
    assert_array_equal(found.embedding, fit(runner, y, genes=50).embedding)
    assert found.genes_used.sum() == 50
    assert not found.axes[~found.genes_used].any()
