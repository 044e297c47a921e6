"""A table's records, split into their text and their numbers."""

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
from wsvd_cli.io.text.table.head import Head
from wsvd_cli.io.text.table.layout import Layout
from wsvd_cli.io.text.table.lines import Line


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


class Splitter:
    """Takes the fields of names and annotations off a record. Its measurements stay one piece of text."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self._separator = layout, layout.head.separator
        self.text_columns = sorted({*layout.naming, *layout.annotations})
        measured, width = layout.measured, len(layout.head.headings)
        self._trailing = width - 1 - measured[-1]
        is_plain = isinstance(measured, range) and len(measured) + len(self.text_columns) == width
        self._leading = _text_pattern(self._separator, measured[0]) if is_plain else None

    def split(self, line: Line) -> tuple[list[str], str]:
        """The fields in `text_columns`, and the measurements with their separators."""
        found = self._leading and self._leading.match(line.text)
        if not found:
            return self._split_every_field(line)
        rest, texts = line.text[found.end() :].removesuffix("\n"), found.groups()
        if self._trailing:
            rest, *last = rest.rsplit(self._separator, self._trailing)
            if self._separator == WHITESPACE or not self._is_whole(rest, last):
                return self._split_every_field(line)
            texts += tuple(last)
        if "\n" in rest or (self._separator == WHITESPACE and not rest.strip()):
            raise wrong_length(self.layout.head, line)
        return list(map(_unquoted if '"' in line.text else str.strip, texts)), rest

    def _is_whole(self, numbers: str, last: list[str]) -> bool:
        """Whether a split at the last separators cut no quoted field, and met no empty fields beyond."""
        is_full = numbers.count(self._separator) + 1 == len(self.layout.measured)
        return is_full and len(last) == self._trailing and not any(field.count('"') % 2 for field in last)

    def _split_every_field(self, line: Line) -> tuple[list[str], str]:
        fields = all_fields(self.layout.head, line)
        numbers = [fields[at] for at in self.layout.measured]
        if '"' in line.text:
            numbers = [
                f'"{field}"'.replace("\n", " ") if self._separator in field or "\n" in field else field
                for field in numbers
            ]
        return [fields[at] for at in self.text_columns], self._separator.join(numbers)


def parse_batch(splitter: Splitter, lines: list[Line]) -> Batch:
    """Read `lines`, or refuse the first that does not fit the layout."""
    head, measured = splitter.layout.head, splitter.layout.measured
    texts, numbers = map(list, zip(*map(splitter.split, lines), strict=True))
    marks = DecimalMarks.of(head.separator, numbers, [line.number for line in lines])
    text = "\n".join([*numbers, ""])
    try:
        text = text if head.separator == "," else text.replace(",", ".")
        values = parse_numbers(text.encode(), len(measured), head.separator)
    except BadLine as bad:
        if bad.column is None:
            raise wrong_length(head, lines[bad.row]) from None
        raise not_a_number(head, lines[bad.row], measured[bad.column]) from None
    kept = np.flatnonzero(values != 0).astype(np.int32)
    rows = kept // len(measured)
    return Batch(texts, rows, kept - rows * len(measured), compact(values.ravel()[kept]), marks)


def all_fields(head: Head, line: Line) -> list[str]:
    """A field for each heading, and perhaps some empty ones."""
    fields, width = split_fields(line.text, head.separator), len(head.headings)
    if len(fields) < width or any(fields[width:]):
        raise wrong_length(head, line)
    return fields


def wrong_length(head: Head, line: Line) -> DataError:
    found = len(split_fields(line.text, head.separator))
    return DataError(
        f"{head.name}, line {line.number:,}: the header on line {head.line} calls for "
        f"{len(head.headings):,} fields, and {quoted(line.text.strip())} has "
        f"{found:,}. Correct or remove the line, or copy the file again if it was cut short."
    )


def not_a_number(head: Head, line: Line, column: int) -> DataError:
    value = split_fields(line.text, head.separator)[: column + 1][-1]
    if re.match(r"\W*\d", value):
        remedy = "Save plain numbers, with a decimal point and no units or thousands separators."
    else:
        remedy = (
            "Write NA or nothing where a value is missing; "
            "if the column is an annotation, name the measurements with --columns."
        )
    return DataError(
        f"{head.name}, line {line.number:,}, column {quoted(head.headings[column])}: "
        f"{quoted(value)} is not a number. {remedy}"
    )


def _text_pattern(separator: str, count: int) -> re.Pattern[str]:
    """The first `count` fields of a record, each with the separator after it."""
    if separator == WHITESPACE:
        return re.compile(r'[ \t]*+("(?:[^"]|"")*+"|\S++)[ \t]' * count)
    mark = re.escape(separator)
    return re.compile(rf' *+("(?:[^"]|"")*+" *+|[^{mark}]*+){mark}' * count)


def _unquoted(field: str) -> str:
    field = field.strip()
    return field[1:-1].replace('""', '"') if field[:1] == field[-1:] == '"' else field
