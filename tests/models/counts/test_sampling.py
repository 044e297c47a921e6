import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tests.models.counts.cases import PLAIN, batches, distance, explained, fit, planted, predictor
from wsvd_cli.engine.source import MemorySource
from wsvd_cli.engine.threads import ThreadRunner
from wsvd_cli.models.counts.design import CellInputs
from wsvd_cli.models.counts.likelihood.block import Counts
from wsvd_cli.models.counts.problem import Problem
from wsvd_cli.models.counts.solver import sampling
from wsvd_cli.models.design import Design

SIZES, CELLS = [0.5, 0.4, 0.3], 6000
RNG = np.random.default_rng(1)
CODES, COVARIATE = np.minimum(np.arange(CELLS) % 1000, 400) // 10, RNG.normal(size=(CELLS, 1))
CASES = {
    "plain": (PLAIN, 0.0),
    "batches": (batches(CODES), RNG.normal(0, 0.5, (41, 150))[CODES]),
    "covariate": (Design(covariates=COVARIATE), COVARIATE * RNG.normal(0, 0.3, 150)),
    "size factors": (Design(size_factors=np.ones(CELLS)), 0.0),
}


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(sampling, "first_size", lambda n_cells: 600)


@pytest.mark.parametrize("case", CASES)
def test_a_fit_through_samples_is_close_to_one_on_all_cells(runner, case):
    design, extra = CASES[case]
    y = planted(CELLS, 150, SIZES, extra=extra, depth=0.3 * (case != "size factors")).y
    quick, full = fit(runner, y, design), fit(runner, y, design, tol=1e-3)
    assert quick.trace.converged
    assert len(quick.trace.objective) <= 2 < len(full.trace.objective)
    assert quick.rank == full.rank == 3
    assert explained(full.factors, quick.factors) > 0.998
    assert distance(predictor(quick), predictor(full)) < 0.05
    assert quick.trace.objective[-1] == pytest.approx(full.trace.objective[-1], rel=5e-4)


def test_samples_do_not_depend_on_threads(runner):
    y = planted(CELLS, 100, SIZES).y
    with ThreadRunner(1) as alone:
        assert_array_equal(fit(alone, y).factors, fit(runner, y).factors)


def test_a_sample_holds_every_batch_and_most_of_a_rare_type(runner):
    y = np.column_stack([planted(CELLS, 100, SIZES).y, np.zeros((CELLS, 5))])
    y[-12:, -5:] = 4
    batch = (np.arange(CELLS) >= 5).astype(np.int32)
    inputs = CellInputs(np.log(y.sum(axis=1) / y.sum(axis=1).mean()), batch, 2, np.empty((CELLS, 0)))
    first, second = sampling.choose_samples(Problem(runner, MemorySource(y), inputs, np.arange(105)), seed=0)
    assert len(first) < 700 < len(second) < CELLS / 2
    assert_array_equal(first[:5], np.arange(5))
    assert (first >= CELLS - 12).sum() >= 10


def test_cells_are_taken_from_tiles_as_from_rows():
    y, wanted = planted(300, 200, SIZES, sigma2=2, level=3).y, np.random.default_rng(0).random(300) < 0.6
    assert y.max() > 500
    taken = Counts.of(sparse.csr_array(y), np.arange(200)).take(wanted)
    assert_allclose(taken.times(taken.values, np.eye(200)), y[wanted])
