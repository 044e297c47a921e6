"""Outputs that appear whole or not at all."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from wsvd_cli.errors import UsageError, WsvdError
from wsvd_cli.io.failures import writing
from wsvd_cli.io.ledger import note_written, was_read


def check_output(path: Path, needed_bytes: int = 0) -> None:
    """Refuse, before any work is done, an output that could not or must not be written."""
    target = Path(os.path.realpath(path))
    with writing(path):
        if not stat.S_ISDIR(_mode(target.parent)):
            raise UsageError(
                f"Cannot write {path}: the folder {target.parent} does not exist. Create it first."
            )
        if (mode := _mode(target)) and not stat.S_ISREG(mode):
            raise UsageError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
        note_written(path)
        if mode and not os.access(target, os.W_OK):
            raise UsageError(f"Cannot write {path}: it is read-only. Choose another name.")
        with temporary_sibling(target) as probe:
            probe.touch()
        free = shutil.disk_usage(target.parent).free
    if needed_bytes > free:
        raise WsvdError(
            f"{path} needs {needed_bytes / 1e6:,.0f} MB, and its disk has {free / 1e6:,.0f} MB free. "
            "Free some space, or write to another disk."
        )


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Give a new name beside `path`. The file written there replaces `path`, or on failure is removed."""
    note_written(path)
    target = Path(os.path.realpath(path))  # write through a symbolic link, not over it
    with writing(path), temporary_sibling(target) as temporary:
        yield temporary
        if was_read(target):
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())  # or a power cut could lose the input, in both its versions
        if _mode(target):
            shutil.copymode(target, temporary)
        temporary.replace(target)


def _mode(path: Path) -> int:
    """0 if nothing is there. `Path.exists` would say the same of a name too long, or a loop of links."""
    try:
        return path.stat().st_mode
    except FileNotFoundError, NotADirectoryError:
        return 0


@contextmanager
def temporary_sibling(target: Path) -> Iterator[Path]:
    """A hidden name beside `target`, under which nothing is left at the end."""
    temporary = target.with_name(f".{target.name[:50]}.{uuid4().hex[:12]}.tmp")
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)
