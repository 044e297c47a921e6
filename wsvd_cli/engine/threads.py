"""Run blocks on a pool of threads in this process, within a budget of memory."""

import ctypes
import math
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

import psutil
import scipy.linalg  # noqa: F401  (loads scipy's BLAS, so that the thread limit reaches it)
from threadpoolctl import ThreadpoolController

from wsvd_cli.engine.pool import in_order
from wsvd_cli.engine.resources import MATRIX_SHARE
from wsvd_cli.engine.source import RowSource
from wsvd_cli.engine.spill import SpillFile
from wsvd_cli.engine.sweep import Blocks, Runner, State, Sums, Work
from wsvd_cli.errors import BudgetError

_MARGIN = 150 * 10**6  # for compiling kernels, late imports and the allocator's slack
_BYTES_PER_ENTRY = 20  # while a block is read and prepared: as stored, converted, and rearranged

# glibc keeps freed memory for the thread that freed it, until asked to hand it back.
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_release_freed_memory = partial(getattr(_LIBC, "malloc_trim", int), 0)


class _Kept:
    """A prepared block, in memory until it is spilled. Calling it gives its data."""

    def __init__(self, data: Any, spill_file: SpillFile) -> None:
        self._fetch: Callable[[], Any] = lambda: data
        self._spill_file = spill_file

    def __call__(self) -> Any:
        return self._fetch()

    def spill(self) -> None:
        self._fetch = self._spill_file.put(self._fetch())


class ThreadRunner(Runner):
    """A context manager. Inside it BLAS has one thread, and the pool supplies the parallelism.

    `memory` bounds the resident size of the whole process, which is measured and not predicted. It goes
    first to what the job declares, then to the blocks in flight, and what is left keeps prepared blocks;
    the others wait in a file under `scratch`. If that is not enough, fewer blocks run at once.
    """

    def __init__(self, threads: int = 1, memory: int = sys.maxsize, scratch: Path | None = None) -> None:
        self.threads, self.memory, self.scratch = threads, memory, scratch
        self._held = self._per_thread = self._block_bytes = self._streamed_entries = 0
        self._in_memory: weakref.WeakSet[_Kept] = weakref.WeakSet()
        self._process = psutil.Process()
        self._stack = ExitStack()
        # Blocks in flight. A few more than threads, so that a slow block leaves none of them idle.
        self._widest = 1 if threads == 1 else threads + 2 + threads // 4
        self._window = 0

    def __enter__(self) -> Self:
        # OpenMP's limit, which some builds of BLAS follow, has to be set again on each thread.
        self._limit_libraries = partial(ThreadpoolController().limit, limits=1)
        self._stack.enter_context(self._limit_libraries())
        self._set_window(self._widest)
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._stack.close()

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        return in_order(self._pool, function, items, self._window)

    def require(self, held: int, per_thread: int = 0) -> None:
        self._held, self._per_thread = held, per_thread
        self._set_window(self._make_room(held))
        if (needed := self._least_memory()) > self.memory:
            advised = 1.05 * needed
            if 0 < 4 * self._streamed_entries <= MATRIX_SHARE * advised / (1 - MATRIX_SHARE):
                advised /= 1 - MATRIX_SHARE  # with more memory, the matrix might no longer be streamed
            raise BudgetError(
                f"This job needs about {_size(advised, math.ceil)} of memory, and may use "
                f"{_size(self.memory, round)}. Raise --memory, or lower the rank or the number of genes."
            )

    def _handles(
        self,
        sources: Sequence[RowSource],
        spans: list[tuple[int, int]],
        prepare: Callable[..., Any],
        keep: bool,
    ) -> list[Callable[[], Any]]:
        spill_file = SpillFile(self.scratch)

        def build(span: tuple[int, int]) -> Any:
            return prepare(*(source.read(*span) for source in sources))

        def store(span: tuple[int, int]) -> _Kept:
            block = _Kept(build(span), spill_file)
            if self._spare(self._held) < self._working_bytes(self._window):
                block.spill()
            else:
                self._in_memory.add(block)
            return block

        share = max(stop - start for start, stop in spans) / max(sources[0].shape[0], 1)
        block_bytes = int(_BYTES_PER_ENTRY * share * sum(source.stored for source in sources))
        self._block_bytes = max(self._block_bytes, block_bytes)
        self._streamed_entries = max(self._streamed_entries, sources[0].stored * sources[0].on_disk)
        self._narrow()
        if not keep:
            return [partial(build, span) for span in spans]
        weakref.finalize(spill_file, _release_freed_memory)  # it goes with the last of the blocks
        return list(self.map(store, spans))

    def _run(self, blocks: Blocks, work: Work, shared: Any, state: State) -> Iterator[tuple[Any, Sums]]:
        self._narrow()
        pairs = zip(blocks.handles, state, strict=True)
        return self.map(lambda pair: work(pair[0](), pair[1], shared), pairs)

    def _narrow(self) -> None:
        """Keep within the budget even if the job holds more than it declared."""
        self._set_window(min(self._window, self._make_room(0)))

    def _make_room(self, held: int) -> int:
        """Spill blocks until `held` more bytes and a full window fit. Returns the widest window that does."""
        wanted = self._working_bytes(self._widest)
        if self._spare(held) < wanted:
            _release_freed_memory()
        while self._in_memory and self._spare(held) < wanted:
            self._in_memory.pop().spill()
            _release_freed_memory()
        spare = self._spare(held)
        return next((size for size in range(self._widest, 1, -1) if self._working_bytes(size) <= spare), 1)

    def _least_memory(self) -> int:
        return self.memory - self._spare(self._held) + self._working_bytes(1)

    def _spare(self, held: int) -> int:
        return self.memory - self._process.memory_info().rss - _MARGIN - held

    def _working_bytes(self, window: int) -> int:
        """Running blocks need their data and their scratch space. Finished ones still hold a result."""
        return min(window, self.threads) * self._block_bytes + (window + 1) * self._per_thread

    def _set_window(self, window: int) -> None:
        """Threads beyond the window are ended, as each would hold on to the memory that it last used."""
        if min(window, self.threads) != min(self._window, self.threads):
            self._pool = ThreadPoolExecutor(min(window, self.threads), "wsvd", self._limit_libraries)
        self._window = window


def _size(amount: float, rounded: Callable[[float], int]) -> str:
    """Bytes in the form that --memory takes."""
    return f"{rounded(amount / 1e8) / 10:g}GB" if amount >= 1e9 else f"{rounded(amount / 1e6)}MB"
