"""Raw counts as Gaussian data: x = log(1 + y / size), and its variance under Poisson noise."""

from dataclasses import dataclass

import numpy as np

from wsvd_cli.engine.source import Array

# Cells whose sizes round to the same quarter of an octave share their standard errors.
_STEPS_PER_OCTAVE = 4
_MAX_STEP = 24
_LEVEL_SIZES = 2.0 ** (np.arange(-_MAX_STEP, _MAX_STEP + 1) / _STEPS_PER_OCTAVE)
_SERIES_BELOW = 30
_SERIES_TERMS = 80


@dataclass(frozen=True)
class Depth:
    """What a cell of size 1 is expected to count, for each column. Columns with 0 do not count."""

    expected: Array
    known: Array | None = None  # the sizes of the rows to come, where they were stored

    def sizes(self, rows: Array) -> Array:
        """Each cell's total over what those columns are expected to hold. `rows` has no NaN."""
        if self.known is not None:
            return self.known
        return rows @ (self.expected > 0).astype(np.float32) / self.expected.sum()


def level(sizes: Array) -> Array:
    """The row of `poisson_variance` for each cell."""
    steps = np.rint(_STEPS_PER_OCTAVE * np.log2(sizes))
    return np.clip(steps, -_MAX_STEP, _MAX_STEP).astype(np.intp) + _MAX_STEP


def poisson_variance(expected: Array) -> Array:
    """Var log(1 + Y / size) for Y ~ Poisson(size × expected), levels × genes.

    Small means take the sum over Y, where the delta method is out by a factor of two. Large ones take the
    delta method to second order.
    """
    size = _LEVEL_SIZES[:, None]
    mean = size * expected
    small = np.minimum(mean, _SERIES_BELOW)
    chance, first, second = np.exp(-small), np.zeros_like(mean), np.zeros_like(mean)
    for count in range(1, _SERIES_TERMS):
        chance *= small / count
        value = np.log1p(count / size)
        first += chance * value
        second += chance * value**2
    slope = 1 / (mean + size)
    delta = mean * slope**2 * (1 - slope + 2.5 * mean * slope**2)
    return np.where(mean < _SERIES_BELOW, second - first**2, delta)
