"""Matrices, and short ways to fit them."""

import numpy as np

from wsvd_cli.engine.source import MemorySource
from wsvd_cli.models import gaussian
from wsvd_cli.models.stats import measure_matrix

TIGHT = {"tol": 1e-8, "max_iter": 3000}


def source(matrix):
    return None if matrix is None else MemorySource(matrix)


def weighted(runner, x, s=None, eligible=None, **options):
    found = measure_matrix(runner, source(x))
    return gaussian.fit_weighted(runner, source(x), found, gaussian.Options(**options), eligible, source(s))


def ppca(runner, x, **options):
    return gaussian.fit_ppca(
        runner, source(x), measure_matrix(runner, source(x)), gaussian.Options(**options)
    )


def project(runner, x, fit, gene_map=None, s=None):
    gene_map = np.arange(x.shape[1]) if gene_map is None else gene_map
    return gaussian.project(runner, source(x), measure_matrix(runner, source(x)), fit, gene_map, source(s))


def impute(runner, x, fit, s=None, **options):
    chunks = list(gaussian.impute(runner, source(x), fit, errors=source(s), **options))
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def fitted(fit):
    return fit.gene_intercept + fit.scores @ fit.loadings.T


def parameters(fit):
    return fit.per_gene["mu"], fit.per_gene["W"], fit.state["sigma2"]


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
