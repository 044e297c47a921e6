"""A table of text with a header: a sample sheet, or metadata about cells."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from itertools import compress, zip_longest
from pathlib import Path
from statistics import mode

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError
from wsvd_cli.events import log
from wsvd_cli.io.dataset import Categories
from wsvd_cli.io.failures import quoted
from wsvd_cli.io.text.files import WHITESPACE, open_text, plain_name, split_fields
from wsvd_cli.io.text.metadata import typed_columns
from wsvd_cli.io.text.scanner import read_number
from wsvd_cli.io.text.table.lines import Line, read_lines

type Column = Array | Categories

_SEPARATORS = ("\t", ",", ";", "|", WHITESPACE)
_HEAD_LINES = 100
_MISSING = ("NA", "N/A", "#N/A", "<NA>", "NaN", "nan")
_BREAK = re.compile(r"\n(?=.)", re.DOTALL)  # within a field
_SPACES = " \xa0\u202f'"
_THOUSANDS = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}  # by the decimal mark
_NUMBER = {
    mark: re.compile(rf"([+-]?([1-9]\d{{0,2}}({grouping}\d{{3}})+|\d+)([{mark}]\d+)?(?i:e[+-]?\d+)?)?")
    for mark, grouping in _THOUSANDS.items()
}


@dataclass(frozen=True)
class Records:
    """The fields of each column, and the line that each row is on."""

    name: str
    header: list[str]
    columns: list[list[str]]
    lines: list[int]
    separator: str

    def take(self, rows: list[int]) -> Records:
        columns = [[column[row] for row in rows] for column in self.columns]
        return replace(self, columns=columns, lines=[self.lines[row] for row in rows])

    def typed(self, keys: Collection[int]) -> dict[str, Column]:
        """All columns but `keys` and R's row numbers, as numbers, booleans or categories."""
        places = [at for at, heading in enumerate(self.header) if at not in keys and (at or heading)]
        fields = [["" if field in _MISSING else field for field in self.columns[at]] for at in places]
        fields = _with_plain_numbers(fields, self.separator)
        typed = typed_columns([self.header[at] for at in places], fields)
        for (name, column), text in zip(typed.items(), fields, strict=True):
            if isinstance(column, Categories):
                self._mention_stray_text(name, column)
            typed[name] = _refined(column, text)
        return typed

    def _mention_stray_text(self, name: str, column: Categories) -> None:
        is_text = np.array([read_number(level) is None for level in column.levels])
        if 0 < 2 * is_text.sum() < len(is_text):
            row = int(np.append(is_text, False)[column.codes].argmax())
            log.warning(
                f"Column {name!r} of {self.name} is read as labels and not as numbers, "
                f"because row {self.lines[row]:,} holds {quoted(column.levels[column.codes[row]])}."
            )


def read_records(path: Path, is_header: Callable[[list[str]], bool]) -> Records:
    """The header is the first line that `is_header`, or else the first that fills most of the columns."""
    if plain_name(path).endswith((".xlsx", ".xls", ".ods")):
        raise DataError(f'{path} is a workbook. Save the sheet as "CSV UTF-8".')
    with open_text(path) as stream:
        lines = [Line(number, _BREAK.sub(" ", text)) for number, text in read_lines(str(path), stream)]
        if not lines:
            raise DataError(f"{path} is empty. Give a table with a header and rows.")
        at, separator = _find_header(lines[:_HEAD_LINES], is_header)
        header = _fields(lines[at], separator)
        header[0] = header[0].removeprefix("#").strip()
        rows = {line.number: _fields(line, separator) for line in lines[at + 1 :]}
    rows = {number: row for number, row in rows.items() if len(row) > 1 or not row[0].startswith("#")}
    rows = {number: row for number, row in rows.items() if row != header and any(row)}
    if not rows:
        raise DataError(f"{path} has no rows below its header, {quoted(lines[at].text.strip())}.")
    if _is_one_short(lines[at], lines[at + 1 : at + _HEAD_LINES], separator):
        header = ["", *header]
    for number, row in rows.items():
        if len(row) > max(len(header), len(split_fields(lines[at].text, separator))):
            raise DataError(
                f"{path}, row {number:,} has {len(row)} fields, and the header has {len(header)}. "
                "Name every column, and put quotation marks round text that holds the separator."
            )
    headed = [list(column) for column in zip_longest(header, *rows.values(), fillvalue="") if any(column)]
    return Records(str(path), [column.pop(0) for column in headed], headed, list(rows), separator)


