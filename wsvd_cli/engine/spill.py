"""Objects set aside in a scratch file, to be read back as often as needed."""

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.errors import WsvdError


class SpillFile:
    """Safe to use from several threads. The file has no name, so it goes even if the process is killed.

    It is read and not mapped, because mapped pages count as resident memory.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def put(self, value: Any) -> Callable[[], Any]:
        """Write `value`, and return a function that reads a copy of it. Arrays go straight to the file."""
        buffers: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        try:
            with self._lock:
                extents = [self._append(part) for part in (memoryview(outline), *(b.raw() for b in buffers))]
        except OSError as error:
            raise WsvdError(
                f"Cannot write scratch data in {self._folder or tempfile.gettempdir()}: {error.strerror}. "
                "Choose a folder with room by --scratch, or raise --memory."
            ) from error
        return partial(self._get, extents)

    def _append(self, data: memoryview) -> tuple[int, int]:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        offset, done = self._file.seek(0, os.SEEK_END), 0
        while done < len(data):
            done += self._file.write(data[done:])
        return offset, done

    def _get(self, extents: list[tuple[int, int]]) -> Any:
        outline, *buffers = (self._read(*extent).data for extent in extents)
        return pickle.loads(outline, buffers=buffers)

    def _read(self, offset: int, size: int) -> Array:
        data, done = np.empty(size, np.uint8), 0
        while done < size:
            done += self._read_into(data[done:].data, offset + done)
        return data

    def _read_into(self, buffer: memoryview, offset: int) -> int:
        assert self._file is not None
        if preadv := getattr(os, "preadv", None):  # threads need not take turns; Windows has none
            return preadv(self._file.fileno(), [buffer], offset)
        with self._lock:
            self._file.seek(offset)
            return os.readinto(self._file.fileno(), buffer)
