"""A batch of a table's records, split into their text and their numbers."""

import re
from dataclasses import dataclass

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError
from wsvd_cli.io.assembly import compact
from wsvd_cli.io.failures import quoted
from wsvd_cli.io.text.files import WHITESPACE, split_fields
from wsvd_cli.io.text.scanner import BadLine, parse_numbers
from wsvd_cli.io.text.table.decimals import DecimalMarks
from wsvd_cli.io.text.table.layout import Layout
from wsvd_cli.io.text.table.lines import Line
from wsvd_cli.io.text.table.orientation import is_heading


@dataclass(frozen=True)
class Batch:
    """Each record's fields of text, and the places and values of the numbers that are not zero."""

    texts: list[list[str]]
    rows: Array
    columns: Array
    values: Array
    marks: DecimalMarks

    @property
    def is_counts(self) -> bool:
        return bool(
            ((self.values > 0) & (self.values < np.inf) & (np.rint(self.values) == self.values)).all()
        )


def parse_batch(name: str, layout: Layout, lines: list[Line]) -> Batch:
    """Read `lines`, or refuse the first that does not fit the layout."""
    separator, width = layout.separator, len(layout.columns)
    text_fields = _text_pattern(separator, len(layout.text_headings))
    texts, numbers = [], []
    for line in lines:
        found = text_fields.match(line.text)
        rest = line.text[found.end() :].removesuffix("\n") if found else ""
        if not found or "\n" in rest or (separator == WHITESPACE and not rest.strip()):
            raise _wrong_length(name, layout, line)
        texts.append([_unquoted(field) for field in found.groups()])
        numbers.append(rest)
    marks = DecimalMarks.of(separator, numbers, [line.number for line in lines])
    text = "\n".join([*numbers, ""])
    try:
        values = parse_numbers(
            (text if separator == "," else text.replace(",", ".")).encode(), width, separator
        )
    except BadLine as bad:
        if bad.column is None:
            raise _wrong_length(name, layout, lines[bad.row]) from None
        raise _not_a_number(name, layout, lines[bad.row], bad.column) from None
    kept = np.flatnonzero(values != 0).astype(np.int32)
    rows = kept // width
    return Batch(texts, rows, kept - rows * width, compact(values.ravel()[kept]), marks)


def _text_pattern(separator: str, count: int) -> re.Pattern[str]:
    """The first `count` fields of a record, each with the separator after it."""
    if separator == WHITESPACE:
        return re.compile(r'[ \t]*+("(?:[^"]|"")*+"|\S++)[ \t]' * count)
    mark = re.escape(separator)
    return re.compile(rf' *+("(?:[^"]|"")*+" *+|[^{mark}]*+){mark}' * count)


def _unquoted(field: str) -> str:
    field = field.strip()
    return field[1:-1].replace('""', '"') if field[:1] == field[-1:] == '"' else field


def _wrong_length(name: str, layout: Layout, line: Line) -> DataError:
    found = len(split_fields(line.text, layout.separator))
    return DataError(
        f"{name}, line {line.number:,}: the header on line {layout.header_line} calls for "
        f"{len(layout.text_headings) + len(layout.columns):,} fields, and {quoted(line.text.strip())} has "
        f"{found:,}. Correct or remove the line, or copy the file again if it was cut short."
    )


def _not_a_number(name: str, layout: Layout, line: Line, column: int) -> DataError:
    fields = split_fields(line.text, layout.separator)[: len(layout.text_headings) + column + 1]
    value, heading = fields[-1], layout.columns[column]
    if re.match(r"\W*\d", value):
        remedy = "Save plain numbers, with a decimal point and no units or thousands separators."
    elif is_heading(heading):
        remedy = "Keep one column of names, and put it first."
    else:
        remedy = "Give a table of numbers only, without metadata, with NA or nothing where one is missing."
    return DataError(
        f"{name}, line {line.number:,}, column {quoted(heading)}: {quoted(value)} is not a number. {remedy}"
    )
