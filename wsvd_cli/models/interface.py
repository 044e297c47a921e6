"""What every model is given, and what it can do.

A model's messages put its options in backticks, as `rank` or `solver=als`. The layer above spells them as
its users type them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from wsvd_cli.engine.source import Array, RowSource
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.models.design import Batches, Design
from wsvd_cli.models.result import Fit, Placement
from wsvd_cli.models.stats import MatrixStats

TARGET_SUM = 10_000  # of a log-normalised cell, before the logarithm

type Imputed = Iterator[dict[str, Array]]
"""Runs of rows, as {"value": ..., "sd": ...}."""


@dataclass(frozen=True)
class Data:
    """A matrix, and all that is known about it."""

    source: RowSource
    stats: MatrixStats
    design: Design = field(default_factory=Design)
    errors: RowSource | None = None  # standard errors, in the shape and order of `source`
    eligible: Array | None = None  # the only genes that may be fitted, or count towards depth
    declared_intensities: bool = False  # whether the file says that the values are intensities, logged or not
    samples: Batches | None = None  # of a study, each of which may or may not have had its droplets filtered


@dataclass(frozen=True)
class Request:
    """What to impute."""

    genes: Array | None = None  # indices; all by default
    kind: Literal["posterior", "fitted"] = "posterior"
    log_normalize: bool = False
    sd: bool = False
    corrected: bool = False  # without the effects of batches and covariates


@dataclass(frozen=True)
class Model[Options, State]:
    """A model's three operations, and the dataclasses of its options and of its own stored state.

    `project` is given the reference's gene for each column of the data, or −1. `impute` is given the cells
    and genes of the fit. For both, the fit may have lost cells and genes or been reordered since it was
    made, so what they need of the whole must be in its state.
    """

    options: type[Options]
    state: type[State]
    fit: Callable[[Runner, Data, Options], Fit[State]]
    project: Callable[[Runner, Data, Fit[State], Array, Options], Placement]
    impute: Callable[[Runner, Data, Fit[State], Request], Imputed]
