"""Opening an HDF5 file or a zarr store."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py

from wsvd_cli.errors import DataError
from wsvd_cli.io.failures import reading


@contextmanager
def open_for_writing(path: Path, *, existing: bool = False) -> Iterator[h5py.File]:
    """Open a file that nobody else knows of yet, so needs no lock.

    HDF5 crashes after it fails to write an array's buffer on closing it, as it would on a full disk. With
    no buffers, the write itself fails, with an ordinary error.
    """
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_file_locking(False, False)
    access.set_sieve_buf_size(0)
    access.set_cache(0, 0, 0, 0.0)
    access.set_libver_bounds(h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_LATEST)
    name = bytes(path)
    file = h5py.File(
        h5py.h5f.open(name, h5py.h5f.ACC_RDWR, access) if existing else h5py.h5f.create(name, fapl=access)
    )
    try:
        yield file
        file.flush()
    except BaseException:
        with suppress(Exception):  # or the failure to close would hide its cause
            file.close()
        raise
    file.close()


class Store:
    """A tree of arrays, opened on first use. It pickles as its path, so that workers open it themselves."""

    def __init__(self, path: Path, name: str, root: Any = None, prefix: str = "") -> None:
        self.path = path.absolute()
        self.name = name
        self.prefix = prefix  # the group that serves as the top
        self._stamp = self._current_stamp()
        self._root = root
        self._lock = threading.Lock()

    def __getstate__(self) -> tuple[Any, ...]:
        return self.path, self.name, self.prefix, self._stamp

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.path, self.name, self.prefix, self._stamp = state
        self._root, self._lock = None, threading.Lock()

    @property
    def root(self) -> Any:
        """The top group, of h5py or of zarr."""
        with self._lock, reading(self.name):
            if self._root is None:
                self.check_unchanged()
                self._root = _open_root(self.path)
            return self._root[self.prefix] if self.prefix else self._root

    def check_unchanged(self) -> None:
        """Refuse to mix two versions of a file that another program has written meanwhile."""
        if self._current_stamp() != self._stamp:
            raise DataError(
                f"{self.name} changed while it was being used. Run again once nothing writes to it."
            )

    def close(self) -> None:
        if isinstance(self._root, h5py.File):
            self._root.close()
        self._root = None

    def _current_stamp(self) -> tuple[int, int] | None:
        with reading(self.name):
            status = self.path.stat()
        return None if self.path.is_dir() else (status.st_size, status.st_mtime_ns)


def _open_root(path: Path) -> Any:
    if path.is_dir():
        import zarr

        return zarr.open_group(path, mode="r", use_consolidated=False)  # a summary that may be out of date
    try:
        return h5py.File(path, locking=False)  # network disks may have no locks
    except OSError as error:
        if "locking" not in str(error):
            raise
        return h5py.File(path)  # this process has it open already, with locks, and HDF5 allows no mix
