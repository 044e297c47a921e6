"""Delimited tables of numbers, streamed into sparse form."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from wsvd_cli.engine.source import Array, MemorySource, RowSource
from wsvd_cli.errors import DataError
from wsvd_cli.events import log
from wsvd_cli.io.assembly import Assembler, Entries, compact
from wsvd_cli.io.checks import check_shape
from wsvd_cli.io.dataset import Orientation
from wsvd_cli.io.decimals import DecimalMarks
from wsvd_cli.io.failures import quoted
from wsvd_cli.io.labels import typed_columns
from wsvd_cli.io.orientation import orientation_of, squeezed
from wsvd_cli.io.parsed import Frame, ParsedDataset
from wsvd_cli.io.scanner import BadLine, parse_numbers
from wsvd_cli.io.table_layout import Layout, Line, find_layout
from wsvd_cli.io.text import WHITESPACE, open_text, split_fields
from wsvd_cli.io.workspace import Workspace, threaded

BATCH_CHARACTERS = 2**20
MAX_LINE = 2**28
_HEAD_LINES = 500
_MAX_LINES_IN_QUOTES = 20
_ENOUGH_COUNTS = 10**6
_BLANK = re.compile(r'[\s,;|"\x1a]*\Z')
_TOTALS = ("total", "totals", "sum", "grandtotal")


@dataclass(frozen=True)
class _Batch:
    """Some records: their fields of text, and the places and values of the numbers that are not zero."""

    texts: list[list[str]]
    rows: Array
    columns: Array
    values: Array
    marks: DecimalMarks


def read_table(path: Path, cells_in: Orientation | None, workspace: Workspace) -> ParsedDataset:
    """Read a table. Counts become float32; other values keep every digit, and NaN where they are missing."""
    name = str(path)
    assembler, marks = Assembler(name, workspace), DecimalMarks()
    texts: list[list[str]] = []
    with open_text(path) as stream:
        lines = _records(name, stream)
        head = _head(lines)
        layout = find_layout(name, head)
        known = _orientation(name, layout, cells_in)
        body = chain((line for line in head if line.number > layout.header_line), lines)
        counts = True
        for batch in threaded(partial(_parse_batch, name, layout), _batches(body), workspace.threads):
            places = batch.rows + len(texts), batch.columns
            assembler.add(Entries(*(places[::-1] if known == "columns" else places), batch.values))
            texts += batch.texts
            marks = marks.joined(batch.marks)
            counts = counts and batch.values.dtype == np.float32 and batch.values.min(initial=0) >= 0
            if counts and not known and len(texts) * len(layout.columns) > _ENOUGH_COUNTS:
                break
    marks.check(name)
    if counts and not known:
        raise DataError(
            f"Cannot tell from its labels whether the rows of {name} ({quoted(texts[0][0])}, …) or its "
            f"columns ({quoted(layout.columns[0])}, …) are the cells. Give --cells-in rows or --cells-in columns."
            if layout.text_headings
            else f"Cannot tell whether the rows or the columns of {name} are the cells. Give --cells-in."
        )
    rows, columns = _row_frame(layout, texts), Frame(np.array(layout.columns, dtype=object))
    _warn_of_totals(name, rows, columns)
    cells, genes = (columns, rows) if known == "columns" else (rows, columns)
    check_shape(name, (len(cells), len(genes)))
    values = assembler.finish((len(cells), len(genes)))
    values = values if counts else _dense_if_full(values, workspace.memory)
    return ParsedDataset(name, cells, genes, values, known or "rows", layout.corner)


def _records(name: str, stream: IO[str]) -> Iterator[Line]:
    """The lines that hold something, joined where a line break lies within quotes."""
    lines = enumerate(iter(partial(stream.readline, MAX_LINE), ""), 1)
    for number, text in lines:
        if len(text) == MAX_LINE or "\0" in text:
            fault = "holds binary data" if "\0" in text else f"is over the limit of {MAX_LINE:,} characters"
            raise DataError(
                f"{name}, line {number:,} {fault}. Give a table in UTF-8 text, or an h5ad, h5 or mtx file."
            )
        joined = 0
        while '"' in text and text.count('"') % 2 and _opens_quote(text):
            _, following = next(lines, (0, ""))
            if not following or (joined := joined + 1) > _MAX_LINES_IN_QUOTES:
                raise DataError(
                    f"{name}, line {number:,}: a quotation mark is never closed. Close or remove it."
                )
            text += following
        if not _BLANK.match(text):
            yield Line(number, text)


def _opens_quote(text: str) -> bool:
    """Whether a field starts with a quotation mark that is still open. One within a name, as in 5", is text."""
    return bool(re.search(r'(^|[,;\t| ])"', re.sub(r'(^|[,;\t| ])"(?:[^"]|"")*+"', "_", text)))


