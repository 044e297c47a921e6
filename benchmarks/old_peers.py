"""The peers that do not run on wsvd's Python. `harness.old_peer` runs each in an environment of its own.

This file is read by those older interpreters, and imports nothing of wsvd's.
"""

import sys
import time

import numpy as np

ENVIRONMENTS = {  # the newest Python that each has a build for, and what to install
    "glmpca_fast": ("3.13", "glmpca-fast==0.1.2"),
    "ppca_rs": ("3.11", "ppca-rs==0.5.1"),
    "wpca": ("3.13", "wpca==0.1", "scikit-learn<1.6"),
}


def glmpca_fast(peer, counts, rank):
    fit = peer.fit_poisson(counts, int(rank))
    return lambda: {"predictor": fit["intercept"] + fit["factors"] @ fit["loadings"].T}


def ppca_rs(peer, values, rank):
    fit = peer.PPCATrainer(peer.Dataset(values)).train(state_size=int(rank), quiet=True)
    return lambda: {"mean": fit.mean.ravel(), "loadings": fit.transform, "sigma2": fit.isotropic_noise**2}


def wpca(peer, values, weights, rank):
    model = peer.EMPCA(int(rank), random_state=0)
    scores = model.fit_transform(values, weights=weights)
    return lambda: {"fitted": model.inverse_transform(scores)}


def main(name, path):
    """Replace the arguments in an npz file by the results. Only the fit is timed."""
    with np.load(path) as file:
        peer, arguments = __import__(name), dict(file)
    began = time.perf_counter()
    results = globals()[name](peer, **arguments)
    np.savez(path, seconds=time.perf_counter() - began, **results())


if __name__ == "__main__":
    main(*sys.argv[1:])
