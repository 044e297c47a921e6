"""The one way that kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numba.extending

from wsvd_cli.engine.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

COMPILED = not numba.config.DISABLE_JIT  # type: ignore[attr-defined]

_njit: Any = numba.njit  # its type stubs leave out the wrapper options

# Enough freedom to vectorise sums, while NaN and infinity keep their meaning. Without numba's runtime,
# a kernel cannot allocate, but it is spared counting the references to its arrays.
_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a serial function that releases the GIL, cached on disk where a folder is writable.

    The cache notices edits to the kernel's own folder and to `engine`, so its helpers must be in those.
    """
    compiled = _njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no writable folder: compile in every process
        compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, _njit(**options, **_OPTIONS)(function))


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Declare a function that writes its own LLVM code. Kernels call it without its first argument."""
    return numba.extending.intrinsic(prefer_literal=True)(function)
