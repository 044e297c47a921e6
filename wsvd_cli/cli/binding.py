"""Make a Typer command of a function and the dataclass of its settings."""

import inspect
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import Field
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from wsvd_cli.cli.progress import showing
from wsvd_cli.events import log
from wsvd_cli.settings.commands import PYTHON_ONLY, About, Common
from wsvd_cli.settings.resolve import declared, flag, resolve
from wsvd_cli.settings.values import SWITCH

Body = Callable[[Path, Path, Any], None]

# The runner's threads each call BLAS, so a pool of its own would only be started and left idle.
_BLAS_POOLS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_OTHER_POOLS = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "NUMEXPR_MAX_THREADS", "ZARR_THREADING__MAX_WORKERS")


class SectionedCommand(TyperCommand):
    """Plain-text help in sections. Typer groups options only through rich, which is slow to load."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Take a complete command line as parsed. `resolve` checks it, and Typer would load pydantic to."""
        given, extra, _ = self.make_parser(ctx).parse_args(list(args))
        if (
            extra
            or "help" in given
            or not all(isinstance(given.get(name), str) for name in ("source", "output"))
        ):
            return super().parse_args(ctx, args)
        ctx.params, ctx.args = given, []
        return []

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            title = getattr(parameter, "rich_help_panel", None) or "Running"
            spelling, help = parameter.get_help_record(ctx) or ("", "")
            sections[title].append((spelling.removesuffix(" <str>"), help))
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        formatter.write(f"\nExample:\n  {self.epilog}\n")


def command(
    app: typer.Typer, group: type[Common], *, reads: str, writes: str, example: str
) -> Callable[[Body], Body]:
    """Register `body(input, output, settings)` with a flag for each setting in `group`.

    `reads` and `writes` are each a placeholder, a colon and a help text.
    """

    def register(body: Body) -> Body:
        name = body.__name__.replace("_", "-")

        def callback(source: str, output: str, **flags: Any) -> None:
            _run(name, body, Path(source), Path(output), resolve(group, flags))

        options = [_option(field, about) for field, about in declared(group) if about.section != PYTHON_ONLY]
        callback.__signature__ = inspect.Signature([*_files(reads, writes), *options])  # type: ignore[attr-defined]
        callback.__annotations__ = {}
        app.command(name, cls=SectionedCommand, help=body.__doc__, epilog=example, no_args_is_help=True)(
            callback
        )
        return body

    return register


def _files(reads: str, writes: str) -> list[inspect.Parameter]:
    (source, source_help), (output, output_help) = reads.split(": ", 1), writes.split(": ", 1)
    argument = typer.Argument(metavar=source, help=source_help, rich_help_panel="Files")
    option = typer.Option("-o", "--output", metavar=output, help=output_help, rich_help_panel="Files")
    return [
        inspect.Parameter("source", inspect.Parameter.KEYWORD_ONLY, annotation=Annotated[str, argument]),
        inspect.Parameter("output", inspect.Parameter.KEYWORD_ONLY, annotation=Annotated[str, option]),
    ]


def _option(field: Field[Any], about: About) -> inspect.Parameter:
    """A flag whose value stays text for `resolve` to read, and is None unless it is given."""
    spelling, shown = flag(field.name), field.default
    type_: Any = list[str] if field.default == () else str
    if about.kind is SWITCH:
        type_, shown = bool, "on" if field.default else "off"
        spelling += f"/--no-{spelling[2:]}"
    help = about.help if shown in (None, (), "off") else f"{about.help} Default: {shown}."
    option = typer.Option(
        *filter(None, (about.short, spelling)),
        metavar=about.kind.metavar or None,
        help=help,
        rich_help_panel=about.section,
        show_default=False,
    )
    annotation = Annotated[type_ | None, option]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _run(name: str, body: Body, source: Path, output: Path, settings: Common) -> None:
    began = time.perf_counter()
    with ExitStack() as stack:
        stack.enter_context(showing(settings.quiet))
        _bound_pools(settings.threads)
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
