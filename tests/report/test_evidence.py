import numpy as np
import pytest
from scipy import stats

from wsvd_cli.engine.source import MemorySource
from wsvd_cli.io.dataset import Categories
from wsvd_cli.report.columns import MOST_DRAWN, cells_to_draw, correlations
from wsvd_cli.report.sample import MOST_READ, Sample

RNG = np.random.default_rng(0)


def test_correlations_agree_with_scipy_and_skip_missing_labels():
    codes = RNG.integers(-1, 3, size=200)
    scores = RNG.normal(size=(200, 2)) + codes[:, None]
    numbers = np.where(codes < 0, np.nan, codes + RNG.normal(size=200))
    pearson = [stats.pearsonr(each[codes >= 0], numbers[codes >= 0])[0] for each in scores.T]
    assert correlations(scores, {"x": numbers})["x"] == pytest.approx(pearson)

    f = stats.f_oneway(*(scores[codes == code] for code in range(3))).statistic
    adjusted = (f - 1) * 2 / (f * 2 + np.sum(codes >= 0) - 3)
    assert correlations(scores, {"x": Categories(codes, np.arange(3))})["x"] == pytest.approx(
        np.sqrt(adjusted)
    )


@pytest.mark.parametrize(
    "column",
    [np.ones(9), np.full(9, np.nan), Categories(np.zeros(9, int), [0]), Categories(np.arange(9), range(9))],
)
def test_a_column_that_cannot_correlate_gives_nothing(column):
    assert correlations(RNG.normal(size=(9, 2)), {"x": column}) == {}


def test_values_come_from_a_bounded_sample_spread_over_the_file():
    matrix = RNG.poisson(1, size=(200_050, 4)).astype(np.float32)
    matrix[::3, 0] = np.nan
    used = np.arange(len(matrix)) % 10 > 0
    sample = Sample.of(MemorySource(matrix), used)
    assert 4000 < len(sample.cells) <= MOST_READ
    assert used[sample.cells].all() and (sample.cells.min(), sample.cells.max()) == (1, 200_049)
    np.testing.assert_array_equal(sample.rows, matrix[sample.cells])


def test_a_rare_group_among_a_million_cells_is_drawn():
    codes = np.zeros(10**6, np.int8)
    codes[-30:] = 1
    drawn = cells_to_draw(np.ones(10**6, bool), [Categories(codes, np.arange(2))])
    assert codes[drawn].sum() == 30
    assert len(drawn) <= MOST_DRAWN + 30
