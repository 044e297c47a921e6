"""numba's disk cache, made to serve read-only installs too."""

from contextlib import suppress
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

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)
