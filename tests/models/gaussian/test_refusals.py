import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from tests.models.gaussian.cases import counts, fitted, impute, planted, ppca, weighted
from wsvd_cli.errors import DataError, EntryError, UsageError

LAYOUTS = pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])


@LAYOUTS
def test_a_negative_error_is_placed(runner, layout):
    _, x, s = planted(1000, 10, [1], error=1)
    s[900, 7] = -0.5
    with pytest.raises(EntryError, match=r"cell 900, gene 7 is -0\.5") as caught:
        weighted(runner, x, layout(s), eligible=np.arange(10) > 2)
    assert "cell 'a{0}', gene 'b'" in str(caught.value.named("a{0}", "b"))


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [(np.inf, {}, "must be finite"), (-1, {"transform": "log"}, "for counts")],
)
def test_a_value_that_cannot_be_fitted_is_placed(runner, value, options, message):
    x = np.ones((5, 4))
    x[2, 3] = value
    with pytest.raises(EntryError, match=f"Cell 2, gene 3 .*{message}"):
        ppca(runner, x, **options)


@LAYOUTS
@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.full((5, 4), np.nan), {}, "No value"),
        (np.zeros((5, 4)), {"zeros_missing": True}, "No value"),
        (np.zeros((5, 4)), {}, "Every count is 0"),
        (np.full((5, 4), 0.3), {}, "No gene varies"),
        (np.array([[0.5, 1.5]]), {}, "one cell"),
        (planted(6, 4, [1])[1], {"rank": 5}, "at most 4"),
    ],
)
def test_nothing_to_fit(runner, layout, x, options, message):
    for model in (weighted, ppca):
        with pytest.raises(DataError, match=message):
            model(runner, layout(x), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma2": 0}, "needs a standard error above 0"),
        ({"solver": "em", "noise": "gene"}, "one σ² for all genes"),
        ({"transform": "log"}, "would not hold"),
        ({"solver": "em", "cell_intercept": True}, "takes neither"),
        ({"center": False, "batch": np.arange(20) % 2}, "need a mean"),
    ],
)
def test_options_that_do_not_go_together(runner, options, message):
    x, s = counts(20, 10), np.ones((20, 10))
    s[0, 0] = 0
    with pytest.raises(UsageError, match=message):
        weighted(runner, x, s, **options)


@LAYOUTS
@pytest.mark.parametrize(("model", "options"), [(ppca, {}), (weighted, {}), (weighted, {"solver": "em"})])
def test_empty_rows_and_columns_are_left_out_and_reported(runner, caplog, layout, model, options):
    _, x, _ = planted(100, 20, [1, 0.5], missing=0.1)
    padded = np.pad(x, ((900, 0), (0, 1)), constant_values=np.nan)  # one block is wholly empty
    fit = model(runner, layout(padded), rank=2, **options)
    assert fit.left_out == {"genes with nothing observed": 1, "cells with nothing observed": 900}
    assert "Left out 900 cells" in caplog.text
    assert not fit.embedding[:900].any()
    assert_allclose(fitted(fit)[900:, :20], fitted(model(runner, x, rank=2, **options)), atol=1e-4)


@LAYOUTS
@pytest.mark.parametrize("model", [weighted, ppca])
def test_a_cell_with_only_a_constant_gene_is_left_out(runner, caplog, layout, model):
    _, x, _ = planted(40, 12, [1, 0.5], missing=0.1)
    x[5], x[:, 7] = np.nan, 0
    fit = model(runner, layout(x), rank=2)
    assert list(np.flatnonzero(~fit.cells_used)) == [5]
    assert "Left out 1 cell with only constant genes observed" in caplog.text
    assert_allclose(impute(runner, layout(x), fit, sd=True)["value"][5], fit.gene_intercept, atol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(40))
def test_awkward_small_matrices_give_finite_fits(runner, seed):
    """Constant and repeated columns, columns with one value, and ranks up to the limit."""
    rng = np.random.default_rng(seed)
    cells, genes = rng.integers(2, 9), rng.integers(1, 9)
    _, x, s = planted(cells, genes, [1], error=rng.choice([0, 1]), missing=rng.choice([0, 0.4]), seed=seed)
    x[:2, 0] = 0.5, 1.5
    if genes > 3:
        x[:, 1], x[:, 2], x[1:, 3] = 7, x[:, 0], np.nan
    most = min((~np.isnan(x)).any(axis=0).sum(), (~np.isnan(x)).any(axis=1).sum())
    rank = rng.choice([None, 1, most])
    x = sparse.csr_array(x) if seed % 3 == 0 else x
    choices = [{}, {"noise": "gene"}, {"penalty": 0}, {"penalty": 1e3}, {"solver": "em"}, {"center": False}]
    for fit in (ppca(runner, x, rank=rank), weighted(runner, x, s, rank=rank, **choices[rng.integers(6)])):
        assert np.isfinite(fitted(fit)).all()
        assert np.isfinite(fit.trace.objective).all()
        assert fit.embedding.shape[1] == (rank or fit.embedding.shape[1])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(24))
def test_awkward_gaps_and_batches_give_finite_values(runner, seed):
    """Low values missing, an empty cell, batches of one cell and of none, and genes that a batch lacks."""
    rng = np.random.default_rng(seed)
    cells, genes = rng.integers(5, 25), rng.integers(3, 60)
    _, x, s = planted(cells, genes, [1], error=rng.choice([0, 0, 0.5]), seed=seed)
    x += rng.normal(0, 2, genes)
    batch = np.append([3, 4], rng.integers(3, size=cells - 2))
    x[(x < np.quantile(x, rng.random() * 0.6)) | (rng.random((5, genes)) < 0.4 * rng.random())[batch]] = (
        np.nan
    )
    x[0], x[1:4, :3], x[1:, 2] = np.nan, rng.normal(size=(3, 3)), 7
    x = sparse.csr_array(x) if seed % 3 == 0 else x
    offsets = {"batch": batch if seed % 4 else None, "cell_intercept": seed % 2 == 0, "max_iter": 20}
    options = [{}, {"noise": "gene"}, {"penalty": 1}, {"penalty": 0}][rng.integers(4)]
    for fit, errors in (
        (ppca(runner, x, **offsets), None),
        (weighted(runner, x, s, **offsets, **options), s),
    ):
        result = impute(runner, x, fit, errors, sd=True)
        assert np.isfinite([part[:, fit.genes_used] for part in result.values()]).all()
