"""The JSON record of a run, for pipelines to keep."""

import json
import logging
import math
import platform
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from wsvd_cli.engine.resources import peak_memory, thread_limit
from wsvd_cli.errors import UsageError, WsvdError
from wsvd_cli.events import Iteration, Stage, listening
from wsvd_cli.io.write.atomic import atomic, check_output
from wsvd_cli.settings.commands import PYTHON_ONLY, Common
from wsvd_cli.settings.resolve import declared
from wsvd_cli.version import __version__

FORMAT_VERSION = 1

_LIBRARIES = ("numpy", "scipy", "numba", "h5py", "anndata")


class _Recorder(logging.Handler):
    """Keeps a run's messages, iterations and timings, and the facts that messages carry."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[dict[str, str]] = []
        self.iterations: list[dict[str, Any]] = []
        self.seconds: dict[str, float] = defaultdict(float)
        self.facts: dict[str, dict[str, Any]] = defaultdict(dict)

    def emit(self, record: logging.LogRecord) -> None:
        match getattr(record, "event", None):
            case Stage(name, seconds):
                self.seconds[name] += seconds or 0
            case Iteration() as iteration:
                self.iterations.append(asdict(iteration))
            case _ if record.levelno >= logging.INFO:
                self.messages.append({"level": record.levelname.lower(), "text": record.getMessage()})
        for section, facts in getattr(record, "facts", {}).items():
            self.facts[section] |= facts


@contextmanager
def recording(
    command: str, settings: Common, source: Path | list[Path] | None, output: Path | None
) -> Iterator[None]:
    """Write the record to `settings.log` when the enclosed run ends, whether or not it succeeds."""
    path = Path(str(settings.log))
    if path.suffix.lower() != ".json":
        raise UsageError(f"The log must be named with .json at the end, not {path}.")
    check_output(path)
    recorder, began = _Recorder(), time.perf_counter()
    recorder.facts["input"]["path"] = (
        source[0] if isinstance(source, list) and len(source) == 1 else source or None
    )
    heading = {
        "format_version": FORMAT_VERSION,
        "command": command,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": _versions(),
        "parameters": _parameters(settings),
        "output": output,
    }
    try:
        with listening(recorder):
            yield
    except BaseException as error:
        with suppress(WsvdError):  # the run's own error matters more
            _write(path, heading | _failure(error), recorder, began)
        raise
    _write(path, heading | {"status": "done"}, recorder, began)


def _versions() -> dict[str, str]:
    ours = {"wsvd": __version__, "python": platform.python_version()}
    return ours | {library: version(library) for library in _LIBRARIES}


def _parameters(settings: Common) -> dict[str, Any]:
    names = [field.name for field, about in declared(type(settings)) if about.section != PYTHON_ONLY]
    return {name: getattr(settings, name) for name in names} | {"threads": settings.threads or thread_limit()}


def _failure(error: BaseException) -> dict[str, str]:
    if isinstance(error, KeyboardInterrupt):
        return {"status": "interrupted"}
    text = str(error) if isinstance(error, WsvdError) else "".join(traceback.format_exception(error))
    return {"status": "failed", "error": text}


def _write(path: Path, heading: dict[str, Any], recorder: _Recorder, began: float) -> None:
    record = heading | recorder.facts
    record["timings"] = {**recorder.seconds, "total": time.perf_counter() - began}
    record["peak_memory_bytes"] = peak_memory()
    record |= {"messages": recorder.messages, "iterations": recorder.iterations}
    with atomic(path) as temporary:
        temporary.write_text(json.dumps(_plain(record), indent=2) + "\n", encoding="utf-8")


def _plain(value: Any) -> Any:
    """`value` in the types of strict JSON, which has no NaN or infinity."""
    match value:
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_plain, value))
        case float():
            return value if math.isfinite(value) else None
        case None | int() | str():
            return value
        case Path():
            return str(value)
    return _plain(value.tolist()) if hasattr(value, "tolist") else type(value).__name__
