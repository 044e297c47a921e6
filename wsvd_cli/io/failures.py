"""What libraries raise over a bad file or a full disk, retold as the errors that users see."""

import os
import re
import traceback
import zlib
from collections.abc import Iterator, Sequence
from compression.zstd import ZstdError
from contextlib import contextmanager
from typing import Any
from zipfile import BadZipFile

from isal.isal_zlib import error as InflateError

from wsvd_cli.errors import DataError, WsvdError

_DAMAGE: tuple[Any, ...] = (
    *(OSError, EOFError, RuntimeError, ValueError, LookupError, TypeError, AttributeError, OverflowError),
    *(BadZipFile, InflateError, ZstdError, zlib.error),
)


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Blame the file called `name` for what goes wrong inside."""
    try:
        yield
    except WsvdError:
        raise
    except UnicodeDecodeError as error:
        raise DataError(
            f"{name} is not UTF-8 text: it holds the byte 0x{error.object[error.start]:02x}. "
            'Save it as UTF-8 ("CSV UTF-8" in a spreadsheet).'
        ) from error
    except (FileNotFoundError, PermissionError) as error:
        raise DataError(f"Cannot read {name}: {_cause(error)}.") from error
    except _DAMAGE as error:
        if _is_our_bug(error):
            raise
        if re.search(r"can't open directory|find plugin|filter .* not registered", str(error)):
            raise DataError(
                f"{name} is compressed with an HDF5 plug-in, such as zstd or blosc. "
                "Point HDF5_PLUGIN_PATH at the plug-ins, or save the file again with gzip."
            ) from error
        raise DataError(
            f"{name} is damaged or cut short ({_cause(error)}). Copy or export it again."
        ) from error


@contextmanager
def writing(name: object) -> Iterator[None]:
    """Report a failure to write `name`. h5py raises those as errors of many kinds, with a number inside."""
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, WsvdError) or not (isinstance(error, OSError) or _error_number(error)):
            raise
        raise WsvdError(
            f"Cannot write {name}: {_cause(error)}. Choose a writable folder with enough free space."
        ) from error


def quoted(value: str) -> str:
    """A piece of a file, short and printable enough for a message."""
    return repr(value if len(value) <= 40 else value[:40] + "…")


def listed(names: Sequence[object]) -> str:
    """The first few of `names`."""
    return ", ".join(map(str, names[:6])) + (f" and {len(names) - 6} more" if len(names) > 6 else "")


def _is_our_bug(error: BaseException) -> bool:
    """A wrong name or type is the file's fault only if it arose in a store's library, or from its node."""
    if not isinstance(error, AttributeError | TypeError):
        return False
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    modules = frame.f_globals.get("__name__", ""), type(getattr(error, "obj", None)).__module__
    return not any(module.startswith(("h5py", "zarr", "anndata")) for module in modules)


def _error_number(error: BaseException) -> int | None:
    in_text = re.search(r"errno = (\d+)", str(error))
    return getattr(error, "errno", None) or (int(in_text[1]) if in_text else None)


def _cause(error: BaseException) -> str:
    if number := _error_number(error):
        return os.strerror(number).lower()
    return " ".join(str(error).split())[:160] or type(error).__name__
