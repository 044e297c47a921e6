"""The fit never diverges, and neither does anything computed from it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tests.models.counts.cases import distance, explained, fit, impute, linear, planted, predictor, project
from wsvd_cli.engine.threads import ThreadRunner
from wsvd_cli.errors import DataError

pytestmark = pytest.mark.filterwarnings("error")


def edited(*edits):
    y = planted(60, 40, [0.7, 0.5], level=-0.5).y
    for place, value in edits:
        y[place] = value
    return y


AWKWARD = {
    "empty cells and genes": (edited((np.s_[:3], 0), (np.s_[:, :3], 0)), None),
    "a count of a million": (edited(((3, 4), 1e6)), None),
    "a count of a billion": (edited(((3, 4), 1e9)), None),
    "a gene in one cell": (edited((np.s_[:, 4], 0), ((3, 4), 40)), 3),
    "a cell with one count": (edited((np.s_[3], 0), ((3, 4), 1)), 3),
    "too many components": (edited(), 35),
    "more components than cells": (edited()[:5], 20),
    "tiny": (np.array([[1.0, 0], [0, 2], [3, 1]]), None),
    "constant": (np.full((20, 10), 3.0), None),
    "of rank one": (np.outer(np.arange(1.0, 21), np.arange(1, 11)), 4),
    "diagonal": (np.eye(12), 3),
    "all large": (1e7 * edited(), 2),
}


def check_finite(runner, y, found):
    assert not found.trace.broke_down
    assert 0 <= found.variance_ratio.sum() <= 1 + 1e-6
    results = [found.trace.objective, found.trace.sigma2, found.variance, predictor(found)]
    results += [*impute(runner, y, found, sd=True).values(), project(runner, y, found).embedding]
    assert [np.isfinite(values).all() for values in results] == [True] * len(results)


@pytest.mark.parametrize("dispersion", ["gene", "common", "none"])
@pytest.mark.parametrize("penalty", [None, 0, 1])
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_counts_give_finite_results(runner, name, penalty, dispersion):
    y, rank = AWKWARD[name]
    found = fit(runner, y, rank=rank, penalty=penalty, dispersion=dispersion, max_iter=30)
    assert found.cells_used.tolist() == y.any(axis=1).tolist()
    assert not found.embedding[~found.cells_used].any()
    check_finite(runner, y, found)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    y=arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, min_side=3, max_side=9),
        elements=st.sampled_from([0, 0, 1, 1, 2, 7, 600, 1e5]),
    ),
    rank=st.sampled_from([None, 1, 2]),
    genes=st.sampled_from([None, 2]),
    penalty=st.sampled_from([None, 0, 0.5, 1e6]),
    dispersion=st.sampled_from(["gene", "common", "none"]),
    cell_intercept=st.booleans(),
)
def test_any_small_matrix_is_fitted_or_refused(y, **options):
    with ThreadRunner(1) as runner:
        if y.any(axis=1).sum() < 3 or y.any(axis=0).sum() < 2:
            with pytest.raises(DataError, match="at least 3 cells and 2 genes"):
                fit(runner, y, **options)
        else:
            check_finite(runner, y, fit(runner, y, min_counts=0, max_iter=20, **options))


@pytest.mark.parametrize("count", [1e6, 1e9])
def test_one_huge_count_leaves_the_other_cells_alone(runner, count):
    y, truth, *_ = planted(400, 200, [0.6, 0.4])
    y[0, 0] = count
    found = fit(runner, y)
    assert found.cells_used.all()
    assert explained(truth[1:], found.factors[1:]) > 0.95
    assert explained(linear(found)[1:], truth[1:]) > 0.9
    assert explained(truth[1:], found.embedding[1:, :2]) > 0.85


def test_fractional_counts_fit_like_their_whole_neighbours(runner):
    y = planted(300, 150, [0.6, 0.4], level=1).y
    nudged = y * np.random.default_rng(0).uniform(0.97, 1.03, y.shape)
    found, expected = fit(runner, nudged, rank=2), fit(runner, y, rank=2)
    check_finite(runner, nudged, found)
    assert distance(predictor(found), predictor(expected)) < 0.02
    assert found.trace.sigma2[-1] == pytest.approx(expected.trace.sigma2[-1], rel=0.1)


def test_limits_are_refused_by_name(runner):
    with pytest.raises(DataError, match="rank of 41 is more than the 40 genes"):
        fit(runner, edited(), rank=41)
    with pytest.raises(DataError, match="no assay"):
        fit(runner, edited(((0, 0), 1e20)))
