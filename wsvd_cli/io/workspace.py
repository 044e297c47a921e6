"""The memory, threads and scratch space that reading may use."""

import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

from wsvd_cli.io.failures import writing

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class Workspace:
    """Closing `cleanup` closes every file that was opened and removes every scratch copy."""

    memory: int
    scratch: Path
    threads: int = 1
    cleanup: ExitStack = field(default_factory=ExitStack)

    def new_folder(self) -> Path:
        """An empty scratch folder."""
        folder = self.scratch.absolute() / f"wsvd-scratch-{uuid4().hex[:12]}"
        self.cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        with writing(f"a scratch copy in {self.scratch}"):
            folder.mkdir(parents=True)
        return folder


def threaded(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """`map` on threads. Unlike `Executor.map`, it takes up only a few items ahead of its caller."""
    if threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
