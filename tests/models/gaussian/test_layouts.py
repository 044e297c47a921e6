"""The same numbers give the same fit, however they are stored and wherever the blocks run."""

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tests.models.gaussian.cases import counts, fitted, planted, ppca, rms, weighted
from tests.reference import gaussian as reference
from wsvd_cli.engine.threads import ThreadRunner
from wsvd_cli.errors import BudgetError
from wsvd_cli.models.gaussian.data import preprocessing, products

STEPS = {"rank": 3, "max_iter": 8}


def assert_same(first, second, tolerance=1e-5):
    assert_allclose(fitted(first), fitted(second), atol=tolerance)
    assert first.trace.objective[-1] == pytest.approx(second.trace.objective[-1], rel=tolerance)


@pytest.mark.parametrize("model", [weighted, ppca])
@pytest.mark.parametrize("missing", [0, 0.02])
def test_sparse_equals_dense(runner, model, missing):
    _, x, _ = planted(900, 220, [1, 0.7, 0.5], missing=missing)
    x[x < 1] = 0
    x[5] = np.nan if missing else 0
    assert_same(model(runner, sparse.csr_array(x), **STEPS), model(runner, x, **STEPS))


@pytest.mark.parametrize("layout", [sparse.csr_array, np.asarray])
def test_sparse_with_errors_equals_dense(runner, layout):
    _, x, s = planted(100, 40, [1, 0.7, 0.5], error=0.5, missing=0.02)
    x[x < 1.5] = 0
    s = np.where(x > 0, s, 0)
    s[3, :5], s[4, :5], s[6, :5] = np.inf, np.nan, 2
    options = {"rank": 3, "tol": 1e-7}
    assert_same(
        weighted(runner, sparse.csr_array(x), layout(s), **options), weighted(runner, x, s, **options)
    )


@pytest.mark.parametrize("error", [0, 0.5])
def test_scattered_values_equal_dense_ones(runner, monkeypatch, error):
    _, x, s = planted(400, 300, [1, 0.7, 0.5], error=error, missing=0.94)
    x[7] = np.nan
    stored = sparse.csr_array(np.nan_to_num(x))
    fits = [
        weighted(runner, x, s, **STEPS),
        weighted(runner, stored, sparse.csr_array(s), zeros_missing=True, **STEPS),
        weighted(runner, stored.toarray(), s, zeros_missing=True, **STEPS),
    ]
    monkeypatch.setattr(preprocessing, "_SCATTERED_BELOW", 0)
    for fit in fits:
        assert_same(fit, weighted(runner, x, s, **STEPS))


@pytest.mark.parametrize(
    "layout", [sparse.csr_array, np.asarray, lambda y: sparse.csr_array(y.astype(np.int16))]
)
def test_counts_are_logged_and_get_poisson_errors(runner, caplog, layout):
    y = counts(150, 60)
    x, s = reference.logged_counts(y.astype(float))
    caplog.set_level("INFO")
    options = {"rank": 3, "tol": 1e-7}
    assert_same(weighted(runner, layout(y), **options), weighted(runner, x, s, **options), 1e-4)
    assert caplog.text.count("raw counts") == 1
    assert_same(ppca(runner, layout(y), rank=3), ppca(runner, x, rank=3))
    assert_allclose(
        ppca(runner, layout(y), rank=3, transform="none").gene_intercept, y.mean(axis=0), rtol=1e-5
    )


def test_counts_leave_out_empty_cells_and_quiet_genes(runner):
    y = counts(150, 60)
    y[4], y[:, 9] = 0, 0
    fit = weighted(runner, sparse.csr_array(y), genes=40, **STEPS)
    assert (fit.genes_used.sum(), fit.genes_used[9], fit.cells_used[4]) == (40, False, False)
    assert not fit.embedding[4].any()
    assert not fit.axes[~fit.genes_used].any()


@pytest.mark.parametrize("model", [weighted, ppca])
@pytest.mark.parametrize("kind", ["gaps", "counts"])
def test_threads_and_spilling_change_nothing(runner, tmp_path, model, kind):
    x = (
        planted(2000, 300, [1, 0.5], missing=0.3)[1]
        if kind == "gaps"
        else sparse.csr_array(counts(2000, 300))
    )
    expected = model(runner, x, **STEPS)
    with ThreadRunner(1, scratch=tmp_path) as alone:
        alone.require = lambda *_: [block.spill() for block in alone._in_memory]
        fit = model(alone, x, **STEPS)
    assert_array_equal(fit.embedding, expected.embedding)
    assert fit.trace == expected.trace


def test_a_rank_that_needs_too_much_memory_is_refused():
    x = planted(300, 3000, [1], missing=0.1)[1]
    with ThreadRunner(1, memory=psutil.Process().memory_info().rss + 10**9) as runner:
        assert ppca(runner, x, rank=2).trace.converged
        with pytest.raises(BudgetError):
            ppca(runner, x, rank=250)


@pytest.mark.parametrize("model", [weighted, ppca])
@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize(
    ("unit", "offset", "noise"), [(1, 0, 0.5), (1e-20, 0, 0.5), (1e20, 0, 0.5), (1, -1e9, 0.5), (1, 0, 1e-4)]
)
def test_large_fits_keep_their_accuracy_at_any_scale(runner, model, missing, unit, offset, noise):
    truth, x, _ = planted(1700, 300, [1, 0.5], noise=noise, missing=missing)
    fit = model(runner, x * unit + offset, rank=2)
    assert rms((fitted(fit) - offset) / unit - truth) < 0.12 * noise
    assert fit.state.sigma2 / unit**2 == pytest.approx(noise**2, rel=0.02)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 32, 45])
def test_sparse_products(dtype, width):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(30, 50)) * (rng.random((30, 50)) < 0.3)
    rows[3] = 0
    right, left = rng.normal(size=(50, width)).astype(dtype), rng.normal(size=(30, width)).astype(dtype)
    assert_allclose(products.times(sparse.csr_array(rows), right), rows @ right, atol=1e-5)
    assert_allclose(products.transposed_times(sparse.csr_array(rows), left), rows.T @ left, atol=1e-5)
