"""Low-rank models of single-cell matrices, to use in place of normalise, log and PCA."""

__version__ = "0.1.0"
