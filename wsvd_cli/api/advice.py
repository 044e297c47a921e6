"""Models name their options as `rank` or `solver=als`. Users are shown --rank and --solver als."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from wsvd_cli.errors import EntryError, WsvdError
from wsvd_cli.events import log
from wsvd_cli.settings.commands import Impute
from wsvd_cli.settings.resolve import flag, setting_names

_OPTION = re.compile(rf"`({'|'.join(setting_names(Impute))})(?:=([\w.]+))?`")


@contextmanager
def worded_as_flags() -> Iterator[None]:
    """Reword the messages and errors of the enclosed run."""

    def reword(record: logging.LogRecord) -> bool:
        record.msg = _worded(str(record.msg))
        return True

    log.addFilter(reword)
    try:
        yield
    except WsvdError as error:
        if isinstance(error, EntryError):
            error.template = _worded(error.template)
        else:
            error.args = (_worded(str(error)),)
        raise
    finally:
        log.removeFilter(reword)


def _worded(message: str) -> str:
    return _OPTION.sub(lambda found: _flag(found[1], found[2]), message)


def _flag(name: str, value: str | None) -> str:
    return flag(f"no_{name}") if value == "false" else f"{flag(name)} {value or ''}".rstrip()
