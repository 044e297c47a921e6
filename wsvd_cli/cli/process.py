"""The one way from errors and signals to exit codes."""

import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Buffer, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import typer

from wsvd_cli.cli.app import app
from wsvd_cli.errors import BudgetError, WsvdError

INTERRUPTED = 130

_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]


class _Forgiving(io.FileIO):
    """Drops what cannot be written."""

    def write(self, data: Buffer) -> int:
        with suppress(OSError):
            if written := super().write(data):
                return written
        return memoryview(data).nbytes


def guard_streams() -> None:
    """Let the job outlive a stderr that is closed, full or no longer read."""
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass  # it now stands in for a closed stream, whose number the output file would otherwise get
    os.close(spare)
    if os.name == "posix" or not os.isatty(2):  # a Windows console is not written to as a file
        raw = _Forgiving(2, "w", closefd=False)
        encoding = sys.stderr.encoding if sys.stderr else "utf-8"
        sys.stderr = io.TextIOWrapper(
            io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True
        )


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit code."""
    with _signals_unwind() as received:
        try:
            code, message = app(arguments, prog_name="wsvd", standalone_mode=False) or 0, ""
        except (Exception, KeyboardInterrupt) as error:
            code, message = _explain(error)
        if code and received:  # a library may have turned the interruption into an error of its own
            code, message = INTERRUPTED, "Interrupted."
        if message:
            print(message, file=sys.stderr)
    return code


def _explain(error: BaseException) -> tuple[int, str]:
    if os.environ.get("WSVD_DEBUG"):
        traceback.print_exception(error)
    match error:
        case typer.TyperException():  # a command given no arguments has shown its help, and says no more
            return error.exit_code, error.format_message() and f"Error: {error.format_message()}"
        case typer.Abort(__cause__=EOFError() as ended):  # Typer takes any EOFError for a closed prompt
            return _explain(ended)
        case WsvdError():
            return error.exit_code, f"Error: {error}"
        case MemoryError():
            return BudgetError.exit_code, "Error: Out of memory. Give the job more, or set a lower --memory."
        case OSError(filename=str(name), strerror=str(cause)):
            return 1, f"Error: {name}: {cause}."
    return 1, (
        f"Error: wsvd failed unexpectedly ({type(error).__name__}: {error}). "
        "Please report this, with what it prints when WSVD_DEBUG=1 is set."
    )


@contextmanager
def _signals_unwind() -> Iterator[list[int]]:
    """Turn each signal to stop into KeyboardInterrupt, so that temporary files are removed."""
    received: list[int] = []

    def interrupt(number: int, _: Any) -> None:
        received.append(number)
        if not isinstance(sys.exception(), KeyboardInterrupt):  # a second one must not cut cleanup short
            raise KeyboardInterrupt

    def resend(unraisable: Any) -> None:
        """Python drops an exception raised inside a finaliser or a C callback, so send the signal again."""
        if received and unraisable.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, signal.raise_signal, received[-1:]).start()
        else:
            sys.__unraisablehook__(unraisable)

    with ExitStack() as stack:
        stack.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
        sys.unraisablehook = resend
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield received
