"""Protect the files that a run's arguments name, before anything is written."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from wsvd_cli.io.ledger import INPUT, keeping_ledger, note_read
from wsvd_cli.settings.commands import Common
from wsvd_cli.settings.resolve import declared, flag


@contextmanager
def guarding(settings: Common, inputs: Path | Sequence[Path] = ()) -> Iterator[None]:
    """Enclose a run. Files that it finds later, such as label files, are noted as they are opened."""
    inputs = [inputs] if isinstance(inputs, Path) else inputs
    named = [(path, INPUT if len(inputs) == 1 else "one of the inputs") for path in inputs]
    named += [(path, f"the {flag(name)} file") for name, path in _named_paths(settings)]
    with keeping_ledger():
        for path, role in named:
            if path.is_file() or (path / "zarr.json").is_file():
                note_read(path, role)
        yield


def _named_paths(settings: Common) -> Iterator[tuple[str, Path]]:
    for field, _ in declared(type(settings)):
        value = getattr(settings, field.name)
        if field.name == "only":
            yield from (("only", Path(item)) for item in value)
        elif isinstance(value, Path) and field.name != "log":
            yield field.name, value
