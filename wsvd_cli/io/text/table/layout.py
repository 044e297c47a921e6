"""How a delimited table is laid out, worked out from its first lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, takewhile
from statistics import mode

from wsvd_cli.errors import DataError
from wsvd_cli.events import log
from wsvd_cli.io.failures import quoted
from wsvd_cli.io.text.files import WHITESPACE, split_fields
from wsvd_cli.io.text.scanner import read_number
from wsvd_cli.io.text.table.lines import Line
from wsvd_cli.io.text.table.orientation import is_heading, orientation_of, squeezed

_FEATURE_COUNTS = ["geneid", "chr", "start", "end", "strand", "length"]
_GENE_METADATA = re.compile(r"gene(ids?|names?|symbols?|(bio)?type)|symbol|description|transcriptids?")
_HEAD_LINES = 500
_HEAD_CHARACTERS = 2**18
_ENOUGH_DISTINCT = 100  # whole numbers, none repeated, to be names rather than a row of counts


@dataclass(frozen=True)
class Layout:
    """A record is some fields of text, the first of them its name, and then a number for each column."""

    separator: str
    header_line: int
    text_headings: list[str]  # none where the rows have no names
    columns: list[str]
    first_rows: list[str]  # their names

    @property
    def corner(self) -> str:
        return self.text_headings[0] if self.text_headings else ""


def take_head(lines: Iterator[Line]) -> list[Line]:
    """Enough of the first records to tell the layout by: any comments and titles, and a few rows or more."""
    head, size, rows = [], 0, 0
    for line in lines:
        head.append(line)
        size, rows = size + len(line.text), rows + (not line.text.startswith("#"))
        if len(head) == _HEAD_LINES or (size > _HEAD_CHARACTERS and rows > 10):
            break
    return head


def find_layout(name: str, head: list[Line]) -> Layout:
    """The layout of a table that starts with `head`."""
    separator = _separator([line.text for line in head[1:] if not line.is_remark][-5:])
    records = [split_fields(line.text, separator) for line in head]
    at = _header_position(records)
    rows = [row for row, line in zip(records[at + 1 :], head[at + 1 :], strict=True) if not line.is_remark]
    if max(map(len, rows), default=0) < 2:
        found = f"line {head[-1].number} is {quoted(head[-1].text.strip())}" if rows else "it has no rows"
        raise DataError(
            f"{name} is not a table: {found}. "
            "Give a header and rows of numbers, separated by commas, semicolons, tabs or spaces."
        )
    header = _trimmed(records[at])
    header = header[1:] if header[:1] == ["#"] and separator == WHITESPACE else header
    header = ["", *header] if _is_one_short(header, rows) else header
    if len(header) < 2:
        raise DataError(f"{name}, line {head[at].number}: the header names no columns. Add their names.")
    _check_header(name, head[at], header)
    n_text = _text_columns(header) if _has_row_names(name, header[0], [row[0] for row in rows]) else 0
    if n_text == len(header):
        raise DataError(f"{name} describes genes but has no column of values. Give the count table instead.")
    if any(not line.text.lstrip('"').startswith("#") for line in head[:at]):
        log.info(f"Took line {head[at].number} of {name} as its header, and the text above it as a title.")
    first_rows = [row[0] for row in rows] if n_text else []
    return Layout(separator, head[at].number, header[:n_text], header[n_text:], first_rows)


def _separator(lines: list[str]) -> str:
    """Tabs if there are any, or else the separator that leaves the largest share of numbers."""
    if 2 * sum("\t" in line for line in lines) > len(lines):
        return "\t"

    def share(separator: str) -> float:
        fields = [field for line in lines for field in split_fields(line[:4000].rstrip(), separator)[1:]]
        return sum(map(_is_number, fields)) / len(fields) if fields else -1

    return max((";", ",", "|", WHITESPACE), key=share)


def _header_position(records: list[list[str]]) -> int:
    """The first record that is neither a comment nor a title, which fills few of the table's columns."""
    width = mode([len(_trimmed(record)) for record in records[:0:-1]] or [0])
    for at, (record, following) in enumerate(pairwise(records)):
        filled = sum(map(bool, record))
        if len(_trimmed(record)) != width == len(_trimmed(following)) and _has_corner(following):
            continue  # a title with separators in it
        if not record[0].startswith("#"):
            if filled > max(1, (width - 1) // 2) or (width <= 2 and _is_number(following[-1])):
                return at
        elif filled >= max(width, 2) and _is_row(following):
            return at  # a header marked as a comment, as numpy writes it
    return 0


def _has_corner(record: list[str]) -> bool:
    return not record[0] or is_heading(record[0])


def _is_row(record: list[str]) -> bool:
    named = not record[0].startswith("#") and not _has_corner(record)
    return named and len(record) > 1 and all(map(_is_number, record[1:][-3:]))


def _is_one_short(header: list[str], rows: list[list[str]]) -> bool:
    """Whether the header gives the column of names no field, as R's write.table does."""
    beyond = [row[len(header)] for row in rows if len(row) > len(header)]
    return 2 * len(beyond) > len(rows) and any(beyond) and not orientation_of("".join(header[:1]), [], [])


def _check_header(name: str, line: Line, header: list[str]) -> None:
    """Numbers can be names, as BD's barcodes are, but a table with no header must not lose its first row."""
    corner, names = header[0], header[1:]
    if not corner or is_heading(corner) or not all(map(_is_number, names)):
        return
    if all(map(str.isdigit, names)) and len(set(names)) == len(names):
        numbers = list(map(int, names))
        if len(names) >= _ENOUGH_DISTINCT or (len(names) > 2 and numbers == list(range(1, len(names) + 1))):
            return
    raise DataError(
        f"{name}, line {line.number}: {quoted(line.text.strip())} looks like values, not a header. "
        "Add a line that names the columns or, if these are their names, empty its first field."
    )


def _has_row_names(name: str, corner: str, first_column: list[str]) -> bool:
    if not corner or is_heading(corner) or not all(map(_is_number, first_column)):
        return True
    if any(re.match(r"0\d", field) for field in first_column):
        return True
    if len(set(first_column)) == len(first_column) and all(map(str.isdigit, first_column)):
        raise DataError(
            f"The first column of {name}, {quoted(corner)}, could hold names or values. "
            'If they are names, call the column "id"; if not, put a column of names before it.'
        )
    log.warning(
        f"The first column of {name}, {quoted(corner)}, holds values, so the rows are numbered from 0."
    )
    return False


def _text_columns(header: list[str]) -> int:
    """The column of names, and the columns that describe each gene after it."""
    words = [squeezed(heading) for heading in header[:20]]
    known = len(_FEATURE_COUNTS) if words[: len(_FEATURE_COUNTS)] == _FEATURE_COUNTS else 1
    return known + len(list(takewhile(_GENE_METADATA.fullmatch, words[known:])))


def _is_number(field: str) -> bool:
    return read_number(field.replace(",", ".")) is not None


def _trimmed(record: list[str]) -> list[str]:
    length = len(record)
    while length and not record[length - 1]:
        length -= 1
    return record[:length]
