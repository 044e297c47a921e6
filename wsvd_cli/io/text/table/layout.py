"""Which of a table's columns hold its names, its annotations and its measurements."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from wsvd_cli.errors import DataError, UsageError
from wsvd_cli.events import log
from wsvd_cli.io import conventions
from wsvd_cli.io.dataset import Orientation
from wsvd_cli.io.failures import listed, quoted
from wsvd_cli.io.options import ReadOptions
from wsvd_cli.io.text.table.annotations import (
    EDGE,
    Edge,
    is_annotation,
    is_numeric,
    is_text,
    outermost,
)
from wsvd_cli.io.text.table.head import Head
from wsvd_cli.io.text.table.naming import naming_columns
from wsvd_cli.io.text.table.orientation import is_heading, leaning, most_are, orientation_of

MAX_ANNOTATIONS = 1000
_WIDE = 30  # columns: with fewer, "area" may well be one of the measurements
_ENOUGH_ALIKE = 10
_PHRASE = r"^[a-z]+([_. ][A-Za-z]+)+$"


@dataclass(frozen=True)
class Layout:
    """Columns by their places in the header."""

    head: Head
    cells_in: Orientation | None
    naming: tuple[int, ...]  # none where the rows have no names; two where a cell is numbered in its field
    annotations: list[int]
    measured: Sequence[int]  # a range, where they lie side by side
    quantity: str | None  # the pattern in conventions.QUANTITIES that their headings follow

    @property
    def corner(self) -> str:
        return self.head.headings[self.naming[0]] if self.naming else ""

    def headings(self, columns: Sequence[int]) -> list[str]:
        return [self.head.headings[at] for at in columns]


def find_layout(head: Head, options: ReadOptions) -> Layout:
    """The layout that the options give or the file shows."""
    naming = naming_columns(head)
    cells_in = _orientation(head, naming, options.cells_in)
    others = [at for at in range(len(head.headings)) if at not in naming]
    quantity = None
    if options.columns is not None:
        measured = _matching(head, others, options.columns)
    elif cells_in == "columns" and (found := _search_engine_columns(head, others)):
        quantity, measured = found
    else:
        measured = _within_edges(head, others, cells_in)
    chosen = set(measured)
    annotations = [at for at in others if at not in chosen]
    if len(annotations) > MAX_ANNOTATIONS:
        kept = [at for at in annotations if is_annotation(head.headings[at]) or is_text(head.column(at))]
        log.warning(f"{len(annotations) - len(kept):,} other columns of numbers in {head.name} are not read.")
        annotations = kept
    side_by_side = range(measured[0], measured[-1] + 1)
    return Layout(
        head,
        cells_in,
        naming,
        sorted([*annotations, *naming]) if len(naming) > 1 else annotations,
        side_by_side if len(side_by_side) == len(measured) else measured,
        quantity,
    )


def quantity_pattern(quantity: str) -> re.Pattern[str]:
    """R and janitor turn a heading's spaces into points or underscores."""
    return re.compile(quantity.replace("_", "[ ._]"), re.IGNORECASE)


def _orientation(head: Head, naming: tuple[int, ...], given: Orientation | None) -> Orientation | None:
    corner, rows = (head.headings[naming[0]], head.column(naming[0])) if naming else ("", [])
    columns = head.headings[bool(naming) :]
    found = orientation_of(corner, rows, columns, outermost(columns))
    if given and found and given != found:
        log.warning(
            f"The labels of {head.name} suggest cells in {found}. Reading cells in {given}, as asked."
        )
    return given or found


def _matching(head: Head, columns: list[int], pattern: str) -> list[int]:
    """Those that a shell pattern names or else a regular expression finds, less any known annotations."""
    named, searched = [at for at in columns if fnmatchcase(head.headings[at], pattern)], []
    with suppress(re.error):
        searched = [at for at in columns if re.search(pattern, head.headings[at])]
    ends = {*outermost(named), *outermost(searched)}
    known = {at for at in ends if is_annotation(head.headings[at]) or is_text(head.column(at))}
    for found in (set(named) - known, set(searched) - known, named, searched):
        if found:
            return sorted(found)
    raise UsageError(
        f"--columns {pattern!r} matches no column of {head.name}, whose last are "
        f"{listed(head.headings[-6:])}. Give a pattern such as 'Intensity *'."
    )


