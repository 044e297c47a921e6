"""What a table's labels say about which way round it lies."""

import re
from collections.abc import Sequence

from wsvd_cli.io import conventions
from wsvd_cli.io.conventions import squeezed
from wsvd_cli.io.dataset import Orientation

CORNER = f"{conventions.CELL_HEADING}|{conventions.GENE_HEADING}"
"""Headings that say what the rows are."""

_ENOUGH_LABELS = 1000
_NAME_HEADING = "|".join(
    (
        conventions.CELL_HEADING,
        conventions.SAMPLE_HEADING,
        conventions.GENE_HEADING,
        conventions.OTHER_HEADING,
    )
)


def is_heading(field: str, words: str = _NAME_HEADING) -> bool:
    """Whether this is one of `words`: by default, what people call a column of names."""
    return bool(re.fullmatch(words, squeezed(field)))


def orientation_of(
    corner: str, rows: Sequence[str], columns: Sequence[str], edges: Sequence[str] = ()
) -> Orientation | None:
    """Where the cells are, by the labels, the corner field or else the headings at the table's `edges`."""
    evidence = (
        leaning(rows) - leaning(columns)
        or is_heading(corner, conventions.CELL_HEADING) - is_heading(corner, conventions.GENE_HEADING)
        or _describes(edges) - _describes(rows[:1])
        or _has_controls(edges) - _has_controls(rows)
        or is_heading(corner, conventions.SAMPLE_HEADING)
    )
    return "rows" if evidence > 0 else "columns" if evidence < 0 else None


def leaning(labels: Sequence[str]) -> int:
    """1 for the names of cells, -1 for those of genes, and 0 where it cannot be told."""
    if most_are(conventions.CELL_LABEL, labels):
        return 1
    sample = _sample(labels)
    symbols = sum(map(bool, map(re.compile(conventions.GENE_SYMBOL).fullmatch, sample)))
    return -(
        symbols >= max(2, len(sample) // 100)
        or most_are(conventions.GENE_LABEL, labels)
        or most_are(conventions.PROTEIN_LABEL, labels)
    )


def most_are(pattern: str, labels: Sequence[str]) -> bool:
    """Whether over half of `labels` hold `pattern`."""
    sample = _sample(labels)
    return 2 * sum(map(bool, map(re.compile(pattern).search, sample))) > len(sample)


def _describes(headings: Sequence[str]) -> int:
    """1 if some are annotations of cells, and -1 if of genes."""
    of_cells, of_genes = (
        any(is_heading(heading, words) for heading in headings)
        for words in (conventions.CELL_ANNOTATION, conventions.GENE_ANNOTATION)
    )
    return of_cells - of_genes


def _has_controls(labels: Sequence[str]) -> bool:
    """Whether some are found only among genes. A blank or a spike may as well be a sample."""
    pattern = re.compile(conventions.AMONG_GENES)
    return any(pattern.match(label + "\0") for label in labels)


def _sample(labels: Sequence[str]) -> Sequence[str]:
    return labels[:: 1 + len(labels) // _ENOUGH_LABELS]
