"""Make a Typer command of a function and the dataclass of its settings."""

import inspect
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import Field
from pathlib import Path
from typing import Annotated, Any

import typer

from wsvd_cli.cli.progress import showing
from wsvd_cli.events import log
from wsvd_cli.settings.commands import PYTHON_ONLY, About, Common
from wsvd_cli.settings.resolve import declared, flag, resolve
from wsvd_cli.settings.values import SWITCH

type Body = Callable[[Any, Path, Any], None]

_OFF = "no_"

# The runner's threads each call BLAS, so a pool of its own would only be started and left idle.
_BLAS_POOLS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_OTHER_POOLS = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "NUMEXPR_MAX_THREADS", "ZARR_THREADING__MAX_WORKERS")


def command(
    app: typer.Typer, group: type[Common], *, reads: str, writes: str, example: str
) -> Callable[[Body], Body]:
    """Register `body(input, output, settings)` with a flag for each setting in `group`.

    `reads` and `writes` are each a placeholder, a colon and a help text. If the placeholder of `reads`
    ends in "...", the command takes any number of inputs, and `body` gets them as a list.
    """
    (source_name, source_help), (output_name, output_help) = reads.split(": ", 1), writes.split(": ", 1)
    argument = typer.Argument(metavar=source_name, help=source_help)
    option = typer.Option("-o", "--output", metavar=output_name, help=output_help)
    several = source_name.endswith("...")
    parameters = [
        _parameter("source", list[str], argument, None) if several else _parameter("source", str, argument),
        _parameter("output", str, option),
    ]
    for field, about in declared(group):
        if about.section != PYTHON_ONLY:
            parameters += _options(field, about)

    def register(body: Body) -> Body:
        name = body.__name__.replace("_", "-")

        def callback(source: Any, output: str, **flags: Any) -> None:
            inputs = [Path(each) for each in source or ()] if several else Path(source)
            _run(name, body, inputs, Path(output), resolve(group, _given(flags)))

        callback.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        callback.__annotations__ = {}
        app.command(name, help=body.__doc__, epilog=f"Example: {example}", no_args_is_help=True)(callback)
        return body

    return register


def _options(field: Field[Any], about: About) -> Iterator[inspect.Parameter]:
    """A setting's flags. A value stays text for `resolve` to read, and is None unless it is given."""
    spellings, shown = [*filter(None, (about.short, flag(field.name)))], field.default
    type_: Any = list[str] if field.default == () else str
    if about.kind is SWITCH:
        type_, shown = bool, "on" if field.default else None
    option = typer.Option(
        *spellings,
        metavar=about.kind.metavar or None,
        help=about.help if shown in (None, ()) else f"{about.help} Default: {shown}.",
        rich_help_panel=about.section,
    )
    yield _parameter(field.name, type_ | None, option, None)
    if about.kind is SWITCH:  # declared apart, because Typer's help cuts a pair of names short
        name, help = _OFF + field.name, f"Turn {spellings[-1]} off."
        option = typer.Option(flag(name), help=help, hidden=not shown, rich_help_panel=about.section)
        yield _parameter(name, bool, option, False)


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags as settings."""
    values = {name: value for name, value in flags.items() if not name.startswith(_OFF)}
    return values | {name: False for name in values if flags.get(_OFF + name)}


def _parameter(name: str, type_: Any, info: Any, default: Any = inspect.Parameter.empty) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[type_, info]
    )


def _run(name: str, body: Body, source: Any, output: Path, settings: Common) -> None:
    began = time.perf_counter()
    with ExitStack() as stack:
        stack.enter_context(showing(settings.quiet))
        _bound_pools(settings.threads)
        from wsvd_cli.api.guarding import guarding

        stack.enter_context(guarding(settings, source))
        if settings.log:
            from wsvd_cli.api.record import recording

            stack.enter_context(recording(name, settings, source, output))
        body(source, output, settings)
        log.info("Wrote %s in %.1f s.", output, time.perf_counter() - began)


def _bound_pools(threads: int | None) -> None:
    """Size the libraries' thread pools, which they read from the environment as they load."""
    from wsvd_cli.engine.resources import thread_limit

    if "numpy" not in sys.modules:  # otherwise another program is the host, and its settings stand
        os.environ |= dict.fromkeys(_OTHER_POOLS, str(threads or thread_limit()))
        os.environ |= dict.fromkeys(_BLAS_POOLS, "1")
