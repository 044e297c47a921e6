"""Reading part of a stored vector, with gzip chunks inflated on several threads."""

from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from wsvd_cli.engine.pool import threaded
from wsvd_cli.engine.source import Array

_DEFLATE, _SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE
_TASK_BYTES = 2**22


def read_span(array: Any, start: int, stop: int, threads: int = 1) -> Array:
    """`array[start:stop]`. HDF5 inflates on one thread under a global lock, so gzip chunks bypass it."""
    if start == stop or not _is_gzip_vector(array):
        return np.asarray(array[start:stop])
    (length,), dtype, shuffled = array.chunks, array.dtype, array.shuffle
    first = start // length
    chunks = np.empty((-(-stop // length) - first, length), dtype)
    step = max(1, _TASK_BYTES // chunks[0].nbytes)

    def inflate(at: int) -> None:
        targets = chunks[at : at + step]
        for number, target in enumerate(targets, first + at):
            try:
                skipped_filters, packed = array.id.read_direct_chunk((number * length,))
            except RuntimeError, OSError:  # a chunk that was never written has no bytes
                skipped_filters = True
            if skipped_filters:
                plain = array[number * length : (number + 1) * length]
                target[: len(plain)] = plain
            else:
                _unpack(isal_zlib.decompress(packed, bufsize=target.nbytes), target, shuffled)

    list(threaded(inflate, range(0, len(chunks), step), threads))
    return chunks.reshape(-1)[start - first * length : stop - first * length]


def _unpack(inflated: bytes, target: Array, shuffled: bool) -> None:
    source, target_bytes = np.frombuffer(inflated, np.uint8), target.view(np.uint8)
    if not shuffled:
        target_bytes[:] = source
        return
    for byte, plane in enumerate(source.reshape(target.itemsize, -1)):
        target_bytes[byte :: target.itemsize] = plane


def _is_gzip_vector(array: Any) -> bool:
    if not isinstance(array, h5py.Dataset) or array.ndim != 1 or array.dtype.kind not in "iuf":
        return False
    layout = array.id.get_create_plist()
    filters = [layout.get_filter(number)[0] for number in range(layout.get_nfilters())]
    return filters in ([_DEFLATE], [_SHUFFLE, _DEFLATE])
