"""Compiled kernels, kept between runs.

numba's own cache misses edits to a kernel's helpers, reads only where it can write, and trusts damaged
files. So numba is given a temporary folder, and what it saves there is kept as a zip file, which has
checksums and is replaced whole.
"""

import re
import sys
import tempfile
import uuid
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba

config: Any = numba.config  # its settings are made at run time, so mypy cannot see them

_IMPORT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)


def source_stamp(module: str) -> bytes:
    """A checksum of all the source that a module's kernels can draw on."""
    return b"%08x" % zlib.crc32(b"".join(sorted(map(_source, _imported_by(module)))))


def compiled(function: Any, stamp: bytes, types: tuple[Any, ...], **options: Any) -> Any:
    """`function` for arguments of these numba types. For one thread at a time."""
    target = (types, sys.implementation.cache_tag, numba.__version__, _processor())
    name = f"{function.__module__}.{function.__name__}-{zlib.crc32(repr(target).encode()):08x}.zip"
    places = [folder / name for folder in _folders(function)]
    try:
        with tempfile.TemporaryDirectory(prefix="wsvd-") as scratch:
            dispatcher = _caching_in(scratch, function, options)
            folder = Path(dispatcher.stats.cache_path)
            found = any(_unpack(place, stamp, folder) for place in places)
            dispatcher.compile(types)
            if not found or dispatcher.stats.cache_misses:
                any(_pack(folder, stamp, place) for place in places)
    except OSError:  # no room for temporary files
        return numba.njit(types, **options)(function)
    dispatcher.disable_compile()
    return dispatcher


def _folders(function: Callable[..., Any]) -> list[Path]:
    """Where kernels are looked for, and saved in the first that is writable."""
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR, "wsvd")]
    from platformdirs import user_cache_path

    return [Path(function.__code__.co_filename).with_name("__pycache__"), user_cache_path("wsvd")]


@cache
def _processor() -> tuple[str, str]:
    name, features = config.CPU_NAME or llvmlite.binding.get_host_cpu_name(), config.CPU_FEATURES
    return name, llvmlite.binding.get_host_cpu_features().flatten() if features is None else features


def _imported_by(module: str) -> set[str]:
    """A module, and those of its package that it imports at the top, directly or not."""
    package, found = module.partition(".")[0], [module]
    for importer in found:
        for parent, names in _IMPORT.findall(_source(importer).decode()):
            named = {parent, *(f"{parent}.{name}".lstrip(".") for name in re.findall(r"[\w.]+", names))}
            ours = {name for name in named if name.startswith(f"{package}.") and name in sys.modules}
            found += ours.difference(found)
    return set(found)


@cache
def _source(module: str) -> bytes:
    return Path(str(sys.modules[module].__file__)).read_bytes()


def _caching_in(folder: str, function: Callable[..., Any], options: dict[str, Any]) -> Any:
    usual, config.CACHE_DIR = config.CACHE_DIR, folder
    try:
        return numba.njit(cache=True, **options)(function)
    finally:
        config.CACHE_DIR = usual


def _unpack(place: Path, stamp: bytes, folder: Path) -> bool:
    """Whether `place` was there, whole and up to date."""
    with suppress(Exception), zipfile.ZipFile(place) as archive:  # damage raises errors of many kinds
        if archive.comment == stamp and archive.testzip() is None:
            archive.extractall(folder)
            return True
    return False


def _pack(folder: Path, stamp: bytes, place: Path) -> bool:
    """Whether `place` could be written."""
    partial = place.with_suffix(f".{uuid.uuid4().hex[:8]}")
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(partial, "w") as archive:
            archive.comment = stamp
            for path in folder.iterdir():
                archive.write(path, path.name)
        partial.replace(place)
    except OSError:
        return False
    finally:
        with suppress(OSError):
            partial.unlink()
    return True
