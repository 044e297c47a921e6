"""numba's disk cache, made to serve read-only installs, and to notice edits beyond a kernel's own file."""

import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching


class _Precompiled(caching.InTreeCacheLocator):
    """The kernels that `wsvd compile` left beside the source. numba itself reads only where it can write."""

    def ensure_cache_path(self) -> None:
        if not any(Path(self.get_cache_path()).glob("*.nbi")):
            raise FileNotFoundError


class _Locating(caching.CompileResultCacheImpl):
    _locator_classes = [  # noqa: RUF012  (numba's own attribute)
        caching.UserProvidedCacheLocator,
        caching.InTreeCacheLocator,
        _Precompiled,
        caching.UserWideCacheLocator,
    ]


class KernelCache(caching.FunctionCache):
    """Raises RuntimeError if there is no folder to use. Failing to save only costs time later."""

    _impl_class = _Locating

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        folders = Path(self._py_func.__code__.co_filename).parent, Path(__file__).parent
        return super()._index_key(sig, codegen), *map(_checksum, folders)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


@cache
def _checksum(folder: Path) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py"))))
