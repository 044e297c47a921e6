"""The low-rank model of counts: y_ij is negative binomial, with log mean a_i + b_j + design + u_i · v_j."""

from wsvd_cli.models.counts.design import Design
from wsvd_cli.models.counts.fitting import Options, fit
from wsvd_cli.models.counts.predict.imputing import impute
from wsvd_cli.models.counts.predict.projecting import project

__all__ = ["Design", "Options", "fit", "impute", "project"]
