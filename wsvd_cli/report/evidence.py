"""All that the checks and the page look at, gathered once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wsvd_cli.api.storage.reading import Stored
from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError
from wsvd_cli.events import log
from wsvd_cli.io.dataset import Categories
from wsvd_cli.models.result import Result
from wsvd_cli.report.columns import Column, cells_to_draw, correlations, read_column, rows_of
from wsvd_cli.report.neighbours import nearest
from wsvd_cli.report.sample import Sample, read_sample

_USUAL_BATCHES = ("batch", "sample")
_TOP_GENES = 6


@dataclass(frozen=True)
class Evidence:
    """A stored fit, the columns that go with it, and bounded samples of its cells."""

    stored: Stored
    result: Result
    batches: dict[str, Categories]
    colours: dict[str, Column]
    sample: Sample | None

    @classmethod
    def of(cls, stored: Stored, colours: Sequence[str]) -> Evidence:
        dataset, result = stored.dataset, stored.result()
        if not result.cells_used.any():
            raise DataError(f"None of the cells in {dataset.name} was fitted, so there is nothing to report.")
        columns = {name: read_column(dataset, name) for name in colours}
        if (sample := read_sample(stored, result)) is None:
            log.warning(
                "%s no longer holds the values that were fitted, so some checks are skipped.", dataset.name
            )
        return cls(stored, result, _batches(stored, result.cells_used), columns, sample)

    @cached_property
    def drawn(self) -> Array:
        """The cells on the maps, in random order."""
        return cells_to_draw(self.result.cells_used, self.colours.values())

    @cached_property
    def points(self) -> Array:
        return self.result.embedding[self.drawn]

    @cached_property
    def neighbours(self) -> Array:
        """Among the `points`."""
        return nearest(self.points)

    @cached_property
    def measures(self) -> dict[str, Array]:
        """The technical measures of the sample's cells."""
        if self.sample is None:
            return {}
        if not self.result.of_counts:
            return self.sample.observed()
        return self.sample.depth_and_shares(self._symbols, self.stored.dataset.expression_genes())

    @cached_property
    def technical(self) -> dict[str, Array]:
        """The components' correlations with each of those that varies."""
        return correlations(self.result.embedding[self.sample.cells], self.measures) if self.sample else {}

    @cached_property
    def annotated(self) -> dict[str, Array]:
        """Their correlations with the batches and the colours."""
        columns = self.colours | self.batches
        return correlations(self.points, {name: rows_of(columns[name], self.drawn) for name in columns})

    def top_genes(self, weights: Array) -> list[str]:
        """The genes with the highest positive weights."""
        rising = np.flatnonzero(weights > 0)
        return [str(name) for name in self._symbols[rising[np.argsort(-weights[rising])[:_TOP_GENES]]]]

    def markers(self, chosen: Array) -> str:
        """A few genes that are high in some of the `points`. Genes with few counts say less."""
        weights = self.result.axes @ (self.points[chosen].mean(axis=0) - self.points.mean(axis=0))
        if self.stored.model.needs_counts:
            weights *= np.exp(np.minimum(self.result.gene_intercept, 0) / 2)
        return ", ".join(self.top_genes(weights)[:3])

    @cached_property
    def _symbols(self) -> Array:
        return self.stored.dataset.gene_symbols()


def _batches(stored: Stored, used: Array) -> dict[str, Categories]:
    """The fit's batch columns, or else the first that is named like one, if it has several groups."""
    keys = stored.dataset.keys("obs")
    fitted = [name for name in stored.params.get("batch", ()) if name in keys]
    usual = [key for name in _USUAL_BATCHES for key in keys if key.lower() == name]
    found = {}
    for name in fitted or usual:
        column = read_column(stored.dataset, name, as_groups=True)
        if isinstance(column, Categories) and 1 < len(np.unique(column.codes[used])) <= used.sum() / 2:
            found[name] = column
    return found if fitted else dict(list(found.items())[:1])
