"""Delimited tables of numbers, streamed into sparse form."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, filterfalse
from operator import attrgetter
from pathlib import Path

import numpy as np

from wsvd_cli.engine.pool import threaded
from wsvd_cli.engine.source import MemorySource, RowSource
from wsvd_cli.errors import DataError
from wsvd_cli.events import log
from wsvd_cli.io import conventions
from wsvd_cli.io.assembly import Assembler, Entries
from wsvd_cli.io.checks import check_shape
from wsvd_cli.io.dataset import INTENSITIES
from wsvd_cli.io.failures import quoted
from wsvd_cli.io.options import ReadOptions
from wsvd_cli.io.parsed import Frame, ParsedDataset
from wsvd_cli.io.text.files import open_text
from wsvd_cli.io.text.metadata import typed_columns
from wsvd_cli.io.text.table.batch import Splitter, parse_batch
from wsvd_cli.io.text.table.decimals import DecimalMarks
from wsvd_cli.io.text.table.head import split_head, take_head
from wsvd_cli.io.text.table.layout import Layout, find_layout, quantity_pattern
from wsvd_cli.io.text.table.lines import Line, batches, read_lines
from wsvd_cli.io.text.table.orientation import is_heading, most_are
from wsvd_cli.io.text.table.report import read_report, report_columns
from wsvd_cli.io.text.table.rows import AnnotationRows
from wsvd_cli.io.workspace import Workspace

_ENOUGH_COUNTS = 10**6  # to call it a count table without reading the rest
_MAX_COUNT = 1000  # the median of a protein table of spectra or antibody tags, and not of intensities
_MIN_ABUNDANCE = 5  # the median of positive values that are abundances, logged or not, and not errors


def read_table(path: Path, options: ReadOptions, workspace: Workspace) -> ParsedDataset:
    """Read a table. Counts become float32; other values keep every digit, and NaN where they are missing."""
    name = str(path)
    with open_text(path) as stream:
        lines = read_lines(name, stream)
        top = take_head(lines)
        head = split_head(name, top)
        below = chain((line for line in top if line.number > head.line), lines)
        body = filterfalse(attrgetter("is_remark"), below)
        if roles := report_columns(head):
            options.refuse_columns(f"{name}, a report with one column of values")
            return read_report(head, roles, body)
        return _read_body(find_layout(head, options), body, workspace)


def _read_body(layout: Layout, body: Iterator[Line], workspace: Workspace) -> ParsedDataset:
    name, cells_in, splitter = layout.head.name, layout.cells_in or "rows", Splitter(layout)
    assembler, aside, marks, is_counts = (
        Assembler(name, workspace),
        AnnotationRows(splitter),
        DecimalMarks(),
        True,
    )
    texts: list[list[str]] = []
    sample = np.zeros(0)
    for batch in threaded(partial(parse_batch, splitter), batches(aside.others(body)), workspace.threads):
        sample = sample if texts else batch.values[:: 1 + len(batch.values) // 1000]
        assembler.add(Entries.placed(batch.rows + len(texts), batch.columns, batch.values, cells_in))
        texts += batch.texts
        marks, is_counts = marks.joined(batch.marks), is_counts and batch.is_counts
        if is_counts and not layout.cells_in and len(texts) * len(layout.measured) > _ENOUGH_COUNTS:
            break
    marks.check(name)
    check_shape(name, (len(texts), len(layout.measured))[:: 1 if cells_in == "rows" else -1])
    decimal = "," if layout.head.separator == ";" or "," in marks.first else "."
    rows, columns = _row_frame(splitter, texts, decimal), _column_frame(layout, aside, decimal)
    sample = sample[~np.isnan(sample)]
    typical = float(np.median(sample)) if len(sample) and sample.min() > 0 else 0.0
    if not layout.cells_in:
        _doubt_orientation(
            name, rows, columns, is_counts or (typical > _MIN_ABUNDANCE and len(rows) > len(columns))
        )
    cells, genes = (rows, columns) if cells_in == "rows" else (columns, rows)
    values = assembler.finish((len(cells), len(genes)))
    values = values if is_counts else _dense_if_full(values, workspace.memory)
    dataset = ParsedDataset(name, cells, genes, values, cells_in, layout.corner)
    dataset.annotations = [*layout.headings(layout.annotations), *aside.names]
    if layout.quantity or (_has_proteins(dataset) and (not is_counts or typical > _MAX_COUNT)):
        dataset.uns[INTENSITIES] = str(columns.names[0]) if layout.quantity else "values"
    return dataset


def _doubt_orientation(name: str, rows: Frame, columns: Frame, refuse: bool) -> None:
    """Counts and abundances come either way round. Other tables have a row for each case, by custom."""
    doubt = (
        f"Cannot tell whether the cells of {name} are its rows ({quoted(rows.names[0])}, …) or its "
        f"columns ({quoted(columns.names[0])}, …)."
    )
    if refuse:
        raise DataError(f"{doubt} Give --cells-in rows or --cells-in columns.")
    log.warning(f"{doubt} Taking the rows; --cells-in rows or --cells-in columns settles it.")


def _row_frame(splitter: Splitter, texts: list[list[str]], decimal: str) -> Frame:
    layout = splitter.layout
    fields = dict(zip(splitter.text_columns, zip(*texts, strict=True), strict=True))
    columns = typed_columns(
        layout.headings(layout.annotations), [fields[at] for at in layout.annotations], decimal
    )
    if not layout.naming:
        return Frame(Frame.numbered(len(texts)).names, columns)
    names = map("_".join, zip(*(fields[at] for at in layout.naming), strict=True))
    return Frame(np.array(list(names), dtype=object), columns)


def _column_frame(layout: Layout, aside: AnnotationRows, decimal: str) -> Frame:
    names = layout.headings(layout.measured)
    columns = typed_columns(aside.names, aside.fields, decimal)
    decorated = quantity_pattern(layout.quantity) if layout.quantity else re.compile(conventions.RUN_FILE)
    if layout.cells_in == "columns" and all(map(decorated.fullmatch, names)):
        matches = map(decorated.fullmatch, names)
        columns.setdefault("short_name", np.array([match[1] for match in matches if match], object))
    return Frame(np.array(names, dtype=object), columns)


def _has_proteins(dataset: ParsedDataset) -> bool:
    heads_proteins = dataset.cells_in == "columns" and is_heading(dataset.corner, conventions.PROTEIN_HEADING)
    return (
        heads_proteins
        or most_are(conventions.PROTEIN_LABEL, dataset.genes.names[:100].tolist())
        or most_are(f"{conventions.RUN_FILE}$", dataset.cells.names[:100].tolist())
    )


def _dense_if_full(source: RowSource, memory: int) -> RowSource:
    size = source.shape[0] * source.shape[1]
    if source.on_disk or 2 * source.stored < size or 8 * size + 12 * source.stored > memory:
        return source
    return MemorySource(source.read(0, source.shape[0]).toarray())  # type: ignore[union-attr]
