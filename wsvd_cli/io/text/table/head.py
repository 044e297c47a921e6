"""A table's separator, header and first rows, worked out from its first lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import mode

from wsvd_cli.errors import DataError
from wsvd_cli.events import log
from wsvd_cli.io.failures import quoted
from wsvd_cli.io.text.files import WHITESPACE, split_fields
from wsvd_cli.io.text.scanner import read_number
from wsvd_cli.io.text.table.annotations import EDGE, is_numeric, is_text
from wsvd_cli.io.text.table.lines import Line
from wsvd_cli.io.text.table.orientation import CORNER, is_heading

_HEAD_LINES = 500
_HEAD_CHARACTERS = 2**18
_ENOUGH_DISTINCT = 100  # whole numbers, none repeated, to be names rather than a row of counts


@dataclass(frozen=True)
class Head:
    """The top of a table, split into fields."""

    name: str
    separator: str
    line: int  # the header's
    headings: list[str]
    rows: dict[int, list[str]]  # those that hold numbers, by line
    above: list[Line]  # rows of annotations over the header

    def column(self, at: int) -> list[str]:
        return [row[at] if at < len(row) else "" for row in self.rows.values()]


def take_head(lines: Iterator[Line]) -> list[Line]:
    """Enough of the first records to tell the layout by: comments, titles, annotations and some rows."""
    head, size, rows = [], 0, 0
    for line in lines:
        head.append(line)
        size += len(line.text)
        if not line.text.startswith("#"):
            middle = line.text[len(line.text) // 2 :][:100]
            rows += 1 if re.search("[A-DF-Z][B-Zb-z]|[a-z]{2}", middle) else 5  # text tells less
        if len(head) == _HEAD_LINES or (size > _HEAD_CHARACTERS and rows > 50):
            break
    return head


def split_head(name: str, head: list[Line]) -> Head:
    """Find the header of a table that starts with `head`."""
    separator = _separator([line.text for line in head[1:] if not line.is_remark][-5:])
    records = [split_fields(line.text, separator) for line in head]
    top = _header_position(records)
    at = top + _rows_above_header(records[top:])
    rows = {
        line.number: row
        for row, line in zip(records[at + 1 :], head[at + 1 :], strict=True)
        if not line.is_remark
    }
    if max(map(len, rows.values()), default=0) < 2:
        found = f"line {head[-1].number} is {quoted(head[-1].text.strip())}" if rows else "it has no rows"
        raise DataError(
            f"{name} is not a table: {found}. "
            "Give a header and rows of numbers, separated by commas, semicolons, tabs or spaces."
        )
    header = _trimmed(records[at])
    header = header[1:] if header[:1] == ["#"] and separator == WHITESPACE else header
    if _is_one_short(header, list(rows.values())):
        firsts, lasts = ([_trimmed(row)[end] for row in rows.values() if any(row)] for end in (0, -1))
        names_are_last = len(records[at]) > len(header) and is_text(lasts) and not is_text(firsts)
        header = [*header, ""] if names_are_last else ["", *header]
    if len(header) < 2:
        raise DataError(f"{name}, line {head[at].number}: the header names no columns. Add their names.")
    _check_header(name, head[at], header)
    if any(not line.text.lstrip('"').startswith("#") for line in head[:top]):
        log.info(f"Took line {head[top].number} of {name} as its header, and the text above it as a title.")
    numeric = {number: row for number, row in rows.items() if any(map(is_numeric, row[1:]))}
    return Head(name, separator, head[at].number, header, numeric or rows, head[top:at])


def _separator(lines: list[str]) -> str:
    """Tabs if there are any, or else the separator that leaves the most numbers, in rows of one length."""
    if 2 * sum("\t" in line for line in lines) > len(lines):
        return "\t"

    def share(separator: str) -> float:
        fields = [field for line in lines for field in split_fields(line[:4000].rstrip(), separator)[1:]]
        unquoted = (re.sub('"[^"]*"', "", line) if '"' in line else line for line in lines)
        is_even = separator == WHITESPACE or len({line.count(separator) for line in unquoted}) == 1
        return sum(map(_is_number, fields)) / len(fields) * (1 if is_even else 0.25) if fields else -1

    return max((";", ",", "|", WHITESPACE), key=share)


def _header_position(records: list[list[str]]) -> int:
    """The first record that is neither a comment nor a title, which fills few of the table's columns."""
    width = mode([len(_trimmed(record)) for record in records[:0:-1]] or [0])
    for at, (record, following) in enumerate(pairwise(records)):
        filled = sum(map(bool, record))
        is_unlike = len(_trimmed(record)) != width == len(_trimmed(following))
        if is_unlike and _has_corner(following) and not filled == len(record) == len(following):
            continue  # a title with separators in it
        if not record[0].startswith("#"):
            if filled > max(1, (width - 1) // 2) or (width <= 2 and _is_number(following[-1])):
                return at
        elif filled >= max(width, 2) and _is_row(following):
            return at  # a header marked as a comment, as numpy writes it
    return 0


def _rows_above_header(records: list[list[str]]) -> int:
    """A first row of a few labels, repeated, is an annotation if a row of distinct names follows."""
    labels = records[0][1:] if records else []
    if 2 * len(set(labels)) <= len(labels):
        for at, record in enumerate(records[1:EDGE], 1):
            names = _trimmed(record)[1:]
            if 2 * len(names) > len(labels) and is_text(names) and len(set(names)) == len(names):
                return at
    return 0


def _has_corner(record: list[str]) -> bool:
    return not record[0] or is_heading(record[0])


def _is_row(record: list[str]) -> bool:
    named = not record[0].startswith("#") and not _has_corner(record)
    return named and len(record) > 1 and all(map(_is_number, record[1:][-3:]))


def _is_one_short(header: list[str], rows: list[list[str]]) -> bool:
    """Whether the header gives the column of names no field, as R's write.table does."""
    beyond = [row[len(header)] for row in rows if len(row) > len(header)]
    if 2 * len(beyond) <= len(rows) or not any(beyond):
        return False
    has_corner = is_heading("".join(header[:1]), CORNER)
    return not has_corner or is_text([row[1] for row in rows if len(row) > 1])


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


def _is_number(field: str) -> bool:
    return read_number(field.replace(",", ".")) is not None


def _trimmed(record: list[str]) -> list[str]:
    length = len(record)
    while length and not record[length - 1]:
        length -= 1
    return record[:length]
