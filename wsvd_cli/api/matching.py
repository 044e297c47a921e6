"""Match cells and genes by name: between two data sets, or to a user's list."""

from collections import Counter
from collections.abc import Sequence
from os.path import isfile
from pathlib import Path

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError, UsageError, suggestion
from wsvd_cli.io.dataset import Dataset
from wsvd_cli.io.study.genes import GeneList, number_genes


def positions(wanted: Array, available: Array) -> Array:
    """Where each wanted name stands among the available, or -1.

    A repeated name could mean either place, so it matches only if the two lists are the same.
    """
    if np.array_equal(wanted, available):
        return np.arange(len(wanted))
    names, choices = wanted.tolist(), available.tolist()
    repeated = {name for side in (names, choices) for name, count in Counter(side).items() if count > 1}
    place = {name: at for at, name in enumerate(choices) if name and name not in repeated}
    return np.array([place.get(name, -1) for name in names], np.int64)


def match_genes(query: Dataset, reference: Dataset) -> Array:
    """The reference gene of each query gene, or -1, matched as those of a study's samples are."""
    theirs, ours = GeneList.of(reference), GeneList.of(query)
    if (theirs.is_numbered or ours.is_numbered) and theirs.aliases != ours.aliases:
        unnamed = query if ours.is_numbered else reference
        raise DataError(
            f"The genes of {unnamed.name} are only numbered, so they cannot be matched. Name them."
        )
    _, numbers = number_genes([theirs, ours])
    return np.where(numbers < len(theirs), numbers, -1)


def find_genes(dataset: Dataset, listed: Sequence[str]) -> Array:
    """The sorted positions of all the genes that `--only` names."""
    aliases = dataset.gene_aliases()
    known = {name for alias in aliases for name in alias.tolist()}
    names = [name for item in listed for name in ([item] if item in known else _expand(item))]
    if not names:
        raise UsageError("--only names no genes.")
    if unknown := [name for name in names if name not in known]:
        others = f", nor {len(unknown) - 1:,} more of those in --only" if len(unknown) > 1 else ""
        raise DataError(
            f"{dataset.name} has no gene {unknown[0]!r}{others}. "
            f"{suggestion(unknown[0], dataset.labels('var').tolist())}"
        )
    wanted = set(names)
    return np.flatnonzero(np.any([[name in wanted for name in alias.tolist()] for alias in aliases], axis=0))


def _expand(item: str) -> list[str]:
    """The lines of a file, or the names between commas."""
    is_file = isfile(item)  # noqa: PTH113  (Path.is_file raises on a list too long to be a file name)
    parts = Path(item).read_text("utf-8-sig", "replace").splitlines() if is_file else item.split(",")
    return [part.strip() for part in parts if part.strip()]
