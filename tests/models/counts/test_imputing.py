from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from tests.models.counts.cases import batches, fit, impute, planted, predictor
from wsvd_cli.errors import DataError

SIZES = [0.5, 0.4, 0.3]


def test_the_kinds_follow_their_formulas(runner):
    y = planted(200, 100, SIZES).y
    found = fit(runner, y)
    m, sigma2 = np.exp(predictor(found)), found.gene_sigma2
    posterior = m * (1 + sigma2 * y) / (1 + sigma2 * m)
    assert_allclose(impute(runner, y, found, kind="fitted")["value"], m, rtol=1e-4)
    assert_allclose(impute(runner, sparse.csr_array(y), found)["value"], posterior, rtol=1e-4)
    logged = np.log1p(1e4 * posterior / y.sum(axis=1, keepdims=True))
    assert_allclose(impute(runner, y, found, log_normalize=True)["value"], logged, rtol=1e-4)


@pytest.mark.parametrize("kind", ["posterior", "fitted"])
@pytest.mark.parametrize(("level", "sigma2"), [(-1.5, 0.3), (0.5, 0.15), (3, 0.05)])
def test_ninety_percent_intervals_cover_the_truth(runner, kind, level, sigma2):
    y, _, mean, rate = planted(600, 400, SIZES, level=level, sigma2=sigma2)
    found = fit(runner, y, genes=300)
    imputed = impute(runner, y, found, kind=kind, sd=True)
    covered = np.abs(imputed["value"] - (rate if kind == "posterior" else mean)) < 1.645 * imputed["sd"]
    assert 0.87 < covered[:, found.genes_used].mean() < 0.93
    assert 0.87 < covered[:, ~found.genes_used].mean() < 0.93


@pytest.mark.parametrize(
    "options", [{}, {"dispersion": "common"}, {"dispersion": "none", "penalty": 1, "rank": 3}]
)
def test_genes_left_out_of_the_fit_are_denoised_as_well_as_if_fitted(runner, options):
    codes = np.arange(500) % 2
    y, _, mean, _ = planted(500, 300, SIZES, extra=np.random.default_rng(1).normal(0, 0.4, (2, 300))[codes])
    fits = [fit(runner, y, batches(codes), genes=genes, **options) for genes in (220, "all")]
    smooth = [impute(runner, y, found, batches(codes), kind="fitted")["value"] for found in fits]
    extended, fitted = (np.abs(np.log(values / mean))[:, ~fits[0].genes_used].mean() for values in smooth)
    assert extended < 1.1 * fitted


@pytest.mark.parametrize("kind", ["posterior", "fitted"])
def test_tallies_predict_held_out_counts_as_well_as_the_cells_themselves(runner, kind):
    rng = np.random.default_rng(0)
    rare = np.outer(np.arange(600) < 12, rng.normal(0, 1, 300))
    y, _, _, rate = planted(600, 300, SIZES, level=-1, extra=rare)
    found = fit(runner, y, genes=150)
    genes, from_cells = np.flatnonzero(~found.genes_used), replace(found.state, left_out=None)
    null = np.outer(y.sum(axis=1), y.sum(axis=0)[genes]) / y.sum()
    gains = []
    for variant in (found, replace(found, state=from_cells)):
        m = impute(runner, y, variant, genes=genes, kind=kind)["value"]
        gains.append((rate[:, genes] * np.log(m / null) - m + null).sum())
    assert gains[0] > 0.95 * gains[1] > 0


def test_a_gene_does_not_depend_on_which_others_are_asked_for(runner):
    y = planted(300, 200, SIZES).y
    found = fit(runner, y, genes=120)
    genes = np.r_[np.flatnonzero(~found.genes_used)[[5, 0]], np.flatnonzero(found.genes_used)[:2]]
    whole, some = (impute(runner, y, found, genes=chosen, sd=True) for chosen in (None, genes))
    for name in whole:
        assert_allclose(some[name], whole[name][:, genes], rtol=1e-4)


@pytest.mark.parametrize("log_normalize", [False, True])
def test_empty_cells_and_genes_stay_next_to_nothing(runner, log_normalize):
    y = planted(200, 100, SIZES).y
    y[0], y[:, 0] = 0, 0
    imputed = impute(runner, y, fit(runner, y), log_normalize=log_normalize)["value"]
    assert imputed[0].max() < 0.01
    assert imputed[:, 0].max() < 0.01


def test_a_batch_renamed_since_the_fit_is_refused(runner):
    y, codes = planted(100, 50, SIZES).y, np.arange(100) % 2
    with pytest.raises(DataError, match="no batch 'other'"):
        impute(runner, y, fit(runner, y, batches(codes)), batches(codes, ["batch0", "other"]))
