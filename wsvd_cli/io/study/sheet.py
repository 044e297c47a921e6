"""Which samples a study has: from a sample sheet, or from a list of inputs."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from wsvd_cli.errors import DataError, UsageError, suggestion
from wsvd_cli.events import log
from wsvd_cli.io.conventions import squeezed
from wsvd_cli.io.failures import listed
from wsvd_cli.io.study.records import Column, Records, read_records

if TYPE_CHECKING:
    from anndata import AnnData

_ENDINGS = re.compile(r"(\.(h5ad|h5mu|h5|hdf5|loom|zarr|mtx|csv|tsv|tab|txt|zip|gz|zst))+$", re.IGNORECASE)
_SAME_FOR_ALL = re.compile(  # what Cell Ranger and STARsolo call every sample's files and folders
    r"((/outs)?(/count)?[/_.-](sample_)?(raw|filtered)_(feature|gene)_bc_matri(x|ces)(_h5)?(\.h5)?"
    r"|[/_.-]?Solo\.out/\w+/(raw|filtered))?([/_.-]matrix\.mtx(\.\w+)?)?$"
)


@dataclass(frozen=True)
class Sample:
    """One input of a study. `place` says where the user named it, for messages."""

    name: str
    data: Path | AnnData
    place: str


@dataclass(frozen=True)
class Sheet:
    """The samples, and columns with a value for each."""

    name: str
    samples: list[Sample]
    columns: dict[str, Column] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_names(self.samples)
        _check_files(self.samples)

    @property
    def paths(self) -> list[Path]:
        return [sample.data for sample in self.samples if isinstance(sample.data, Path)]


def read_sheet(path: Path) -> Sheet:
    """A table with the columns `sample` and `path`. Paths start from the table's folder."""
    records = read_records(path, lambda fields: {"sample", "path"} <= set(map(squeezed, fields)))
    headings = list(map(squeezed, records.header))
    for needed in ("sample", "path"):
        if headings.count(needed) != 1:
            raise DataError(
                f"{path} needs one column named {needed!r}, and its columns are {listed(records.header)}. "
                "A sample sheet has a row for each sample, under a header such as: sample,path"
            )
    keys = [headings.index("sample"), headings.index("path")]
    records, samples = _without_comments(records), []
    for line, name, file in zip(records.lines, *(records.columns[at] for at in keys), strict=True):
        if not (name and file):
            raise DataError(f"{path}, row {line} has no {'path' if name else 'sample name'}. Fill it in.")
        samples.append(Sample(name, _located(path.parent, file), f"{path}, row {line} (sample {name!r})"))
    return Sheet(str(path), samples, records.typed(keys))


def list_samples(inputs: Sequence[Path | AnnData] | Mapping[str, Path | AnnData]) -> Sheet:
    """Inputs under their keys or else named after their files. An AnnData in a list gets its number."""
    if not inputs:
        raise UsageError("There are no samples. Give at least one.")
    if isinstance(inputs, Mapping):
        names, inputs = list(map(str, inputs)), list(inputs.values())
    else:
        names = _file_names(
            [data if isinstance(data, Path) else Path(str(n)) for n, data in enumerate(inputs, 1)]
        )
    samples = [
        Sample(name, data, f"input {number} (sample {name!r})")
        for number, (name, data) in enumerate(zip(names, inputs, strict=True), 1)
    ]
    return Sheet("the study", samples)


def _without_comments(records: Records) -> Records:
    """A # before a row takes its sample out, unless every row starts so, as when they are #1 and #2."""
    first = records.columns[0]
    kept = [at for at, field in enumerate(first) if not field.startswith("#")]
    if len(kept) in (0, len(first)):
        return records
    skipped = [repr(field) for field in first if field.startswith("#")]
    log.warning(f"Skipping the rows of {records.name} that start with #: {listed(skipped)}.")
    return records.take(kept)


def _located(folder: Path, text: str) -> Path:
    path = folder / os.path.expanduser(text)  # noqa: PTH111  (Path's own raises on an unknown ~name)
    from_windows = folder / text.replace("\\", "/")
    return from_windows if not os.path.lexists(path) and os.path.lexists(from_windows) else path


def _file_names(paths: list[Path]) -> list[str]:
    """Each file's name or, where that does not tell it from others, that of the nearest folder that does."""
    choices = []
    for path in paths:
        own = _ENDINGS.sub("", _SAME_FOR_ALL.sub("", Path(os.path.abspath(path)).as_posix()))  # noqa: PTH100
        choices.append([name for name in reversed(own.split("/")) if name] or [path.name])
    chosen = [names[0] for names in choices]
    for name in [name for name, count in Counter(chosen).items() if count > 1]:
        alike = [at for at, names in enumerate(choices) if names[0] == name]
        levels = zip(*(choices[at] for at in alike), strict=False)
        for at, folder in zip(
            alike, next((row for row in levels if len(set(row)) == len(row)), ()), strict=False
        ):
            chosen[at] = folder
    return chosen


def _check_names(samples: list[Sample]) -> None:
    first: dict[str, Sample] = {}
    for sample in samples:
        if (earlier := first.setdefault(sample.name, sample)) is not sample:
            raise DataError(
                f"{sample.place}: the name is repeated from {earlier.place}. "
                "Give each sample a name of its own in a sample sheet."
            )


def _check_files(samples: list[Sample]) -> None:
    files = [(sample, sample.data) for sample in samples if isinstance(sample.data, Path)]
    if absent := [(sample, path) for sample, path in files if not os.path.exists(path)]:  # noqa: PTH110
        (sample, path), others = absent[0], [repr(sample.name) for sample, _ in absent[1:]]
        beside = os.listdir(path.parent) if os.access(path.parent, os.R_OK | os.X_OK) else []  # noqa: PTH208
        nearest = suggestion(path.name, beside)
        raise DataError(
            f"{sample.place}: {path} does not exist"
            + (f", nor do the files of {listed(others)}. " if others else ". ")
            + (
                nearest
                if nearest.startswith("Did")
                else "Check the path; a sheet's paths start from its folder."
            )
        )
    first: dict[Path, Sample] = {}
    for sample, path in files:
        if (earlier := first.setdefault(path.resolve(), sample)) is not sample:
            log.warning(f"{sample.place} has the same file as {earlier.place}, so its cells count twice.")
