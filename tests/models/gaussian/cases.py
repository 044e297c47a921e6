"""Matrices, and short ways to fit them."""

from dataclasses import replace

import numpy as np

from wsvd_cli.engine.source import MemorySource
from wsvd_cli.models import gaussian
from wsvd_cli.models.design import Batches, Design
from wsvd_cli.models.interface import Data, Request
from wsvd_cli.models.stats import measure_matrix

TIGHT = {"tol": 1e-8, "max_iter": 3000}


def source(matrix):
    return None if matrix is None else MemorySource(matrix)


def data(runner, x, s=None, eligible=None, batch=None):
    design = Design()
    if batch is not None:
        levels, codes = np.unique(batch, return_inverse=True)
        design = Design((Batches("batch", codes, levels.astype(str)),))
    return Data(source(x), measure_matrix(runner, source(x)), design, source(s), eligible)


def weighted(runner, x, s=None, eligible=None, batch=None, **options):
    return gaussian.fit_weighted(runner, data(runner, x, s, eligible, batch), gaussian.Options(**options))


def ppca(runner, x, batch=None, **options):
    return gaussian.fit_ppca(runner, data(runner, x, batch=batch), gaussian.Options(**options))


def project(runner, x, fit, gene_map=None, s=None, batch=None):
    gene_map = np.arange(x.shape[1]) if gene_map is None else gene_map
    return gaussian.project(runner, data(runner, x, s, batch=batch), fit, gene_map, gaussian.Options())


def impute(runner, x, fit, s=None, **options):
    chunks = list(
        gaussian.impute(runner, replace(data(runner, x, s), design=fit.design), fit, Request(**options))
    )
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def covered(result, truth, where):
    """The share of the 90% intervals that hold the truth."""
    return np.mean((np.abs(result["value"] - truth) < 1.645 * result["sd"])[where])


def fitted(fit):
    return fit.gene_intercept + fit.embedding @ fit.axes.T


def parameters(fit):
    return fit.state.mu, fit.state.W, fit.state.sigma2


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def planted(cells, genes, sizes, noise=0.5, missing=0.0, error=0.0, seed=0):
    """The truth, the values and their standard errors, which are exponential with mean `error`."""
    rng = np.random.default_rng(seed)
    truth = (rng.normal(size=(cells, len(sizes))) * sizes) @ rng.normal(size=(len(sizes), genes))
    truth += rng.uniform(-1, 1, genes)
    s = error * rng.gamma(1, 1, truth.shape)
    x = truth + rng.normal(size=truth.shape) * np.sqrt(noise**2 + s**2)
    return truth, np.where(rng.random(x.shape) < missing, np.nan, x), s


def counts(cells, genes, seed=0):
    rng = np.random.default_rng(seed)
    log_mean = rng.normal(size=(cells, 3)) @ rng.normal(0, 0.4, (3, genes)) + rng.uniform(-2, 1, genes)
    return rng.poisson(np.exp(log_mean + rng.normal(0, 0.3, (cells, 1)))).astype(np.float32)
