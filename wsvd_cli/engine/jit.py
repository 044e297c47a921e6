"""The one way that kernels are compiled."""

import threading
from collections.abc import Callable, Hashable
from functools import cache, partial, wraps
from typing import Any, cast

import numba
import numba.extending
import numpy as np

from wsvd_cli.engine.cache import compiled, config, source_stamp

COMPILED = not config.DISABLE_JIT

# Enough freedom to vectorise sums, while NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz", "arcp"}}

_compiling = threading.Lock()


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a serial function that releases the GIL, on its first call, and keep it between runs.

    It is called from Python alone, with all of its arguments, by position.
    """
    if not COMPILED:
        return function
    versions: dict[Hashable, Any] = {}
    stamp = source_stamp(function.__module__)  # now, as the files may be replaced before the first call
    for_types = cache(partial(compiled, function, stamp, nogil=True, **_OPTIONS))

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if (kind := _kind(arguments)) not in versions:
            with _compiling:
                versions[kind] = for_types(tuple(map(numba.typeof, arguments)))
        return versions[kind](*arguments)

    return cast(Function, call)


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels and other helpers call a function."""
    return cast(Function, numba.extending.register_jitable(forceinline=True, **_OPTIONS)(function))


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Declare a function that writes its own LLVM code. Kernels call it without its first argument."""
    return numba.extending.intrinsic(prefer_literal=True)(function)


def _kind(value: Any) -> Hashable:
    """What settles a value's numba type. `numba.typeof` is too slow to run at every call."""
    if isinstance(value, np.ndarray):
        flags = value.flags
        return value.dtype, value.ndim, flags.c_contiguous, flags.f_contiguous, flags.writeable
    items = tuple(map(_kind, value)) if isinstance(value, tuple) else ()
    return cast(Hashable, type(value)), items
