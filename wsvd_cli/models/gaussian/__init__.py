"""The Gaussian models: weighted SVD and probabilistic PCA.

NaN in the values, and NaN or infinity in their standard errors, mean missing.
"""

from wsvd_cli.models.gaussian.fitting import fit_ppca, fit_weighted
from wsvd_cli.models.gaussian.imputing import impute
from wsvd_cli.models.gaussian.options import FOR_IMPUTATION, Options
from wsvd_cli.models.gaussian.projecting import project
from wsvd_cli.models.gaussian.state import State
from wsvd_cli.models.interface import Model

WEIGHTED = Model(Options, State, fit_weighted, project, impute)
PPCA = Model(Options, State, fit_ppca, project, impute)

__all__ = [
    "FOR_IMPUTATION",
    "PPCA",
    "WEIGHTED",
    "Options",
    "State",
    "fit_ppca",
    "fit_weighted",
    "impute",
    "project",
]