def _fields(line: Line, separator: str) -> list[str]:
    """Without the empty fields that a spreadsheet adds at the end."""
    fields = [field.strip() for field in split_fields(line.text, separator)]
    while len(fields) > 1 and not fields[-1]:
        fields.pop()
    return fields


def _find_header(head: list[Line], is_header: Callable[[list[str]], bool]) -> tuple[int, str]:
    last = [line for line in head[1:] if not line.is_remark][-20:] or head
    widths = {mark: mode(len(split_fields(line.text, mark)) for line in last) for mark in _SEPARATORS}
    marks = [mark for mark in _SEPARATORS if widths[mark] > 1]
    marks = marks[:-1] if len(marks) > 1 and marks[-1] == WHITESPACE else marks or [","]

    def full_lines(mark: str) -> list[int]:
        """Lines of about the table's width, most of it filled, which a title is not."""
        filled = max(len(_fields(line, mark)) for line in last)
        return [
            at
            for at, line in enumerate(head)
            if len(split_fields(line.text, mark)) >= widths[mark] - 1
            and 2 * len(_fields(line, mark)) > filled
        ]

    known = [(at, mark) for mark in marks for at in full_lines(mark) if is_header(_fields(head[at], mark))]
    if known:
        return min(known, key=lambda found: found[0])
    mark = max(marks, key=lambda mark: len(full_lines(mark)))
    for at, line in enumerate(head[:-1]):
        uncommented = not line.text.startswith("#")
        if uncommented and (at in full_lines(mark) or _is_one_short(line, head[at + 1 :], mark, quotes=True)):
            return at, mark
    return 0, mark


def _is_one_short(header: Line, rows: list[Line], separator: str, quotes: bool = False) -> bool:
    """Whether the header gives the column of row names no field, as R's write.table does."""
    width = len(split_fields(header.text, separator))
    if quotes and not re.fullmatch(r'"?[\w.]+"?\s*', header.text):
        return False
    return all(len(split_fields(row.text, separator)) == width + 1 for row in rows) and any(
        len(_fields(row, separator)) > width for row in rows
    )


def _with_plain_numbers(columns: list[list[str]], separator: str) -> list[list[str]]:
    """With decimal points, and no thousands separators. One column that leaves no doubt settles the rest."""
    if not any(re.search(_THOUSANDS["."], "".join(column)) for column in columns):
        return columns
    fitting = [
        [mark for mark in ".," if all(map(_NUMBER[mark].fullmatch, set(column)))] for column in columns
    ]
    mark = (
        "." if separator == "," or ["."] in fitting else "," if [","] in fitting or separator == ";" else ""
    )
    plain = {".": str.maketrans("", "", f",{_SPACES}"), ",": str.maketrans(",", ".", f".{_SPACES}")}
    if [","] not in fitting and not any("," in "".join(column) for column in compress(columns, fitting)):
        mark = "."  # no number has a comma
    return [
        [field.translate(plain[mark]) for field in column] if mark in marks else column
        for column, marks in zip(columns, fitting, strict=True)
    ]


def _refined(column: Column, fields: list[str]) -> Column:
    """True and false as booleans, and as text any numbers that only their spelling tells apart."""
    distinct = set(fields)
    if {field.lower() for field in distinct} <= {"true", "false"}:
        return np.array([field.lower() == "true" for field in fields])
    if isinstance(column, np.ndarray) and len(distinct) < 1000 and len(np.unique(column)) < len(distinct):
        looks_alike = all(re.fullmatch(r"\d+\.[1-9]\d*|\d*", field) for field in distinct)  # 1.1 and 1.10
        return as_categories(np.array(fields, object)) if looks_alike else column
    return column


def as_categories(text: Array) -> Categories:
    """Text as categories, missing where it is empty."""
    labels = Categories.of(text)
    return labels if labels.levels[0] else Categories(labels.codes - 1, labels.levels[1:])
