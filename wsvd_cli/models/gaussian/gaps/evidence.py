"""Whether gaps depend on the values at all, judged from a fit that takes them as random."""

import numpy as np

from wsvd_cli.engine.source import Array

_SIGNIFICANT = 3.5  # standard errors


def curve_scale(fitted: Array, sigma2: Array, observed: Array, gaps: Array) -> tuple[Array, Array] | None:
    """The centre and unit of each gene's values on the curve, or None if gaps seem to be random.

    A limit of detection is either the instrument's, and alike for all genes, or each gene's own. The scale is
    the one on which the fitted values tell gaps from observed values better.
    """
    counted = observed | gaps
    count = np.maximum(counted.sum(axis=0), 1)
    centre, rate = (fitted * counted).sum(axis=0) / count, gaps.sum(axis=0) / count
    departures = (fitted - centre) * counted
    unit = np.sqrt(np.square(departures).sum(axis=0) / count + sigma2)
    seen = observed.any(axis=0)
    scores = _between_genes(centre[seen], rate[seen]), _within_genes(departures / unit * (gaps - rate))
    if max(map(abs, scores)) < _SIGNIFICANT:
        return None
    common = [np.full_like(centre, value) for value in (centre.mean(), fitted[counted].std())]
    candidates = [(common[0], common[1]), (centre, unit)]
    return max(
        candidates, key=lambda by: abs(_correlation(((fitted - by[0]) / by[1])[counted], gaps[counted]))
    )


def _between_genes(level: Array, rate: Array) -> float:
    """Whether genes of lower level have more gaps: Fisher's z for the correlation, with levels as ranks."""
    correlation = np.clip(_correlation(level.argsort().argsort(), rate), -0.99, 0.99)
    return float(np.arctanh(correlation) * np.sqrt(max(len(level) - 3, 0)))


def _within_genes(terms: Array) -> float:
    """Whether a gene's gaps fall where it is low. One cell's terms, or one gene's, may be correlated."""
    variance = max(len(sums) * sums.var() for sums in (terms.sum(axis=0), terms.sum(axis=1)))
    return float(terms.sum() / np.sqrt(variance)) if variance else 0.0


def _correlation(first: Array, second: Array) -> float:
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second / max(np.sqrt((first @ first) * (second @ second)), 1e-300))
