"""What is known about the cells beside their values. Every model is given it in the same form."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.models.axes import PerCell


@dataclass(frozen=True)
class Batches:
    """One way of grouping the cells."""

    name: str
    codes: PerCell  # indices into `levels`
    levels: Array

    def numbered(self, known: Array) -> tuple[Array, int]:
        """Each cell's place among the `known` levels, with others after them; and the number of places."""
        numbers = {str(level): number for number, level in enumerate(known)}
        renumbered = [numbers.setdefault(str(level), len(numbers)) for level in self.levels]
        return np.array(renumbered, np.int32)[self.codes], len(numbers)


@dataclass(frozen=True)
class Design:
    """Batches, covariates and size factors."""

    batches: tuple[Batches, ...] = ()
    covariates: PerCell | None = None  # a column for each number, and for each level after the first
    covariate_levels: tuple[Array, ...] = ()  # of each covariate that was given; empty for numbers
    size_factors: PerCell | None = None

    @cached_property
    def batch(self) -> Batches | None:
        """The combinations of batches that occur, as one grouping."""
        if len(self.batches) < 2:
            return self.batches[0] if self.batches else None
        found, codes = np.unique([batch.codes for batch in self.batches], axis=1, return_inverse=True)
        parts = (batch.levels[row] for batch, row in zip(self.batches, found, strict=True))
        levels = np.array([" / ".join(labels) for labels in zip(*parts, strict=True)])
        return Batches(" / ".join(batch.name for batch in self.batches), codes, levels)
