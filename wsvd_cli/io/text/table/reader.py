"""Delimited tables of numbers, streamed into sparse form."""

from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from wsvd_cli.engine.pool import threaded
from wsvd_cli.engine.source import MemorySource, RowSource
from wsvd_cli.errors import DataError
from wsvd_cli.events import log
from wsvd_cli.io.assembly import Assembler, Entries
from wsvd_cli.io.checks import check_shape
from wsvd_cli.io.dataset import Orientation
from wsvd_cli.io.failures import quoted
from wsvd_cli.io.options import ReadOptions
from wsvd_cli.io.parsed import Frame, ParsedDataset
from wsvd_cli.io.text.files import open_text
from wsvd_cli.io.text.mtx.labels import typed_columns
from wsvd_cli.io.text.table.batch import parse_batch
from wsvd_cli.io.text.table.decimals import DecimalMarks
from wsvd_cli.io.text.table.layout import Layout, find_layout, take_head
from wsvd_cli.io.text.table.lines import batches, read_lines
from wsvd_cli.io.text.table.orientation import orientation_of, squeezed
from wsvd_cli.io.workspace import Workspace

_ENOUGH_COUNTS = 10**6  # to call it a count table without reading the rest
_TOTALS = ("total", "totals", "sum", "grandtotal")


def read_table(path: Path, options: ReadOptions, workspace: Workspace) -> ParsedDataset:
    """Read a table. Counts become float32; other values keep every digit, and NaN where they are missing."""
    name = str(path)
    assembler, marks, is_counts = Assembler(name, workspace), DecimalMarks(), True
    texts: list[list[str]] = []
    with open_text(path) as stream:
        lines = read_lines(name, stream)
        head = take_head(lines)
        layout = find_layout(name, head)
        cells_in = _orientation(name, layout, options.cells_in)
        body = chain((line for line in head if line.number > layout.header_line), lines)
        for batch in threaded(partial(parse_batch, name, layout), batches(body), workspace.threads):
            places = batch.rows + len(texts), batch.columns
            assembler.add(Entries.placed(*places, batch.values, cells_in or "rows"))
            texts += batch.texts
            marks, is_counts = marks.joined(batch.marks), is_counts and batch.is_counts
            if is_counts and not cells_in and len(texts) * len(layout.columns) > _ENOUGH_COUNTS:
                break
    marks.check(name)
    rows, columns = _row_frame(layout, texts), Frame(np.array(layout.columns, dtype=object))
    if is_counts and not cells_in:
        raise DataError(
            f"Cannot tell whether the cells of {name} are its rows ({quoted(rows.names[0])}, …) or its "
            f"columns ({quoted(columns.names[0])}, …). Give --cells-in rows or --cells-in columns."
        )
    _warn_of_totals(name, rows, columns)
    cells, genes = (columns, rows) if cells_in == "columns" else (rows, columns)
    check_shape(name, (len(cells), len(genes)))
    values = assembler.finish((len(cells), len(genes)))
    values = values if is_counts else _dense_if_full(values, workspace.memory)
    return ParsedDataset(name, cells, genes, values, cells_in or "rows", layout.corner)


def _orientation(name: str, layout: Layout, given: Orientation | None) -> Orientation | None:
    found = orientation_of(layout.corner, layout.first_rows, layout.columns)
    if given and found and given != found:
        log.warning(f"The labels of {name} suggest cells in {found}. Reading cells in {given}, as asked.")
    return given or found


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
