"""What a run shows on stderr: a live line on a terminal, plain lines in a log."""

import logging
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from wsvd_cli.events import Iteration, Stage, listening, log

if TYPE_CHECKING:
    from rich.status import Status

_ITERATIONS_A_LINE = 10
_LONGEST_SILENCE = 10.0  # seconds


class _PlainLines(logging.Handler):
    """Every message, and enough iterations to show that a long fit is alive."""

    def __init__(self) -> None:
        super().__init__()
        self._last_line = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        event = getattr(record, "event", None)
        overdue = time.monotonic() - self._last_line > _LONGEST_SILENCE
        is_round = isinstance(event, Iteration) and event.number % _ITERATIONS_A_LINE == 0
        if record.levelno >= logging.INFO:
            self._print(_message(record))
        elif (overdue or is_round) and (line := _progress(event)):
            self._print(line)

    def _print(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)
        self._last_line = time.monotonic()


class _LiveLine(logging.Handler):
    """Messages, above a spinner that tells the stage or the iteration."""

    def __init__(self, status: Status) -> None:
        super().__init__()
        self._status = status

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.INFO:
            style = "yellow" if record.levelno >= logging.WARNING else None
            self._status.console.out(_message(record), style=style, highlight=False)  # never as markup
        elif line := _progress(getattr(record, "event", None)):
            self._status.update(line)


@contextmanager
def showing(quiet: bool) -> Iterator[None]:
    """Show the enclosed run's messages and progress. Libraries' warnings become one line each."""
    with ExitStack() as stack:
        handler: logging.Handler = _PlainLines()
        if not quiet and sys.stderr.isatty():
            from rich.console import Console

            handler = _LiveLine(stack.enter_context(Console(stderr=True).status("Starting")))
        stack.enter_context(listening(handler, logging.WARNING if quiet else logging.DEBUG))
        stack.callback(setattr, log, "propagate", log.propagate)
        log.propagate = False  # or a library that sets up the root logger would repeat every line
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_, **__: log.warning("%s", message)
        yield


def _message(record: logging.LogRecord) -> str:
    return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


def _progress(event: Stage | Iteration | None) -> str | None:
    """What is going on, if the event is an iteration or the start of a stage."""
    if not isinstance(event, Iteration):
        return event.name.capitalize() if event and event.seconds is None else None
    return (
        f"Iteration {event.number}: objective {event.objective:,.1f}, sigma2 {event.sigma2:.4g}, "
        f"rank {event.rank}, change {event.change:.2%}"
    )
