"""The low-rank model of counts: y_ij is negative binomial, with log mean a_i + b_j + design + u_i · v_j."""

from wsvd_cli.models.counts.fitting import Options, fit
from wsvd_cli.models.counts.predict.imputing import impute
from wsvd_cli.models.counts.predict.projecting import project
from wsvd_cli.models.counts.state import State
from wsvd_cli.models.interface import Model

MODEL = Model(Options, State, fit, project, impute)

__all__ = ["MODEL", "Options", "State", "fit", "impute", "project"]
