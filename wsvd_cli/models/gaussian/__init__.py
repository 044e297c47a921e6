"""The Gaussian models: weighted SVD and probabilistic PCA.

`errors` holds standard errors with the shape and order of `source`. NaN in `source`, and NaN or infinity
in `errors`, mean missing. `Fit.per_gene` holds arrays of shape (genes, anything).
"""

from collections.abc import Iterator

from wsvd_cli.engine.source import Array, RowSource
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.models.gaussian.options import FOR_IMPUTATION, Options
from wsvd_cli.models.result import Fit, Projection
from wsvd_cli.models.survey import Survey

__all__ = ["FOR_IMPUTATION", "Options", "fit_ppca", "fit_weighted", "impute", "project"]


def fit_weighted(
    runner: Runner,
    source: RowSource,
    survey: Survey,
    options: Options,
    eligible: Array | None = None,
    errors: RowSource | None = None,
) -> Fit:
    """Weighted SVD of the genes marked in `eligible`. `Fit.model` is "wsvd"."""
    raise NotImplementedError


def fit_ppca(
    runner: Runner, source: RowSource, survey: Survey, options: Options, eligible: Array | None = None
) -> Fit:
    """Probabilistic PCA of the genes marked in `eligible`. `Fit.model` is "ppca"."""
    raise NotImplementedError


def project(
    runner: Runner,
    source: RowSource,
    survey: Survey,
    reference: Fit,
    gene_map: Array,
    errors: RowSource | None = None,
) -> Projection:
    """Score new cells. `gene_map[j]` is the reference gene of column j, or -1.

    The reference's transform and its reading of zeros apply. The caller checks the overlap.
    """
    raise NotImplementedError


def impute(
    runner: Runner,
    source: RowSource,
    fit: Fit,
    genes: Array | None = None,
    kind: str = "posterior",
    sd: bool = False,
    errors: RowSource | None = None,
) -> Iterator[dict[str, Array]]:
    """Runs of rows {"value": ..., "sd": ...} for the columns `genes`, on the scale that was fitted.

    "posterior" fills the gaps and keeps observed values exactly; "fitted" is the low-rank part everywhere.
    The arrays are float32 for float32 input, else float64. A gene with nothing observed stays NaN.
    """
    raise NotImplementedError
