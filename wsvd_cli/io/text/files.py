"""Text files, compressed or not, in a folder or a zip archive."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from isal.igzip import IGzipFile

from wsvd_cli.io.failures import reading
from wsvd_cli.io.ledger import note_read

type File = Path | zipfile.Path

WHITESPACE = " "
"""As a separator, any run of spaces and tabs."""

_ZSTD_MARKS = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # the second starts what pzstd writes


@contextmanager
def open_bytes(file: File) -> Iterator[IO[bytes]]:
    """The file's content. Browsers unpack downloads and keep their names, so the first bytes decide."""
    stream: Any
    if isinstance(file, Path):
        note_read(file)
    with reading(file), file.open("rb") as stream:
        if stream.peek(2).startswith(b"\x1f\x8b"):
            stream = IGzipFile(fileobj=stream)
        elif stream.peek(4)[:4] in _ZSTD_MARKS:
            stream = zstd.open(stream)
        yield stream


@contextmanager
def open_text(file: File) -> Iterator[IO[str]]:
    """The file as UTF-8 text, without a byte-order mark, and with every line ending turned into a newline."""
    with open_bytes(file) as stream, io.TextIOWrapper(stream, encoding="utf-8-sig") as text:
        yield text


def split_fields(line: str, separator: str) -> list[str]:
    """The fields of one record, unquoted. Spaces round an unquoted field are not part of it."""
    line = line.rstrip("\n")
    if '"' not in line:
        return line.split() if separator == WHITESPACE else [field.strip() for field in line.split(separator)]
    if separator == WHITESPACE:
        line = line.strip().replace("\t", " ")
    if len(line) > csv.field_size_limit():  # as MaxQuant's lists of spectra can be
        csv.field_size_limit(len(line))
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(error) from error


def plain_name(file: File) -> str:
    """The file's name in lower case, without .gz or .zst."""
    return re.sub(r"\.(gz|zst)$", "", file.name.lower())
