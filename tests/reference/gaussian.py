"""The Gaussian models, dense and in float64, straight from their formulas. NaN marks a missing value."""

import numpy as np
from scipy import integrate, optimize, stats


def svd_fit(x, rank, threshold=0.0, center=True):
    """The best fit of that rank, with `threshold` taken off its singular values; and those values."""
    mean = x.mean(axis=0) * center
    u, d, vt = np.linalg.svd(x - mean, full_matrices=False)
    d = np.maximum(d[:rank] - threshold, 0)
    return mean + u[:, :rank] * d @ vt[:rank], d


def log_likelihood(x, s, fitted, sigma2):
    seen = ~np.isnan(x) & np.isfinite(s)
    return stats.norm.logpdf((x - fitted)[seen], scale=np.sqrt(s**2 + sigma2)[seen]).sum()


def em_steps(x, s, rank, penalty, steps):
    """The fit, σ² and objective after each step of the original iteration. `s` is infinite where missing."""
    seen = np.isfinite(s)
    x = np.where(seen, x, 0)
    fitted, _ = svd_fit(np.where(seen, x, x.sum(axis=0) / seen.sum(axis=0)), rank)
    sigma2 = np.mean((x - fitted)[seen] ** 2)
    for _ in range(steps):
        share = np.ones_like(x)
        share[seen] = s[seen] ** 2 / (s[seen] ** 2 + sigma2)
        z = (x - fitted) * share
        sigma2 = np.mean((x - fitted - z) ** 2 + share * sigma2)
        fitted, d = svd_fit(x - z, rank, penalty * sigma2)
        yield fitted, sigma2, log_likelihood(x, s, fitted, sigma2) - penalty * d.sum()


def soft_impute(x, rank, penalty, center, steps=3000):
    """Mazumder, Hastie and Tibshirani's algorithm."""
    fitted = np.zeros_like(x)
    for _ in range(steps):
        fitted, _ = svd_fit(np.where(np.isnan(x), fitted, x), rank, penalty, center)
    return fitted


def ppca_closed_form(x, rank):
    """μ, W and σ²."""
    values, vectors = np.linalg.eigh(np.cov(x.T, bias=True))
    sigma2 = values[:-rank].mean()
    return x.mean(axis=0), vectors[:, -rank:] * np.sqrt(values[-rank:] - sigma2), sigma2


def ppca_log_likelihood(x, mu, w, sigma2):
    covariance, total = w @ w.T + sigma2 * np.eye(len(mu)), 0.0
    for row in x:
        seen = ~np.isnan(row)
        part, residual = covariance[np.ix_(seen, seen)], (row - mu)[seen]
        total -= (np.linalg.slogdet(2 * np.pi * part)[1] + residual @ np.linalg.solve(part, residual)) / 2
    return total


def ppca_by_direct_search(x, rank):
    """μ, W and σ², by BFGS on the likelihood."""
    p = x.shape[1]

    def unpack(theta):
        return theta[:p], theta[p:-1].reshape(p, rank), np.exp(theta[-1])

    start = np.concatenate([np.zeros(p), np.random.default_rng(0).normal(size=p * rank), [0]])
    return unpack(optimize.minimize(lambda theta: -ppca_log_likelihood(x, *unpack(theta)), start).x)


def ppca_conditional(row, mu, w, sigma2):
    """The mean and sd of a row's missing values given the others."""
    covariance, gaps = w @ w.T + sigma2 * np.eye(len(mu)), np.isnan(row)
    across = covariance[np.ix_(gaps, ~gaps)]
    gain = across @ np.linalg.inv(covariance[np.ix_(~gaps, ~gaps)])
    return mu[gaps] + gain @ (row - mu)[~gaps], np.sqrt(
        np.diag(covariance[np.ix_(gaps, gaps)] - gain @ across.T)
    )


def variational_bound(x, s, sigma2, mean, covariance, prior_variance):
    """The bound with each cell's posterior at its best. `mean` and `covariance` are those of (v_j, μ_j)."""
    k = mean.shape[1] - 1
    second = covariance + mean[:, :, None] * mean[:, None, :]
    bound = 0.0
    for row, errors in zip(x, s, strict=True):
        seen = ~np.isnan(row) & np.isfinite(errors)
        y, w = row[seen], 1 / (errors**2 + sigma2)[seen]
        gram = np.einsum("j,jab->ab", w, second[seen])
        spread = np.linalg.inv(gram[:k, :k] + np.eye(k))
        u = np.append(spread @ ((w * y) @ mean[seen, :k] - gram[:k, k]), 1)
        moment = np.outer(u, u) + np.pad(spread, (0, 1))
        squares = y**2 - 2 * y * (mean[seen] @ u) + np.einsum("jab,ab->j", second[seen], moment)
        bound += (np.log(w / (2 * np.pi)) - w * squares).sum() / 2
        bound -= (np.trace(moment[:k, :k]) - k - np.linalg.slogdet(spread)[1]) / 2
    for moments, spread, prior in zip(second, covariance, prior_variance, strict=True):
        bound -= ((np.diag(moments)[:k] / prior + np.log(prior) - 1).sum() - np.linalg.slogdet(spread)[1]) / 2
    return bound


def logged_counts(counts):
    """log(1 + y / size), and its sd under Poisson noise at the size rounded to a quarter of an octave."""
    totals = counts.sum(axis=1)
    size = (totals / np.median(totals))[:, None]
    expected = counts.sum(axis=0) / counts.sum() * np.median(totals)
    rounded, y = 2 ** (np.rint(4 * np.log2(size)) / 4), np.arange(400)[:, None, None]
    chance, value = stats.poisson.pmf(y, rounded * expected), np.log1p(y / rounded)
    return np.log1p(counts / size), np.sqrt(
        (chance * value**2).sum(axis=0) - (chance * value).sum(axis=0) ** 2
    )


def offsets_bound(x, batch, offsets, prior, sigma2):
    """What the offsets' posteriors and prior add to an objective that takes them as known."""
    weight = np.array([(~np.isnan(x[batch == label])).sum(axis=0) for label in np.unique(batch)]) / sigma2
    variance = 1 / (weight + 1 / prior)
    divergence = ((offsets**2 + variance) / prior - 1 - np.log(variance / prior)) / 2
    return -(weight * variance / 2 + divergence).sum()


def value_in_a_gap(mean, variance, intercept, slope, random):
    """The mean and variance of a normal value that was not detected, by quadrature."""
    x = mean + np.sqrt(variance) * np.linspace(-9, 9, 4001)
    density = stats.norm.pdf(x, mean, np.sqrt(variance)) * (
        1 - (1 - random) * stats.norm.cdf(intercept + slope * x)
    )
    mass, first, second = (integrate.trapezoid(density * x**power, x) for power in range(3))
    return first / mass, second / mass - (first / mass) ** 2
