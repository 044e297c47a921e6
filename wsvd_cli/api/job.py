"""A data set opened for a task, with the threads or cluster that will work on it."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from wsvd_cli.api.advice import worded_as_flags
from wsvd_cli.engine.resources import MATRIX_SHARE, memory_limit, thread_limit
from wsvd_cli.engine.runners import open_runner
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.errors import EntryError, UsageError
from wsvd_cli.events import note, stage
from wsvd_cli.io.dataset import Annotations, Dataset, Orientation
from wsvd_cli.io.options import ReadOptions
from wsvd_cli.io.reading import open_dataset
from wsvd_cli.io.workspace import Workspace
from wsvd_cli.io.write.atomic import check_output
from wsvd_cli.settings.commands import Annotating, Common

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

    def open(self, data: Path | str | AnnData, cells_in: Orientation | None = None) -> Dataset:
        """A second data set, which stays open as long as the job."""
        return self.stack.enter_context(
            open_data(data, self.settings, self.output, ReadOptions(cells_in=cells_in))
        )

    def reserve(self, size: int) -> None:
        """Fail now if a result of `size` bytes will have no room."""
        if self.output:
            check_output(self.output, size)
        else:
            self.runner.require(size)


Settings = TypeVar("Settings", bound=Annotating)
Task = Callable[[Job, Settings], Annotations]


@contextmanager
def open_job(data: Path | AnnData, settings: Annotating, output: Path | None = None) -> Iterator[Job]:
    """Start the runner, then read the data. Errors about one entry leave here with its names."""
    options = ReadOptions(**{field.name: getattr(settings, field.name) for field in fields(ReadOptions)})
    with worded_as_flags(), ExitStack() as stack:
        runner = stack.enter_context(
            open_runner(settings.threads, _memory(settings), settings.scheduler, _scratch(settings, output))
        )
        dataset = stack.enter_context(open_data(data, settings, output, options))
        note("input", cells=dataset.shape[0], genes=dataset.shape[1])
        try:
            yield Job(dataset, runner, settings, output, stack)
        except EntryError as error:
            raise error.named(dataset.labels("obs")[error.cell], dataset.labels("var")[error.gene]) from None


@contextmanager
def open_data(
    data: Path | str | AnnData, settings: Common, output: Path | None, options: ReadOptions | None = None
) -> Iterator[Dataset]:
    """A file or an AnnData as a data set. For a cluster, matrices stay on disk for the workers to read."""
    with ExitStack() as stack:
        if isinstance(data, Path | str):
            on_cluster = isinstance(settings, Annotating) and settings.scheduler is not None
            memory = 0 if on_cluster else int(MATRIX_SHARE * _memory(settings))
            opening = open_dataset(
                Path(data),
                options or ReadOptions(),
                memory=memory,
                scratch=_scratch(settings, output),
                threads=settings.threads or thread_limit(),
            )
            with stage("reading"):
                dataset = stack.enter_context(opening)
        else:
            from wsvd_cli.io.memory import MemoryDataset

            workspace = Workspace(
                int(MATRIX_SHARE * _memory(settings)), _scratch(settings, output), cleanup=stack
            )
            dataset = MemoryDataset(data, workspace)
        yield dataset


def _memory(settings: Common) -> int:
    return cast(int, settings.memory) or memory_limit()


def _scratch(settings: Common, output: Path | None) -> Path:
    if settings.scratch and not Path(settings.scratch).is_dir():
        raise UsageError(f"--scratch {settings.scratch} is not a folder. Create it first.")
    return Path(settings.scratch or (output.parent if output else tempfile.gettempdir()))
