"""Low-rank models of single-cell matrices, to use in place of normalise, log and PCA."""

from wsvd_cli.api.functions import fit, impute, poisson_fit, ppca, project
from wsvd_cli.errors import BudgetError, DataError, UsageError, WsvdError
from wsvd_cli.version import __version__

__all__ = [
    "BudgetError",
    "DataError",
    "UsageError",
    "WsvdError",
    "__version__",
    "fit",
    "impute",
    "poisson_fit",
    "ppca",
    "project",
]
