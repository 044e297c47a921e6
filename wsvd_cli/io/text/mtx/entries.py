"""The Matrix Market format, read strictly and a chunk at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, NamedTuple

import numpy as np

from wsvd_cli.engine.pool import threaded
from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError
from wsvd_cli.io.assembly import compact
from wsvd_cli.io.checks import MAX_CELLS
from wsvd_cli.io.failures import quoted
from wsvd_cli.io.text.files import WHITESPACE, File
from wsvd_cli.io.text.scanner import BadLine, line_of_row, parse_counts, parse_numbers

CHUNK_BYTES = 2**20
_LINE_CONTENT = {1: "one value", 2: "a row and a column", 3: "a row, a column and a value"}


@dataclass(frozen=True)
class Header:
    """What the lines above the entries say."""

    file: File
    shape: tuple[int, int]
    entries: int
    width: int  # the fields on a line: 3, or 2 for a pattern, or 1 for a dense array
    lines: int
    comments: str


def read_header(file: File, stream: IO[bytes]) -> Header:
    """Read up to the first entry. The type that the banner gives the values is not trusted."""
    lines = (
        line.decode("utf-8-sig", "replace").strip() for line in iter(partial(stream.readline, 2**20), b"")
    )
    banner = next(lines, "")
    words = banner.lower().split()
    if len(words) < 5 or words[0].lstrip("%") != "matrixmarket":
        raise DataError(
            f"{file} starts with {quoted(banner)}, not a %%MatrixMarket line. Copy or export it again."
        )
    if words[2] not in ("coordinate", "array") or words[3] == "complex" or words[4] != "general":
        raise DataError(f"{file} holds a {' '.join(words[2:5])} matrix. Save it as coordinate real general.")
    width = 1 if words[2] == "array" else 2 if words[3] == "pattern" else 3
    comments = []
    while (line := next(lines, None)) is not None and line[:1] in ("%", ""):
        comments.append(line)
    sizes = _sizes(file, line or "", len(comments) + 2, 2 if width == 1 else 3)
    shape = sizes[0], sizes[1]
    entries = shape[0] * shape[1] if width == 1 else sizes[2]
    return Header(file, shape, entries, width, len(comments) + 2, " ".join(comments))


def _sizes(file: File, line: str, number: int, count: int) -> list[int]:
    try:
        (sizes,) = parse_numbers(line.encode(), count, WHITESPACE).tolist()
    except BadLine, ValueError:
        sizes = [-1.0]
    if not all(size >= 0 and size.is_integer() for size in sizes):
        raise DataError(
            f"{file}, line {number}: {quoted(line)} is not the size of a matrix. Copy or export it again."
        )
    if max(sizes[:2]) > MAX_CELLS:
        raise DataError(
            f"{file}, line {number}: {quoted(line)} claims more than the limit of {MAX_CELLS:,} rows or "
            "columns. Check that the file is not damaged."
        )
    return [int(size) for size in sizes]


def read_entries(header: Header, stream: IO[bytes], threads: int) -> Iterator[tuple[Array, Array, Array]]:
    """Rows and columns, from 0, and values, a chunk at a time."""
    seen, line = 0, header.lines + 1
    chunks = iter(lambda: stream.read(CHUNK_BYTES) + stream.readline(2**20), b"")
    for parsed in threaded(partial(_parse_chunk, header), chunks, threads):
        if isinstance(parsed, _Fault):
            raise DataError(
                f"{header.file}, line {line + parsed.row:,}: {parsed.what}. "
                "The file is damaged or cut short: copy or export it again."
            )
        places, values, line = parsed.places, parsed.values, line + parsed.lines
        seen += len(values)
        if seen > header.entries:
            break
        if header.width == 1:  # column by column, zeros and all
            kept = np.flatnonzero(values)
            columns, rows = np.divmod(kept + (seen - len(values)), header.shape[0])
            places = [rows.astype(np.int32), columns.astype(np.int32)]
            values = values[kept]
        yield places[0], places[1], values
    if seen != header.entries:
        raise DataError(
            f"{header.file} promises {header.entries:,} entries on line {header.lines} and holds "
            f"{'more' if seen > header.entries else f'{seen:,}'}. "
            "It is damaged or cut short: copy or export it again."
        )


class _Chunk(NamedTuple):
    places: list[Array]
    values: Array
    lines: int


class _Fault(NamedTuple):
    row: int  # within its chunk, whose own place is known only once those before it are read
    what: str


def _parse_chunk(header: Header, text: bytes) -> _Chunk | _Fault:
    def fault(row: int, what: str) -> _Fault:
        return _Fault(row, f"{quoted(text.split(b'\n')[row].decode(errors='replace').strip())} {what}")

    if header.width == 3 and (counts := parse_counts(text, header.shape)):
        return _Chunk([counts[0], counts[1]], counts[2], len(counts[2]))
    try:
        fields = parse_numbers(text, header.width, WHITESPACE)
    except BadLine as bad:
        return fault(bad.row, f"is not {_LINE_CONTENT[header.width]}")
    places = []
    for axis, length in enumerate(header.shape if header.width > 1 else ()):
        with np.errstate(invalid="ignore"):
            place = fields[:, axis].astype(np.int32)
        wrong = (place != fields[:, axis]) | (place < 1) | (place > length)
        if wrong.any():
            what = f"has a {('row', 'column')[axis]} that is not one of 1 to {length:,}"
            return fault(line_of_row(text, int(wrong.argmax())), what)
        places.append(place - 1)
    values = np.ones(len(fields), np.float32) if header.width == 2 else compact(fields[:, -1].copy())
    return _Chunk(places, values, int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n"))))