def _search_engine_columns(head: Head, columns: list[int]) -> tuple[str, list[int]] | None:
    """The best of the quantities that a search engine gives for each sample."""
    header = "\n".join(head.headings).lower()
    if not any(word in header for word in ("intensity", "quantity", "ibaq", "abundance")):
        return None
    if ratio := next(filter(re.compile(conventions.SILAC).fullmatch, head.headings), None):
        raise _in_doubt(head, f"{quoted(ratio)} shows a SILAC run", "LFQ intensity H *")
    for quantity in conventions.QUANTITIES:
        follows = quantity_pattern(quantity).fullmatch
        found = [at for at in columns if follows(head.headings[at]) and not is_text(head.column(at))]
        if len(found) > 1 or (found and "LFQ" in quantity):
            log.info(
                f"Took {len(found):,} columns of {head.name} as its measurements, from "
                f"{quoted(head.headings[found[0]])} on. To choose others, give --columns."
            )
            return quantity, found
    return None


def _within_edges(head: Head, columns: list[int], cells_in: Orientation | None) -> list[int]:
    """What is left between the annotations that come first and last."""
    headings, among_genes = [head.headings[at] for at in columns], cells_in != "columns"
    plain_words = (
        not among_genes or len(columns) >= _WIDE or leaning(headings) < 0 or any(map(is_annotation, headings))
    )
    inner = columns
    for _ in ("first", "last"):
        while length := _edge(head, inner[: 2 * EDGE], among_genes, plain_words).annotations():
            inner = inner[length:]
        inner = inner[::-1]
    if not inner:
        raise DataError(
            f"{head.name} has annotations ({listed(headings)}) but no column of measurements. "
            "Give the table of values instead, or name its columns with --columns."
        )
    names = [head.headings[at] for at in inner]
    _check_headings(head, names, _edge(head, outermost(inner), among_genes, plain_words), inner != columns)
    if len(inner) < _WIDE and leaning(names) == 0:
        _check_not_metadata(head, names, [at for at in columns if at not in inner], among_genes)
    return inner


def _edge(head: Head, columns: list[int], among_genes: bool, plain_words: bool) -> Edge:
    names = [head.headings[at] for at in columns]
    return Edge(names, lambda at: head.column(columns[at]), among_genes, plain_words)


def _check_headings(head: Head, names: list[str], edge: Edge, is_annotated: bool) -> None:
    """Ask if the columns that are left are not all of one kind."""
    outer = outermost(names)
    if stray := next(filter(is_annotation, outer), None):
        raise _in_doubt(head, f"the annotation {quoted(stray)} stands among them")
    if not edge.among_genes:
        rivals = Counter(
            word.lower() for name in outer for word in re.findall(conventions.RIVAL_QUANTITIES, name)
        )
        if len(repeated := [word for word, count in rivals.items() if count > 1]) > 1:
            raise _in_doubt(head, f"it has {' and '.join(repeated)} columns")
    stray = next(filter(edge.is_stray, (names[0], names[-1])), None)
    if stray and len(names) >= _ENOUGH_ALIKE and (is_annotated or leaning(names)):
        raise _in_doubt(head, f"{quoted(stray)} is not named like the others")


def _check_not_metadata(head: Head, names: list[str], annotations: list[int], among_genes: bool) -> None:
    """A few numbers beside text may be a table about the cells, or one with a line for each value."""
    texts = [at for at in annotations if is_text(head.column(at))]
    if not texts:
        return
    if among_genes:
        is_metadata = len(annotations) >= len(names) or most_are(_PHRASE, names)
    else:
        is_metadata = any(is_heading(head.headings[at], conventions.CELL_HEADING) for at in texts)
    if is_metadata:
        fields = zip(head.rows, head.column(texts[0]), strict=True)
        line, value = next((line, field) for line, field in fields if field and not is_numeric(field))
        raise DataError(
            f"{head.name}, line {line:,}, column {quoted(head.headings[texts[0]])}: {quoted(value)} is not a "
            "number, and the table reads like metadata. Give a table of cells by genes, "
            "or name this one's measurements with --columns."
        )


def _in_doubt(head: Head, cause: str, example: str = "Sample*") -> DataError:
    return DataError(
        f"Cannot tell which columns of {head.name} are the measurements: {cause}. "
        f"Name them with --columns, such as --columns {example!r}, or --columns '*' for all."
    )
