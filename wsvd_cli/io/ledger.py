"""The files that a run reads and writes, so that it never replaces one that it reads.

Readers call `note_read` and writers `note_written`. Whichever comes second raises.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from wsvd_cli.errors import UsageError

INPUT = "the input"

type _Identity = tuple[int, int] | str


@dataclass
class _Ledger:
    read: dict[_Identity, list[str]] = field(default_factory=dict)  # with what each is to the run
    written: set[Path] = field(default_factory=set)

    def check(self, output: Path) -> None:
        if not output.exists():
            return
        for place in (output, *Path(os.path.realpath(output)).parents):
            if roles := self.read.get(_identity(place)):
                part = "" if place is output else "part of "
                raise UsageError(f"Cannot write {output}: it is {part}{roles[-1]}. Choose another name.")


_current: ContextVar[_Ledger | None] = ContextVar("ledger", default=None)


@contextmanager
def keeping_ledger() -> Iterator[None]:
    """Enclose one run. Outside it nothing is noted."""
    with _current.set(_Ledger()):
        yield


def note_read(path: Path, role: str | None = None) -> None:
    """Protect a file, or all in a folder. Without a `role`, a file that was noted before keeps its own."""
    if (ledger := _current.get()) is None:
        return
    if role or _identity(path) not in ledger.read:
        ledger.read.setdefault(_identity(path), []).append(role or f"{path}, which this run reads")
        for output in tuple(ledger.written):
            ledger.check(output)


def note_written(path: Path) -> None:
    """Refuse an output that is read, or that is another output under a second name."""
    if (ledger := _current.get()) is None:
        return
    ledger.check(path)
    for other in ledger.written - {path}:
        if same_file(other, path):
            raise UsageError(f"Cannot write {path}: it is the same file as {other}. Choose another name.")
    ledger.written.add(path)


def release_input(path: Path) -> None:
    """Let the only input be replaced, unless it has a second part in the run."""
    if (ledger := _current.get()) and INPUT in (roles := ledger.read.get(_identity(path), [])):
        roles.remove(INPUT)


def was_read(path: Path) -> bool:
    ledger = _current.get()
    return ledger is not None and _identity(path) in ledger.read


def same_file(one: Path, other: Path) -> bool:
    """Whether two names lead to one file, through links or not. It need not exist yet."""
    return _identity(one) == _identity(other)


def _identity(path: Path) -> _Identity:
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