def _head(lines: Iterator[Line]) -> list[Line]:
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line.text) if len(head) > 10 else 0
        if len(head) == _HEAD_LINES or size > 2**19:
            break
    return head


def _orientation(name: str, layout: Layout, given: Orientation | None) -> Orientation | None:
    found = orientation_of(layout.corner, layout.first_rows, layout.columns)
    if given and found and given != found:
        log.warning(f"The labels of {name} suggest cells in {found}. Reading cells in {given}, as asked.")
    return given or found


def _batches(lines: Iterable[Line]) -> Iterator[list[Line]]:
    batch, size = [], 0
    for line in lines:
        batch.append(line)
        size += len(line.text)
        if size >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _parse_batch(name: str, layout: Layout, lines: list[Line]) -> _Batch:
    separator, width = layout.separator, len(layout.columns)
    lines = [line for line in lines if not _is_remark(line.text, separator)]
    text_fields = _text_pattern(separator, len(layout.text_headings))
    texts, numbers = [], []
    for line in lines:
        found = text_fields.match(line.text)
        rest = line.text[found.end() :] if found else ""
        if not found or "\n" in rest[:-1] or (separator == WHITESPACE and not rest.strip()):
            raise _bad_line(name, layout, line, None)
        texts.append([_unquoted(field) for field in found.groups()])
        numbers.append(rest)
    text = "".join(numbers)
    marks = DecimalMarks.of(separator, numbers, [line.number for line in lines])
    if separator != ",":
        text = text.replace(",", ".")
    try:
        values = parse_numbers(text.encode(), width, separator).ravel() if lines else np.zeros(0)
    except BadLine as bad:
        raise _bad_line(name, layout, lines[bad.row], bad.column) from None
    kept = np.flatnonzero(values != 0).astype(np.int32)
    rows = kept // width
    return _Batch(texts, rows, kept - rows * width, compact(values[kept]), marks)


def _is_remark(text: str, separator: str) -> bool:
    return text.startswith("#") and not any(split_fields(text, separator)[1:])


def _text_pattern(separator: str, count: int) -> re.Pattern[str]:
    """The first `count` fields of a record, each with the separator after it."""
    if separator == WHITESPACE:
        return re.compile(r'[ \t]*+("(?:[^"]|"")*+"|\S++)[ \t]' * count)
    mark = re.escape(separator)
    return re.compile(rf' *+("(?:[^"]|"")*+" *+|[^{mark}]*+){mark}' * count)


def _unquoted(field: str) -> str:
    field = field.strip()
    return field[1:-1].replace('""', '"') if field[:1] == field[-1:] == '"' else field


def _bad_line(name: str, layout: Layout, line: Line, column: int | None) -> DataError:
    fields, n_text = split_fields(line.text, layout.separator), len(layout.text_headings)
    if column is None:
        return DataError(
            f"{name}, line {line.number:,}: {quoted(line.text.strip())} has {len(fields):,} fields where the header on "
            f"line {layout.header_line} calls for {n_text + len(layout.columns):,}. "
            "Correct or remove the line, or copy the file again if it was cut short."
        )
    value = fields[min(n_text + column, len(fields) - 1)]
    remedy = (
        "Save numbers with a decimal point, and with no units or thousands separators."
        if re.match(r"\W*\d", value)
        else "The table must hold numbers only, with NA or nothing where one is missing; leave metadata out."
    )
    return DataError(
        f"{name}, line {line.number:,}, column {quoted(layout.columns[column])}: "
        f"{quoted(value)} is not a number. {remedy}"
    )


def _row_frame(layout: Layout, texts: list[list[str]]) -> Frame:
    if not layout.text_headings:
        return Frame.numbered(len(texts))
    names, *others = zip(*texts, strict=True)
    return Frame(np.array(names, dtype=object), typed_columns(layout.text_headings[1:], others))


def _warn_of_totals(name: str, rows: Frame, columns: Frame) -> None:
    for kind, last in (("row", rows.names[-1]), ("column", columns.names[-1])):
        if squeezed(last) in _TOTALS:
            log.warning(
                f"The last {kind} of {name}, {quoted(last)}, is read as data. Remove it if it is a total."
            )


def _dense_if_full(source: RowSource, memory: int) -> RowSource:
    size = source.shape[0] * source.shape[1]
    if source.on_disk or 2 * source.stored < size or 8 * size + 12 * source.stored > memory:
        return source
    return MemorySource(source.read(0, source.shape[0]).toarray())  # type: ignore[union-attr]
