"""A data set opened for a task, with the threads or cluster that will work on it."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from wsvd_cli.api.advice import worded_as_flags
from wsvd_cli.api.study import open_samples
from wsvd_cli.engine.resources import MATRIX_SHARE, memory_limit, thread_limit
from wsvd_cli.engine.runners import open_runner
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.errors import EntryError, UsageError
from wsvd_cli.events import note, stage
from wsvd_cli.io.dataset import Annotations, Dataset, Orientation
from wsvd_cli.io.failures import reading
from wsvd_cli.io.memory import MemoryDataset
from wsvd_cli.io.options import ReadOptions
from wsvd_cli.io.reading import open_dataset
from wsvd_cli.io.study.metadata import WithMetadata, join_metadata
from wsvd_cli.io.study.sheet import Sheet
from wsvd_cli.io.workspace import Workspace
from wsvd_cli.io.write.atomic import check_output
from wsvd_cli.settings.commands import Annotating, CellMetadata, Common, Report

if TYPE_CHECKING:
    from anndata import AnnData


@dataclass(frozen=True)
class Job:
    """What a task works with. `output` is None when the result stays in memory."""

    dataset: Dataset
    runner: Runner
    settings: Annotating
    output: Path | None
    stack: ExitStack
    is_backed: bool = False  # whether the input is an AnnData whose X lies in a file

    @property
    def threads(self) -> int:
        return _threads(self.settings)

    def run[Settings: Annotating](self, task: Task[Settings], settings: Settings) -> Annotations:
        """The task's results, and the columns that `--obs` gave."""
        results = task(self, settings)
        added = self.dataset.added if isinstance(self.dataset, WithMetadata) else {}
        return replace(
            results, values={("obs", name): column for name, column in added.items()} | results.values
        )

    def open(
        self, data: Path | str | AnnData, cells_in: Orientation | None = None, columns: str | None = None
    ) -> Dataset:
        """A second data set, which stays open as long as the job."""
        return self.stack.enter_context(
            open_data(data, self.settings, self.output, ReadOptions(cells_in=cells_in, columns=columns))
        )

    def reserve(self, size: int) -> None:
        """Fail now if a result of `size` bytes will have no room."""
        if self.output:
            check_output(self.output, size)
        else:
            self.runner.require(size)


type Task[Settings] = Callable[[Job, Settings], Annotations]


@contextmanager
def open_job(data: Path | AnnData | Sheet, settings: Annotating, output: Path | None = None) -> Iterator[Job]:
    """Start the runner, then read the data. Errors about one entry leave here with its names."""
    options = ReadOptions(**{field.name: getattr(settings, field.name) for field in fields(ReadOptions)})
    with worded_as_flags(), ExitStack() as stack:
        runner = stack.enter_context(
            open_runner(settings.threads, _memory(settings), settings.scheduler, _scratch(settings, output))
        )
        dataset = stack.enter_context(open_data(data, settings, output, options, as_input=True))
        note("input", cells=dataset.shape[0], genes=dataset.shape[1])
        try:
            yield Job(dataset, runner, settings, output, stack, getattr(data, "isbacked", False))
        except EntryError as error:
            raise error.named(dataset.labels("obs")[error.cell], dataset.labels("var")[error.gene]) from None


@contextmanager
def open_data(
    data: Path | str | AnnData | Sheet,
    settings: Common,
    output: Path | None,
    options: ReadOptions | None = None,
    as_input: bool = False,
) -> Iterator[Dataset]:
    """A file, an AnnData or a study as a data set, with any `--obs` if it is the command's input.

    Matrices stay on disk for a cluster's workers to read, and for a report, which only samples them.
    """
    metadata = settings.obs if as_input and isinstance(settings, CellMetadata) else None
    if metadata:
        with reading(metadata):
            Path(metadata).stat()
    on_disk = isinstance(settings, Report) or getattr(settings, "scheduler", None) is not None
    memory = int(MATRIX_SHARE * _memory(settings))
    workspace = Workspace(0 if on_disk else memory, _scratch(settings, output), _threads(settings))
    with workspace.cleanup as stack:
        with stage("reading"):
            if isinstance(data, Path | str):
                limits: Any = {name: getattr(workspace, name) for name in ("memory", "scratch", "threads")}
                dataset = stack.enter_context(open_dataset(Path(data), options or ReadOptions(), **limits))
            elif isinstance(data, Sheet):
                dataset = open_samples(data, cast(Annotating, settings), options or ReadOptions(), workspace)
            else:
                dataset = MemoryDataset(data, replace(workspace, memory=memory))
            dataset = join_metadata(dataset, Path(metadata)) if metadata else dataset
        yield dataset


def _threads(settings: Common) -> int:
    return settings.threads or thread_limit()


def _memory(settings: Common) -> int:
    return cast(int, settings.memory) or memory_limit()


def _scratch(settings: Common, output: Path | None) -> Path:
    if settings.scratch and not Path(settings.scratch).is_dir():
        raise UsageError(f"--scratch {settings.scratch} is not a folder. Create it first.")
    return Path(settings.scratch or (output.parent if output else tempfile.gettempdir()))
