"""A table's text as numbered records."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO, NamedTuple

from wsvd_cli.errors import DataError

MAX_LINE = 2**28
BATCH_CHARACTERS = 2**20
_MAX_LINES_IN_QUOTES = 20
_BLANK = re.compile(r'[\s,;|"\x1a]*\Z')
_REMARK = re.compile(r"#([^,;\t| ]*|[# ][^,;\t|]*[\s,;|]*)\Z")
_OPENING_QUOTE = r'(^|[,;\t| ])"'


class Line(NamedTuple):
    """A record and the number, from 1, of the line on which it starts."""

    number: int
    text: str

    @property
    def is_remark(self) -> bool:
        """Whether this is a comment, rather than a row whose name starts with #."""
        return self.text[0] == "#" and bool(_REMARK.match(self.text))


def read_lines(name: str, stream: IO[str]) -> Iterator[Line]:
    """The lines that hold something, joined where a line break lies within quotes."""
    lines = enumerate(iter(partial(stream.readline, MAX_LINE), ""), 1)
    for number, text in lines:
        if len(text) == MAX_LINE or "\0" in text:
            fault = "holds binary data" if "\0" in text else f"is over the limit of {MAX_LINE:,} characters"
            raise DataError(
                f"{name}, line {number:,} {fault}. Give a table in UTF-8, or an h5ad, h5 or mtx file."
            )
        joined = 0
        while '"' in text and _has_open_quote(text):
            _, following = next(lines, (0, ""))
            if not following or (joined := joined + 1) > _MAX_LINES_IN_QUOTES:
                raise DataError(
                    f"{name}, line {number:,}: a quotation mark is never closed. Close or remove it."
                )
            text += following
        if not _BLANK.match(text):
            yield Line(number, text)


def batches(lines: Iterable[Line]) -> Iterator[list[Line]]:
    """The records in lists of about one size in characters."""
    batch, size = [], 0
    for line in lines:
        batch.append(line)
        size += len(line.text)
        if size >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _has_open_quote(text: str) -> bool:
    """Only a mark that starts a field opens a quotation. One within a name, as in 5", is text."""
    if not text.count('"', 0, text.rfind('"') + 1) % 2 or text.startswith("#"):
        return False
    return bool(re.search(_OPENING_QUOTE, re.sub(_OPENING_QUOTE + '(?:[^"]|"")*+"', "_", text)))
