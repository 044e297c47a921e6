"""The Gaussian models: weighted SVD and probabilistic PCA.

`errors` holds standard errors with the shape and order of `source`. NaN in `source`, and NaN or infinity
in `errors`, mean missing.
"""

from wsvd_cli.models.gaussian.fitting import fit_ppca, fit_weighted
from wsvd_cli.models.gaussian.options import FOR_IMPUTATION, Options
from wsvd_cli.models.gaussian.predict import impute, project

__all__ = ["FOR_IMPUTATION", "Options", "fit_ppca", "fit_weighted", "impute", "project"]
