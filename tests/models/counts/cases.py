"""Counts with a known truth, and short ways to fit them."""

from typing import NamedTuple

import numpy as np

from wsvd_cli.engine.source import MemorySource
from wsvd_cli.models import counts
from wsvd_cli.models.design import Batches, Design
from wsvd_cli.models.interface import Data, Request
from wsvd_cli.models.stats import measure_matrix

TIGHT = {"tol": 1e-6, "max_iter": 1000}
PLAIN = Design()


class Planted(NamedTuple):
    y: np.ndarray
    scores: np.ndarray
    mean: np.ndarray
    rate: np.ndarray  # each entry's own: Gamma about the mean


def planted(cells, genes, sizes, level=0.5, sigma2=0.15, extra=0.0, depth=0.3, seed=0):
    """Factor k moves a log mean by about `sizes[k]`. `level` is the typical one, and `extra` is added."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(cells, len(sizes)))
    eta = (scores * sizes) @ rng.normal(size=(len(sizes), genes)) + extra
    mean = np.exp(eta + level + rng.uniform(-1, 1, genes) + rng.normal(0, depth, (cells, 1)))
    rate = mean * rng.gamma(1 / sigma2, sigma2, mean.shape) if sigma2 else mean
    return Planted(rng.poisson(rate).astype(np.float64), scores, mean, rate)


def batches(codes, names=None):
    names = [f"batch{code}" for code in range(codes.max() + 1)] if names is None else names
    return Design((Batches("batch", codes, np.array(names)),))


def data(runner, y, design=PLAIN, eligible=None):
    return Data(MemorySource(y), measure_matrix(runner, MemorySource(y)), design, eligible=eligible)


def fit(runner, y, design=PLAIN, eligible=None, **options):
    return counts.fit(runner, data(runner, y, design, eligible), counts.Options(**options))


def project(runner, y, reference, gene_map=None, design=PLAIN):
    gene_map = np.arange(y.shape[1]) if gene_map is None else gene_map
    return counts.project(runner, data(runner, y, design), reference, gene_map, counts.Options())


def impute(runner, y, found, design=PLAIN, **options):
    chunks = list(counts.impute(runner, data(runner, y, design), found, Request(**options)))
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def predictor(found):
    return found.cell_intercept[:, None] + found.gene_intercept + found.factors @ found.loadings.T


def linear(found, reference=None):
    """U V' on its principal axes: the embedding of the factors alone."""
    return found.factors @ (reference or found).state.to_embedding


def loadings(found):
    """U and V, in the scale of their priors."""
    return found.factors, found.loadings


def dispersions(found):
    if found.state.dispersion == "common":
        return np.full(len(found.axes), found.trace.sigma2[-1])
    return found.gene_sigma2


def explained(values, by):
    """The share of the variance of `values` that a regression on `by` explains."""
    values, by = values - values.mean(axis=0), by - by.mean(axis=0)
    return np.square(by @ np.linalg.lstsq(by, values)[0]).sum() / np.square(values).sum()


def distance(values, expected):
    return np.linalg.norm(values - expected) / np.linalg.norm(expected)
