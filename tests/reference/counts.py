"""The count model, dense and in float64, straight from its formulas."""

import numpy as np
from scipy import optimize, special

GENE_SCALE_FREEDOM = 4


def log_likelihoods(y, eta, sigma2):
    """Of each entry: Poisson where `sigma2` is None, and otherwise negative binomial."""
    if sigma2 is None:
        return y * eta - np.exp(eta) - special.gammaln(y + 1)
    size, odds = 1 / sigma2, eta + np.log(sigma2)
    choices = special.gammaln(y + size) - special.gammaln(size) - special.gammaln(y + 1)
    return choices + y * odds - (y + size) * np.logaddexp(0, odds)


def deviance(y, eta, sigma2):
    return 2 * (log_likelihoods(y, np.log(y.clip(1e-300)), sigma2) - log_likelihoods(y, eta, sigma2)).sum()


def dispersion_penalty(sigma2):
    """log σ²_j is normal with variance 1, about a centre that is estimated."""
    return 0 if sigma2 is None else np.square(np.log(sigma2) - np.log(sigma2).mean()).sum() / 2


def ridge_objective(y, eta, u, v, sigma2, strength):
    penalty = strength / 2 * (np.square(u).sum() + np.square(v).sum())
    return log_likelihoods(y, eta, sigma2).sum() - dispersion_penalty(sigma2) - penalty


def variational_objective(y, eta, u, v, sigma2, covariance, gamma, g):
    (n, k), mean = u.shape, y.mean(axis=0)
    c = mean if sigma2 is None else mean / (1 + sigma2 * mean)
    prior = np.outer(g, gamma)
    t = 1 / (1 / prior + n * c[:, None])
    eta_variance = np.einsum("jk,kl,jl->j", v, covariance, v) + (u**2 + np.diag(covariance)) @ t.T
    scores = np.square(u).sum() + n * (np.trace(covariance) - k - np.linalg.slogdet(covariance)[1])
    loadings = ((v**2 + t) / prior - 1 - np.log(t / prior)).sum()
    scales = GENE_SCALE_FREEDOM * (np.log(g) + 1 / g - 1).sum()
    penalty = ((c * eta_variance).sum() + scores + loadings + scales) / 2
    return log_likelihoods(y, eta, sigma2).sum() - dispersion_penalty(sigma2) - penalty


def ridge_optimum(y, rank, strength, dispersion, cell_intercept):
    """η and the objective at its maximum, by L-BFGS on every parameter from a random start."""
    (n, p), depth = y.shape, np.log(y.sum(axis=1) / y.sum(axis=1).mean())
    cuts = np.cumsum([n * rank, p * rank, n, p])

    def unpack(x):
        u, v, a, b, log_sigma2 = np.split(x, cuts)
        u, v = u.reshape(n, rank), v.reshape(p, rank)
        sigma2 = np.exp(log_sigma2 - 1) * np.ones(p) if len(log_sigma2) else None
        return (depth + a)[:, None] + np.log(y.mean(axis=0)) + b + u @ v.T, u, v, sigma2

    def loss(x):
        eta, u, v, sigma2 = unpack(x)
        m = np.exp(eta)
        score, slope = y - m, []
        if sigma2 is not None:
            score, size = score / (1 + sigma2 * m), 1 / sigma2
            gamma_terms = special.digamma(size) - special.digamma(y + size)
            slope = (size * (gamma_terms + np.log1p(sigma2 * m)) + score).sum(axis=0)
            slope -= np.log(sigma2) - np.log(sigma2).mean()
            slope = slope if dispersion == "gene" else [slope.sum()]
        factors = (score @ v - strength * u).ravel(), (score.T @ u - strength * v).ravel()
        gradient = np.concatenate([*factors, score.sum(axis=1) * cell_intercept, score.sum(axis=0), slope])
        return -ridge_objective(y, eta, u, v, sigma2, strength), -gradient

    start = np.random.default_rng(0).normal(
        0, 0.1, cuts[-1] + {"none": 0, "common": 1, "gene": p}[dispersion]
    )
    start[cuts[1] :] = 0
    options = {"ftol": 1e-14, "maxiter": 5000}
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    return unpack(found.x)[0], -found.fun


def differences(function, x, step=1e-3):
    """The first and second central differences of `function` in each entry of `x`."""
    first, second, here = np.zeros(x.shape), np.zeros(x.shape), function(x)
    for at in np.ndindex(x.shape):
        nudge = np.zeros(x.shape)
        nudge[at] = step
        above, below = function(x + nudge), function(x - nudge)
        first[at], second[at] = (above - below) / (2 * step), (above + below - 2 * here) / step**2
    return first, second
