import anndata
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial import KDTree

import wsvd_cli
from tests.models.counts.cases import batches, fit, project
from wsvd_cli.models.counts.embedding import markers
from wsvd_cli.models.counts.likelihood.plain import PlainCounts
from wsvd_cli.models.counts.likelihood.tiled import TiledCounts

CELLS, COMMON, SCARCE = 1500, 200, 100


def host(seed=0, types=4):
    """Counts of distinct types, with scarce genes that mark nothing; each cell's type; and its depth."""
    genes, rng = np.random.default_rng(0), np.random.default_rng([seed, 1])
    means = np.hstack([np.exp(genes.normal(0, 0.7, (types, COMMON))), np.full((types, SCARCE), 0.02)])
    label, depth = rng.integers(types, size=CELLS), rng.lognormal(0, 0.3, CELLS)
    return rng.poisson(means[label] * depth[:, None]).astype(np.float32), label, depth


def marked(y, mean, count, seed=0):
    """With `count` more genes, of this `mean` in each cell above a trace in all."""
    extra = np.random.default_rng([seed, 2, y.shape[1]]).poisson(mean[:, None] + 0.002, (len(y), count))
    return np.hstack([y, extra.astype(np.float32)])


def with_rare(seed=0, types=4):
    """1% of the cells get 10 weak markers, and 0.6% get 5 strong ones. They are of all types."""
    y, _, depth = host(seed, types)
    weak, strong = np.arange(CELLS) % 100 == 0, np.arange(CELLS) % 170 == 1
    return marked(marked(y, weak * depth, 10, seed), 5 * strong * depth, 5, seed), weak, strong


def together(embedding, members):
    """The share of the members' 5 nearest neighbours that are members."""
    return members[KDTree(embedding).query(embedding[members], 6)[1][:, 1:]].mean()


@pytest.mark.parametrize("rank", [None, 2])
def test_rare_types_are_kept_together_in_any_number_of_columns(runner, rank):
    y, weak, strong = with_rare()
    found = fit(runner, y, rank=rank)
    assert found.state.markers is not None
    assert together(found.embedding, weak) > 0.9
    assert together(found.embedding, strong) > 0.9
    assert rank in (None, found.embedding.shape[1])
    assert_allclose(np.cov(found.embedding.T), np.diag(found.variance), atol=1e-4 * found.variance[0])
    assert_allclose(found.axes.T @ found.axes, np.eye(len(found.variance)), atol=1e-5)


def test_the_gene_axes_name_the_markers(runner):
    y, weak, _ = with_rare()
    found = fit(runner, y)
    rising = found.axes @ (found.embedding[weak].mean(axis=0) / found.variance**0.5)
    assert set(np.argsort(-rising)[:10]) == set(COMMON + SCARCE + np.arange(10))


def test_a_rare_type_is_found_among_cells_that_are_otherwise_alike(runner):
    y, weak, strong = with_rare(types=1)
    embedding = fit(runner, y).embedding
    assert min(together(embedding, weak), together(embedding, strong)) > 0.9


def test_a_sample_of_the_cells_finds_the_state_of_all(runner, monkeypatch):
    monkeypatch.setattr(markers, "_MOST_ENTRIES", 10 * CELLS // 2)
    y, weak, _ = with_rare()
    assert together(fit(runner, y, rank=3).embedding, weak) > 0.9


def gradient(y, depth, rng):
    return marked(y, 3 * depth * np.exp(-60 * rng.random(CELLS)), 20)


def ambient(y, depth, rng):
    return marked(y, 0.02 * rng.lognormal(0, 0.8, CELLS), 40)


def deep_cells(y, depth, rng):
    return y + rng.poisson(20 * y.mean(axis=0) * (rng.random((CELLS, 1)) < 0.01))


def complex_cells(y, depth, rng):
    return marked(y, np.where(rng.random(CELLS) < 0.01, 0.15, 0.01), 1500)


def bursts(y, depth, rng):
    return np.hstack([y, 50 * (rng.random((CELLS, 100)) < 0.01)])


def doublets(y, depth, rng):
    return y + y[::-1] * (rng.random((CELLS, 1)) < 0.02)


@pytest.mark.parametrize("nuisance", [gradient, ambient, deep_cells, complex_cells, bursts, doublets])
def test_what_is_no_state_makes_none(runner, nuisance):
    y, _, depth = host()
    assert fit(runner, nuisance(y, depth, np.random.default_rng(3)), rank=3).state.markers is None


def test_genes_that_only_one_batch_sees_in_a_type_make_no_state(runner):
    y, label, depth = host(types=14)
    batch = np.arange(CELLS) % 2
    y = marked(y, depth * (label == 0) * batch, 10)
    assert fit(runner, y, batches(batch)).state.markers is None


@pytest.mark.parametrize("period", [2, 3])  # so that the members are all in one batch, or in every batch
def test_a_rare_type_is_found_with_batches(runner, period):
    y, weak, _ = with_rare()
    assert together(fit(runner, y, batches(np.arange(CELLS) % period), rank=3).embedding, weak) > 0.9


@pytest.mark.parametrize("lost", [0, 3, 15])
def test_new_cells_join_their_state_by_the_markers_that_they_have(runner, lost):
    (y, weak, _), (new, new_weak, _) = with_rare(), with_rare(seed=1)
    reference = fit(runner, y, rank=3)
    genes = np.delete(np.arange(y.shape[1]), COMMON + SCARCE + np.arange(lost))[::-1]
    nearest = KDTree(reference.embedding).query(project(runner, new[:, genes], reference, genes).embedding)[1]
    assert weak[nearest[~new_weak]].mean() < 0.002
    assert weak[nearest[new_weak]].mean() > 0.8 if lost < 15 else not weak[nearest].any()


def test_a_stored_fit_places_its_own_cells_where_they_were(tmp_path):
    adata = anndata.AnnData(sparse.csr_matrix(with_rare()[0]))
    adata.var_names = [f"G{number}" for number in range(adata.n_vars)]
    wsvd_cli.poisson_fit(adata, rank=3, quiet=True)
    adata.write_h5ad(tmp_path / "fit.h5ad")
    reference = anndata.read_h5ad(tmp_path / "fit.h5ad")[:, ::-1].copy()
    placed = wsvd_cli.project(
        anndata.AnnData(adata.X, var=adata.var[[]]), reference=reference, copy=True, quiet=True
    )
    errors = np.linalg.norm(placed.obsm["X_pca"] - adata.obsm["X_pca"], axis=1)
    assert errors.max() < 0.2 * adata.obsm["X_pca"].std()


@pytest.mark.parametrize("kind", [PlainCounts, TiledCounts])
def test_a_block_says_which_genes_its_cells_show(kind):
    rng = np.random.default_rng(0)
    y = sparse.csr_array(rng.poisson(0.3, (150, 140)) * rng.choice([1.0, 900], 140))
    y.data[::7] = 0
    genes, wanted, column = rng.permutation(140)[:30], rng.random(150) < 0.5, np.full(140, -1, np.int32)
    column[genes] = np.arange(30)
    found = kind.of(y, np.arange(140)).detected(column, wanted)
    assert_array_equal(found.toarray(), (y.toarray()[:, genes] > 0) & wanted[:, None])
