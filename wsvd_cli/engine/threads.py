"""Run blocks on a pool of threads in this process."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

import scipy.linalg  # noqa: F401  (loads scipy's BLAS, so that the thread limit reaches it)
from threadpoolctl import threadpool_limits

from wsvd_cli.engine.source import RowSource
from wsvd_cli.engine.sweep import Blocks, Runner, State, Sums, Work


class ThreadRunner(Runner):
    """A context manager. Inside it BLAS has one thread, and the pool supplies the parallelism."""

    def __init__(self, threads: int = 1, memory: int | None = None, scratch: Path | None = None) -> None:
        self.threads, self.memory, self.scratch = threads, memory, scratch
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(threadpool_limits(1))
        self._pool = ThreadPoolExecutor(self.threads)
        self._stack.callback(self._pool.shutdown, cancel_futures=True)
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        running: deque[Future[Any]] = deque()
        for item in items:
            running.append(self._pool.submit(function, item))
            if len(running) > self.threads + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def require(self, held: int, per_thread: int = 0) -> None:
        pass

    def _handles(
        self,
        sources: Sequence[RowSource],
        spans: list[tuple[int, int]],
        prepare: Callable[..., Any],
        keep: bool,
    ) -> list[Callable[[], Any]]:
        def build(span: tuple[int, int]) -> Any:
            return prepare(*(source.read(*span) for source in sources))

        if not keep:
            return [partial(build, span) for span in spans]
        return [partial(lambda data: data, data) for data in self.map(build, spans)]

    def _run(self, blocks: Blocks, work: Work, shared: Any, state: State) -> Iterator[tuple[Any, Sums]]:
        pairs = zip(blocks.handles, state, strict=True)
        return self.map(lambda pair: work(pair[0](), pair[1], shared), pairs)
