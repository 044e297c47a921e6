"""Labelled tables of numbers, written as CSV."""

import gzip
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.io.atomic import atomic

_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")


def write_csv(path: Path, header: Sequence[str], labels: Iterable[object], values: Array) -> None:
    """Write a row for each label. `header` names the column of labels, then each column of `values`."""
    write_rows(path, header, labels, np.asarray(values).reshape(len(values), len(header) - 1))


def write_rows(path: Path, header: Iterable[str], labels: Iterable[object], rows: Iterable[Array]) -> None:
    """`write_csv` for rows that arrive one by one. A name ending in .tsv gets tabs, and in .gz gzip.

    Numbers have the fewest digits that read back exactly, and a missing one is an empty field.
    """
    name = path.name.lower()
    separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
    with atomic(path) as temporary, _open_text(temporary, name.endswith(".gz")) as file:
        file.write(separator.join(map(_text_field, header)) + "\n")
        for label, row in zip(labels, rows, strict=True):
            file.write(separator.join([_text_field(label), *_number_fields(row)]) + "\n")


@contextmanager
def _open_text(path: Path, compressed: bool) -> Iterator[TextIO]:
    with path.open("wb") as file:
        stream: Any = gzip.GzipFile("", "wb", 1, file, mtime=0) if compressed else file  # no name, no date
        with io.TextIOWrapper(stream, encoding="utf-8", newline="") as text:
            yield text


def _text_field(label: object) -> str:
    """A label that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = f"'{label}" if _FORMULA.match(str(label)) else str(label)
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n#]|^\s|\s$', text) else text


def _number_fields(row: Array) -> list[str]:
    fields = list(map(repr, row.tolist())) if row.dtype == np.float64 else row.astype(str).tolist()
    if row.dtype.kind == "f":
        for column in np.flatnonzero(np.isnan(row)):
            fields[column] = ""
    return fields
