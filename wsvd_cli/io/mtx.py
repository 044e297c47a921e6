"""Matrix Market files with their labels, as Cell Ranger, STARsolo, kallisto, alevin-fry and Parse write them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError
from wsvd_cli.events import log
from wsvd_cli.io.assembly import Assembler, Entries, compact
from wsvd_cli.io.checks import MAX_CELLS, check_shape
from wsvd_cli.io.dataset import Axis, Orientation
from wsvd_cli.io.failures import quoted
from wsvd_cli.io.labels import read_labels
from wsvd_cli.io.mtx_files import find_labels
from wsvd_cli.io.options import ReadOptions
from wsvd_cli.io.parsed import Frame, ParsedDataset
from wsvd_cli.io.scanner import BadLine, line_of_row, parse_numbers
from wsvd_cli.io.sources import select_columns
from wsvd_cli.io.text import WHITESPACE, File, open_bytes, plain_name
from wsvd_cli.io.workspace import Workspace, threaded

CHUNK_BYTES = 2**20
_MAX_UNNAMED = 10**6
_SPLICING = {"spliced": "", "unspliced": "-U", "ambiguous": "-A"}
_LINE_CONTENT = {1: "one value", 2: "a row and a column", 3: "a row, a column and a value"}
_NOUNS = {"obs": "cell", "var": "gene"}


@dataclass(frozen=True)
class _Header:
    file: File
    shape: tuple[int, int]
    entries: int
    width: int  # the fields on a line: 3, or 2 for a pattern, or 1 for a dense array
    lines: int
    comments: str


def read_mtx(file: File, options: ReadOptions, workspace: Workspace) -> ParsedDataset:
    """Read a matrix, turned so that the lengths of its label files fit."""
    with open_bytes(file) as stream:
        header = _read_header(file, stream)
        cells, genes, cells_in = _read_axes(header, options)
        shape = header.shape if cells_in == "rows" else header.shape[::-1]
        folded = _splicing_genes(genes, shape[1])
        assembler, summed = Assembler(str(file), workspace), Assembler(str(file), workspace)
        for rows, columns, values in _read_entries(header, stream, workspace.threads):
            entries = Entries(rows, columns, values) if cells_in == "rows" else Entries(columns, rows, values)
            assembler.add(entries)
            if folded:
                summed.add(entries._replace(genes=entries.genes % len(folded)))
    matrix = assembler.finish(shape)
    if not folded:
        return ParsedDataset(str(file), cells, genes, matrix, cells_in)
    log.info("Added up each gene's spliced, unspliced and ambiguous counts. The three are kept as layers.")
    parts = np.split(np.arange(shape[1]), len(_SPLICING))
    layers = {name: select_columns(matrix, part) for name, part in zip(_SPLICING, parts, strict=True)}
    total = summed.finish((shape[0], len(folded)))
    return ParsedDataset(str(file), cells, folded, total, cells_in, layers=layers)


def _read_header(file: File, stream: IO[bytes]) -> _Header:
    lines = (
        line.decode("utf-8-sig", "replace").strip() for line in iter(partial(stream.readline, 2**20), b"")
    )
    banner = next(lines, "")
    words = banner.lower().split()
    if len(words) != 5 or words[0].lstrip("%") != "matrixmarket":
        raise DataError(
            f"{file} starts with {quoted(banner)}, not a %%MatrixMarket line. Copy or export it again."
        )
    if words[2] not in ("coordinate", "array") or words[3] == "complex" or words[4] != "general":
        raise DataError(f"{file} holds a {' '.join(words[2:])} matrix. Save it as coordinate real general.")
    width = 1 if words[2] == "array" else 2 if words[3] == "pattern" else 3
    comments = []
    while (line := next(lines, None)) is not None and line[:1] in ("%", ""):
        comments.append(line)
    sizes = _sizes(file, line or "", len(comments) + 2, 2 if width == 1 else 3)
    shape = sizes[0], sizes[1]
    entries = shape[0] * shape[1] if width == 1 else sizes[2]
    return _Header(file, shape, entries, width, len(comments) + 2, " ".join(comments))


def _sizes(file: File, line: str, number: int, count: int) -> list[int]:
    try:
        (sizes,) = parse_numbers(line.encode(), count, WHITESPACE).tolist()
    except (BadLine, ValueError):
        sizes = [-1.0]
    if not all(size >= 0 and size.is_integer() for size in sizes):
        raise DataError(
            f"{file}, line {number}: {quoted(line)} is not the size of a matrix. Copy or export it again."
        )
    if max(sizes[:2]) > MAX_CELLS:
        raise DataError(
            f"{file}, line {number}: {quoted(line)} claims more than the limit of {MAX_CELLS:,} rows or columns. "
            "Check that the file is not damaged."
        )
    return [int(size) for size in sizes]


def _read_axes(header: _Header, options: ReadOptions) -> tuple[Frame, Frame, Orientation]:
    given: dict[Axis, File | None] = {"obs": options.cell_labels, "var": options.gene_labels}
    files = {axis: file or find_labels(header.file, axis) for axis, file in given.items()}
    for axis, file in files.items():
        if file is None and options.cells_in is None:
            raise DataError(
                f"Found no file of {_NOUNS[axis]} names beside {header.file}, such as "
                f"{'barcodes' if axis == 'obs' else 'features'}.tsv. Name it with --{_NOUNS[axis]}-labels, "
                f"or give --cells-in rows or columns to have the {_NOUNS[axis]}s numbered."
            )
    frames = {axis: read_labels(file, axis, header.shape) for axis, file in files.items() if file is not None}
    cells_in = _orientation(header, files, frames, options.cells_in)
    n_cells, n_genes = header.shape if cells_in == "rows" else header.shape[::-1]
    check_shape(str(header.file), (n_cells, n_genes))
    cells = frames.get("obs") or _numbered(header, "obs", n_cells)
    return cells, frames.get("var") or _numbered(header, "var", n_genes), cells_in


def _orientation(
    header: _Header, files: dict[Axis, File | None], frames: dict[Axis, Frame], given: Orientation | None
) -> Orientation:
    def fits(way: Orientation) -> bool:
        n_cells, n_genes = header.shape if way == "rows" else header.shape[::-1]
        usa_mode = way == "rows" and plain_name(header.file).endswith("quants_mat.mtx")
        allowed = {"obs": [n_cells], "var": [n_genes, n_genes / len(_SPLICING)] if usa_mode else [n_genes]}
        return all(len(frame) in allowed[axis] for axis, frame in frames.items())

    ways: list[Orientation] = [given] if given else ["rows", "columns"]
    ways = list(filter(fits, ways))
    size = f"{header.shape[0]:,} rows and {header.shape[1]:,} columns"
    if not ways:
        counts = " and ".join(
            f"{files[axis]} names {len(frame):,} {_NOUNS[axis]}s" for axis, frame in frames.items()
        )
        remedy = f"Check --cells-in {given}, or name" if given else "Name"
        raise DataError(
            f"{header.file} has {size}, but {counts}. {remedy} the right files with --cell-labels and --gene-labels."
        )
    if len(ways) == 1:
        return ways[0]
    if str(files["obs"]).removesuffix(".gz").endswith((".barcodes.txt", "_rows.txt", "cell_metadata.csv")):
        return "rows"  # kallisto, alevin-fry and Parse
    if "metadata_json" in header.comments or plain_name(header.file) == "matrix.mtx":
        return "columns"  # Cell Ranger and STARsolo
    raise DataError(
        f"{header.file} has {size}, so either could be the cells. Give --cells-in rows or columns."
    )


def _numbered(header: _Header, axis: Axis, length: int) -> Frame:
    noun = _NOUNS[axis]
    if length > max(_MAX_UNNAMED, header.entries):
        raise DataError(
            f"{header.file} claims {length:,} {noun}s for {header.entries:,} entries. "
            f"If that is right, name them with --{noun}-labels."
        )
    log.warning(f"Found no file of {noun} names beside {header.file}, so the {noun}s are numbered from 0.")
    return Frame.numbered(length)


def _splicing_genes(features: Frame, n_columns: int) -> Frame | None:
    """The genes, if the matrix has three columns for each, as in alevin-fry's USA mode."""
    if len(features) < n_columns:  # early versions list each gene once
        return features
    names = features.names[: n_columns // len(_SPLICING)]
    if not features.names[-1].endswith("-A"):
        return None
    expected = np.concatenate([names + suffix for suffix in _SPLICING.values()])
    return features.take(np.arange(len(names))) if np.array_equal(features.names, expected) else None


def _read_entries(header: _Header, stream: IO[bytes], threads: int) -> Iterator[tuple[Array, Array, Array]]:
    """Rows and columns, from 0, and values, a chunk at a time."""
    seen = 0
    for places, values in threaded(partial(_parse_chunk, header), _chunks(stream, header.lines + 1), threads):
        seen += len(values)
        if seen > header.entries:
            break
        if header.width == 1:  # column by column, zeros and all
            kept = np.flatnonzero(values)
            places = np.array(np.divmod(kept + (seen - len(values)), header.shape[0])[::-1], np.int32)
            values = values[kept]
        yield places[0], places[1], values
    if seen != header.entries:
        raise DataError(
            f"{header.file} promises {header.entries:,} entries on line {header.lines} and holds "
            f"{'more' if seen > header.entries else f'{seen:,}'}. It is damaged or cut short: copy or export it again."
        )


def _chunks(stream: IO[bytes], line: int) -> Iterator[tuple[int, bytes]]:
    while text := stream.read(CHUNK_BYTES) + stream.readline(2**20):
        yield line, text
        line += int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def _parse_chunk(header: _Header, chunk: tuple[int, bytes]) -> tuple[list[Array], Array]:
    first_line, text = chunk

    def refusal(row: int, fault: str) -> DataError:
        line = text.split(b"\n")[row].decode(errors="replace").strip()
        return DataError(
            f"{header.file}, line {first_line + row:,}: {quoted(line)} {fault}. "
            "The file is damaged or cut short: copy or export it again."
        )

    try:
        fields = parse_numbers(text, header.width, WHITESPACE)
    except BadLine as bad:
        raise refusal(bad.row, f"is not {_LINE_CONTENT[header.width]}") from None
    places = []
    for axis, length in enumerate(header.shape if header.width > 1 else ()):
        with np.errstate(invalid="ignore"):
            place = fields[:, axis].astype(np.int32)
        wrong = (place != fields[:, axis]) | (place < 1) | (place > length)
        if wrong.any():
            fault = f"has a {('row', 'column')[axis]} that is not one of 1 to {length:,}"
            raise refusal(line_of_row(text, int(wrong.argmax())), fault)
        places.append(place - 1)
    return places, np.ones(len(fields), np.float32) if header.width == 2 else compact(fields[:, -1].copy())
