"""What a run tells the outside: messages, stage timings and iterations, all as log records.

Messages are INFO or WARNING records. A DEBUG record may carry one of the classes below as its `event`
attribute; the command line turns those into progress and the JSON log.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

log = logging.getLogger("wsvd_cli")


@dataclass(frozen=True)
class Stage:
    """A named part of the run. `seconds` is None when it starts and its duration when it ends."""

    name: str
    seconds: float | None = None


@dataclass(frozen=True)
class Iteration:
    """One accepted step of a fit."""

    number: int
    objective: float
    sigma2: float
    change: float
    rank: int


def emit(event: Stage | Iteration) -> None:
    """Send an event to whoever listens."""
    log.debug("%s", event, extra={"event": event})


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Announce and time the enclosed work."""
    emit(Stage(name))
    began = time.perf_counter()
    yield
    emit(Stage(name, time.perf_counter() - began))


@contextmanager
def listening(handler: logging.Handler, level: int = logging.DEBUG) -> Iterator[None]:
    """Send the enclosed run's records, from `level` up, to `handler`."""
    before = log.level
    handler.setLevel(level)
    log.setLevel(min(level, log.getEffectiveLevel()))
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(before)


@contextmanager
def muted() -> Iterator[None]:
    """Drop the enclosed work's records: it is a means to an end, and no result of the user's."""

    def nothing(_: logging.LogRecord) -> bool:
        return False

    log.addFilter(nothing)
    try:
        yield
    finally:
        log.removeFilter(nothing)


def note(section: str, **facts: object) -> None:
    """Add facts to a section of the JSON log."""
    log.debug("%s: %s", section, facts, extra={"facts": {section: facts}})
