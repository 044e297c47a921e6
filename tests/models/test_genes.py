import numpy as np
from scipy import special

from wsvd_cli.engine.source import MemorySource
from wsvd_cli.models.genes import variable_genes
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
