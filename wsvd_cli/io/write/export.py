"""Labelled tables of numbers, written as CSV."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from isal.igzip import IGzipFile

from wsvd_cli.engine.source import Array
from wsvd_cli.io.write.atomic import atomic

_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n#]|^\s|\s$')


def write_csv(path: Path, header: Iterable[str], labels: Iterable[object], rows: Iterable[Array]) -> None:
    """Write a row for each label. `header` names the column of labels, then each column of numbers.

    A name ending in .tsv gets tabs, and in .gz gzip. Numbers have the fewest digits that read back exactly,
    and a missing one is an empty field.
    """
    name = path.name.lower()
    separator = b"\t" if name.removesuffix(".gz").endswith(".tsv") else b","
    with atomic(path) as temporary, _open(temporary, name.endswith(".gz")) as file:
        file.write(separator.join(map(_text_field, header)) + b"\n")
        for label, row in zip(labels, rows, strict=True):
            file.write(_text_field(label) + separator + _numbers(row).replace(b",", separator) + b"\n")


@contextmanager
def _open(path: Path, compressed: bool) -> Iterator[Any]:
    with path.open("wb") as file, IGzipFile("", "wb", 1, file, mtime=0) if compressed else file as stream:
        yield stream  # gzip's header gets no name and no date


def _text_field(label: object) -> bytes:
    """A label that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = f"'{label}" if _FORMULA.match(str(label)) else str(label)
    return ('"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text).encode()


def _numbers(row: Array) -> bytes:
    """The numbers between commas, as in JSON, which has null for all that are not finite."""
    text = orjson.dumps(np.ascontiguousarray(row), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    if b"null" not in text:
        return text
    fields = text.split(b",")
    for column in np.flatnonzero(~np.isfinite(row)):
        fields[column] = b"" if np.isnan(row[column]) else str(row[column]).encode()
    return b",".join(fields)
