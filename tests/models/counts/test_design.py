import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.models.counts.cases import batches, distance, explained, fit, impute, planted
from wsvd_cli.models.design import Design

SIZES = [0.5, 0.4, 0.3]


@pytest.mark.parametrize(("n_batches", "cells"), [(2, 600), (200, 3000)])
def test_a_planted_batch_effect_stays_out_of_the_scores(runner, n_batches, cells):
    rng = np.random.default_rng(1)
    codes, offsets = np.arange(cells) % n_batches, rng.normal(0, 0.6, (n_batches, 200))
    y, truth, mean, _ = planted(cells, 200, SIZES, extra=offsets[codes])
    members = np.eye(n_batches)[codes]
    found = fit(runner, y, batches(codes))
    assert found.trace.converged
    assert found.rank == 3
    assert explained(np.log(mean), members) > 0.15
    assert explained(found.embedding, members) < 0.02 + n_batches / cells  # the second by chance
    within = truth - members @ np.linalg.lstsq(members, truth)[0]
    assert explained(within, found.factors) > 0.93
    smooth = impute(runner, y, found, batches(codes), kind="fitted")["value"]
    assert np.median(np.abs(np.log(smooth / mean))) < 0.2


def test_covariate_effects_are_found_in_the_covariates_own_units(runner):
    rng = np.random.default_rng(1)
    covariates = np.column_stack([rng.normal(1000, 50, 800), rng.random(800) < 0.3])
    effects = rng.normal(0, [0.01, 0.8], (200, 2))
    y, truth, *_ = planted(800, 200, SIZES, extra=(covariates - [1000, 0]) @ effects.T)
    found = fit(runner, y, Design(covariates=covariates))
    assert found.rank == 3
    assert explained(found.embedding, covariates) < 0.02
    assert explained(truth, found.factors) > 0.93
    for ours, theirs in zip(found.state.covariate_effects.T, effects.T, strict=True):
        assert distance(ours - ours.mean(), theirs - theirs.mean()) < 0.2  # depth takes what all genes share


def test_size_factors_fix_the_offsets_whatever_their_scale(runner):
    sizes = np.random.default_rng(1).lognormal(0, 0.5, 400)
    y, truth, *_ = planted(400, 200, SIZES, extra=np.log(sizes)[:, None], depth=0)
    found = fit(runner, y, Design(size_factors=sizes))
    assert_allclose(found.cell_intercept, np.log(sizes / sizes.mean()))
    assert explained(truth, found.factors) > 0.93
    assert distance(fit(runner, y, Design(size_factors=1e6 * sizes)).embedding, found.embedding) < 1e-3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("penalty", [None, 0])
def test_awkward_batches_give_finite_results(runner, penalty):
    """One has a single cell, one only empty cells, and one lacks some genes."""
    y, truth, *_ = planted(300, 120, SIZES)
    codes = np.r_[2, 3, 3, np.arange(297) % 2]
    y[codes == 3], y[codes == 1, :10] = 0, 0
    found = fit(runner, y, batches(codes), rank=3, penalty=penalty, genes=100)
    imputed = impute(runner, y, found, batches(codes), sd=True)
    assert all(np.isfinite(values).all() for values in (*imputed.values(), found.state.batch_offsets))
    assert imputed["value"][codes == 1, :10].mean() < 0.02
    assert explained(truth[3:], found.factors[3:]) > 0.85
    assert explained(truth[3:], found.embedding[3:]) > 0.8  # which need not be linear in them
