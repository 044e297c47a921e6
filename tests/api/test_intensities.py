"""Intensities, from telling them apart to the values that come back."""

import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import wsvd_cli
from tests.models.gaussian.cases import planted
from wsvd_cli.engine.source import MemorySource
from wsvd_cli.errors import DataError
from wsvd_cli.io.dataset import INTENSITIES
from wsvd_cli.models.intensities import are_intensities
from wsvd_cli.models.stats import measure_matrix

RNG = np.random.default_rng(0)
LOGS = planted(24, 150, [0.5, 0.3], noise=0.3)[1] + RNG.normal(21, 2.5, 150)
GAPS = RNG.random(LOGS.shape) < 0.15
LINEAR = np.where(GAPS, 0, 2**LOGS)


def reads(mean, spread):
    rng = np.random.default_rng(1)
    return rng.poisson(mean * np.exp(rng.normal(0, spread, 500)) * rng.gamma(2, 0.5, (24, 500))).astype(float)


def imputed(x, **options):
    adata = AnnData(x)
    wsvd_cli.impute(adata, sd=True, **options)
    return adata.layers["imputed"], adata.layers["imputed_sd"]


@pytest.mark.parametrize(
    ("x", "declared", "expected"),
    [
        (LINEAR, False, True),
        (LINEAR.round(), False, True),
        ((2**LOGS).round(), False, True),
        ((LINEAR / 300).round(), False, True),
        (np.where(GAPS, np.nan, 2 ** (LOGS - 13)), False, True),
        (LINEAR / 50_000, True, True),
        (np.where(GAPS, 0, LOGS), True, False),
        (reads(2000, 3), False, False),
        (reads(10_000, 1), False, False),
        (np.pad(reads(10_000, 1), ((0, 0), (0, 100))), False, False),
        (reads(500, 3) * 0.37, False, False),
        (np.where(GAPS[:, :1], np.nan, reads(2000, 3)), False, False),
        (reads(10, 2), True, False),
        (np.where(GAPS, np.nan, LOGS + 5000), False, False),
    ],
)
def test_intensities_are_told_from_counts_and_other_values(runner, x, declared, expected):
    for source in (MemorySource(x), MemorySource(sparse.csr_array(x))):
        assert are_intensities(source, measure_matrix(runner, source), declared) == expected


@pytest.mark.parametrize(
    "x", [LINEAR, LINEAR.round().astype(int), sparse.csr_matrix(LINEAR), np.where(GAPS, np.nan, LINEAR)]
)
def test_they_are_fitted_as_logarithms_and_come_back_on_their_scale(x):
    logs, log_sd = imputed(np.where(GAPS, np.nan, LOGS))
    values, sd = imputed(x)
    assert_array_equal(values[~GAPS], sparse.csr_array(x).toarray()[~GAPS])
    assert_allclose(values, 2**logs, rtol=1e-3)
    assert_allclose(sd, values * np.log(2) * log_sd, rtol=1e-3)


def test_small_intensities_are_logged_on_request_and_normalised_counts_as_before():
    assert_allclose(imputed(LINEAR / 1e9, transform="log")[0] * 1e9, imputed(LINEAR)[0], rtol=1e-4)
    assert_allclose(
        imputed(np.where(GAPS, np.nan, LINEAR / 2**21), transform="log")[0] * 2**21,
        imputed(LINEAR)[0],
        rtol=1e-4,
    )
    adata = AnnData(reads(3, 1) * 0.7)
    wsvd_cli.ppca(adata, transform="log", rank=2)
    totals = adata.X.sum(axis=1, keepdims=True)
    assert_allclose(
        adata.var["wsvd_intercept"], np.log1p(adata.X / totals * np.median(totals)).mean(axis=0), rtol=1e-4
    )


def test_standard_errors_follow_the_values():
    linear = AnnData(LINEAR, layers={"se": 0.1 * LINEAR}, uns={INTENSITIES: True})
    logged = AnnData(np.where(GAPS, np.nan, LOGS), layers={"se": np.full(LOGS.shape, 0.1 / np.log(2))})
    for adata in (linear, logged):
        wsvd_cli.impute(adata, se_layer="se", sd=True)
    assert_allclose(linear.layers["imputed"], 2 ** logged.layers["imputed"], rtol=1e-4)
    assert_allclose(linear.layers["imputed_sd"][~GAPS], 0.1 * LINEAR[~GAPS])


def test_zeros_among_declared_logarithms_are_gaps():
    adata = AnnData(np.where(GAPS, 0, LOGS), uns={INTENSITIES: True})
    wsvd_cli.impute(adata)
    assert_allclose(adata.layers["imputed"], imputed(np.where(GAPS, np.nan, LOGS))[0])


def test_the_count_model_and_a_reference_on_another_scale_refuse_them():
    with pytest.raises(DataError, match="holds intensities"):
        wsvd_cli.poisson_fit(AnnData(LINEAR.round()))
    for reference, query in ((LINEAR, LOGS), (LOGS, LINEAR)):
        with pytest.raises(DataError, match="seem logged"):
            wsvd_cli.project(AnnData(query), wsvd_cli.fit(AnnData(reference), copy=True))


def test_offsets_runs_and_the_curve_survive_a_file(tmp_path):
    run = np.arange(24) % 4
    gaps = (np.random.default_rng(2).random((4, 150)) < 0.3)[run] | (LOGS < 18.5)
    adata = AnnData(np.where(gaps, 0, 2**LOGS))
    adata.obs["run"] = pd.Categorical(run.astype(str))
    wsvd_cli.impute(adata, batch="run", cell_intercept=True, sd=True)
    assert {"batches", "curve", "runs"} <= set(adata.uns["wsvd"]["state"])
    adata.write_h5ad(tmp_path / "fitted.h5ad")
    stored = anndata.read_h5ad(tmp_path / "fitted.h5ad")
    assert_allclose(wsvd_cli.project(adata, stored, copy=True).obsm["X_pca"], adata.obsm["X_pca"], atol=1e-4)
    part = wsvd_cli.impute(stored[run > 1, ::2].copy(), sd=True, copy=True)
    for layer in ("imputed", "imputed_sd"):
        assert_allclose(part.layers[layer], adata[run > 1, ::2].layers[layer], rtol=1e-5)


def test_impute_gives_cells_an_intercept_on_request_or_if_their_loading_differs():
    loading = 2 ** np.random.default_rng(3).normal(size=(24, 1))
    in_units = np.where(GAPS, np.nan, np.log2(loading) + LOGS - 21) * np.geomspace(0.01, 100, 150)
    for x, options, expected in [
        (LINEAR, {}, False),
        (LINEAR, {"cell_intercept": True}, True),
        (LINEAR * loading, {}, True),
        (LINEAR * loading, {"cell_intercept": False}, False),
        (in_units, {}, False),
    ]:
        assert ("wsvd_intercept" in wsvd_cli.impute(AnnData(x), rank=2, copy=True, **options).obs) == expected
