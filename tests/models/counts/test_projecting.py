import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.models.counts.cases import PLAIN, batches, distance, fit, linear, planted, project
from wsvd_cli.models.design import Design

SIZES = [0.5, 0.4, 0.3]
RNG = np.random.default_rng(1)
DESIGNS = {
    "plain": PLAIN,
    "batches": batches(np.arange(400) % 3),
    "covariates": Design(covariates=RNG.normal(5, 2, (400, 1))),
    "size factors": Design(size_factors=RNG.lognormal(3, 0.2, 400)),
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    "options", [{}, {"cell_intercept": False}, {"penalty": 0, "dispersion": "none", "rank": 3}]
)
def test_a_references_own_cells_get_their_scores_back(runner, design, options):
    y = planted(400, 200, SIZES).y
    found = fit(runner, y, DESIGNS[design], genes=150, **options)
    again = project(runner, y, found, design=DESIGNS[design])
    assert distance(again.embedding, found.embedding) < 0.01
    assert_allclose(again.cell_intercept, found.cell_intercept, atol=0.02)


def test_gene_order_foreign_genes_and_other_cells_change_nothing(runner):
    y = planted(400, 200, SIZES).y
    found, order = fit(runner, y[:300]), np.random.default_rng(0).permutation(200)
    expected = project(runner, y[300:], found).embedding
    wider = np.column_stack([y[300:, order], np.full(100, 500)])
    assert_allclose(project(runner, wider, found, np.r_[order, -1]).embedding, expected, atol=1e-4)
    assert_allclose(project(runner, y[300:301], found).embedding, expected[:1], atol=0.02)


@pytest.mark.parametrize("cell_intercept", [True, False])
def test_an_absent_gene_is_unobserved_and_not_zero(runner, cell_intercept):
    y = planted(600, 300, SIZES).y
    found, present = fit(runner, y[:400], cell_intercept=cell_intercept), np.arange(300) % 5 > 0
    expected = project(runner, y[400:], found)
    absent = project(runner, y[400:, present], found, np.flatnonzero(present))
    zeroed = project(runner, y[400:] * present, found)
    assert distance(absent.factors, expected.factors) < min(0.1, distance(zeroed.factors, expected.factors))
    assert distance(absent.embedding, expected.embedding) < min(
        0.2, 0.7 * distance(zeroed.embedding, expected.embedding)
    )
    assert abs(np.mean(absent.cell_intercept - expected.cell_intercept)) < 0.02


@pytest.mark.parametrize("least", [-np.inf, 0.5], ids=["like the reference", "of one kind"])
def test_an_unseen_batch_gets_its_own_offsets(runner, least):
    codes, offsets = np.arange(900) // 300, np.random.default_rng(1).normal(0, 0.8, (3, 400))
    y, truth, *_ = planted(900, 400, SIZES, extra=offsets[codes])
    found, new = fit(runner, y[:600], batches(codes[:600])), (codes == 2) & (truth[:, 0] > least)
    expected = (truth[new] - truth[:600].mean(axis=0)) @ np.linalg.lstsq(truth[:600], linear(found))[0]
    query = new | (codes == 1)
    placed = project(runner, y[query], found, design=batches(2 - codes[query], ["new", "batch1"]))
    mistaken = linear(project(runner, y[new], found, design=batches(0 * codes[new])), found)
    assert distance(placed.embedding[:300], found.embedding[300:]) < 0.01
    assert distance(linear(placed, found)[300:], expected) < min(0.25, 0.8 * distance(mistaken, expected))


def test_empty_new_cells_are_left_at_zero(runner):
    y = planted(200, 100, SIZES).y
    found = fit(runner, y)
    for query in (np.vstack([np.zeros(100), y[:5]]), np.zeros((2, 100))):
        placed = project(runner, query, found)
        assert_array_equal(placed.cells_used, query.any(axis=1))
        assert_array_equal(placed.embedding.any(axis=1), query.any(axis=1))
