import numpy as np
import pytest
from scipy import special

from wsvd_cli.engine.source import MemorySource
from wsvd_cli.models.genes import DEFAULT_GENES, overdispersed_genes, variable_genes
from wsvd_cli.models.stats import measure_matrix


def counts():
    rng = np.random.default_rng(0)
    y = rng.poisson(rng.lognormal(0, rng.uniform(0, 1, 40), (300, 40))).astype(float)
    y[:, :2] = 0
    y[0, 1] = 5000
    return y


def chosen(runner, *arguments):
    return set(np.flatnonzero(variable_genes(measure_matrix(runner, MemorySource(counts())), *arguments)))


def test_genes_rank_by_deviance_and_those_in_few_cells_come_last(runner):
    y = counts()
    deviance = special.kl_div(y, np.outer(y.sum(axis=1), y.sum(axis=0)) / y.sum()).sum(axis=0)
    assert deviance.argmax() == 1
    assert chosen(runner, 10) == set(np.argsort(-deviance)[1:11])


def test_empty_and_ineligible_genes_are_never_chosen(runner):
    assert chosen(runner, None) == chosen(runner, 1000) == set(range(1, 40))
    assert chosen(runner, 18, np.arange(40) < 20) == set(range(2, 20))


def overdispersed(runner, y, count=None):
    return overdispersed_genes(measure_matrix(runner, MemorySource(y)), count)


def test_genes_rank_by_excess_variance(runner):
    y = counts()[:, 2:]
    mean = np.outer(y.sum(axis=1), y.sum(axis=0)) / y.sum()
    excess = (y * (y - 1) / mean - mean).sum(axis=0)
    assert set(np.flatnonzero(overdispersed(runner, y, 10))) == set(np.argsort(-excess)[:10])
    assert overdispersed(runner, counts()).sum() == 39


def test_a_rare_marker_comes_before_common_noisy_genes(runner):
    rng = np.random.default_rng(0)
    y = rng.poisson(rng.gamma(2, 1, (2000, 60))).astype(float)
    y[:, 0] = np.r_[rng.poisson(5, 10), np.zeros(1990)]
    assert overdispersed(runner, y, 5)[0]


@pytest.mark.parametrize("most", [1, 100], ids=["binary", "counted"])
def test_peaks_are_taken_until_they_hold_most_counts(runner, most):
    rng = np.random.default_rng(0)
    y = rng.poisson(rng.lognormal(-2, 0.6, 30_000), (100, 30_000)).clip(0, most).astype(float)
    kept, totals = overdispersed(runner, y), y.sum(axis=0)
    assert totals[kept].sum() / y.sum() == pytest.approx(0.75, abs=1e-3)
    assert totals[kept].min() >= totals[~kept].max()


def test_expression_gets_the_default_number_of_genes(runner):
    rng = np.random.default_rng(0)
    y = rng.poisson(rng.lognormal(-2, 2, 20_000) * rng.gamma(2, 0.5, (100, 20_000))).astype(float)
    assert overdispersed(runner, y).sum() == DEFAULT_GENES
