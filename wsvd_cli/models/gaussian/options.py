"""The choices that shape a Gaussian fit."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Options:
    """None stands for "auto". PPCA reads the first group only."""

    rank: int | None = None
    transform: Literal["auto", "log", "none"] = "auto"  # auto: log for raw counts and for intensities
    genes: int | Literal["all"] | None = None  # how many variable genes to fit, after the log transform
    zeros_missing: bool = False
    cell_intercept: bool = False
    detection: bool = True  # whether gaps may depend on the values
    max_iter: int = 200
    tol: float = 0.005
    seed: int = 0

    sigma2: float | None = None
    penalty: float | None = None
    center: bool = True
    noise: Literal["common", "gene"] = "common"
    solver: Literal["als", "em"] = "als"


FOR_IMPUTATION = Options(noise="gene")
"""The weighted SVD that fills gaps when no model is named: measured variables seldom share one scale."""
