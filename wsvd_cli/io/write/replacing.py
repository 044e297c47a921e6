"""When a table may take the place of a file that is there already."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import numpy as np

from wsvd_cli.engine.source import Array, RowSource, dense
from wsvd_cli.errors import DataError, UsageError
from wsvd_cli.io.dataset import Dataset
from wsvd_cli.io.ledger import keeping_ledger
from wsvd_cli.io.text.files import open_text
from wsvd_cli.io.write.atomic import check_output


def check_unnamed_output(path: Path, is_ours: bool) -> None:
    """An output whose name the user did not give may replace only what an earlier run wrote."""
    check_output(path)
    if path.is_symlink() or (path.exists() and not is_ours):
        raise UsageError(
            f"Cannot write {path}: a file of that name is there, and is not known to be an earlier output. "
            "Move it, or choose another -o."
        )


def header_line(path: Path) -> str | None:
    """A table's first line; None if there is no such table."""
    if path.is_file():
        with suppress(DataError), keeping_ledger(), open_text(path) as text:  # a look, apart from the run
            return text.readline().rstrip("\n")
    return None


def refuse_in_place(path: Path, lost: str) -> NoReturn:
    raise UsageError(f"Cannot write {path}: it is the input, and {lost} would be lost. Choose another name.")


def check_bare_table(dataset: Dataset, path: Path) -> None:
    """Refuse to write over a table that holds more than names and values."""
    if annotations := [*dataset.keys("obs"), *dataset.keys("var")]:
        refuse_in_place(path, f"its annotation {annotations[0]!r}")
    with open_text(path) as text:
        filled = sum(bool(line.strip(",;|\t \n")) for line in text)
    if filled != 1 + dataset.shape[dataset.cells_in == "columns"]:
        refuse_in_place(path, "its lines outside the table")


def keeping_values(chunks: Iterable[Array], observed: RowSource, path: Path) -> Iterator[Array]:
    """The chunks, as long as they hold the observed values. A zero may have marked a gap."""
    start = 0
    for chunk in chunks:
        old = dense(observed.read(start, start + len(chunk)))
        if not (np.isclose(chunk, old, rtol=1e-7, atol=0) | np.isnan(old) | (old == 0)).all():
            refuse_in_place(path, "its observed values")
        start += len(chunk)
        yield chunk
