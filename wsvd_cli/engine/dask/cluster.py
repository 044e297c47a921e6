"""Run blocks on the workers of a Dask cluster.

Each worker takes a shard: a run of consecutive blocks. It reads them, keeps them and their state, and
adds up their sums, so a sweep is one message to a worker and one gene-sized reply.

Every step that leaves a value on the workers is written to a journal. Block functions are pure, so a lost
shard is rebuilt on another worker by repeating the steps that its live values came from.
"""

import io
import itertools
import logging
import pickle
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, cast

import cloudpickle
import numpy as np
from distributed import Client

from wsvd_cli.engine.dask.shard import Message
from wsvd_cli.engine.dask.workers import WorkerLost, WorkerPool
from wsvd_cli.engine.source import Rows, RowSource
from wsvd_cli.engine.spill import SpillFile
from wsvd_cli.engine.sweep import Blocks, Runner, State, Sums, Work
from wsvd_cli.engine.threads import ThreadRunner
from wsvd_cli.errors import UsageError, WsvdError
from wsvd_cli.events import log, note

CONNECT_SECONDS = 10.0
_MOST_LOSSES = 3  # of one shard, during one call


@contextmanager
def open_cluster(scheduler: str | Client, local: ThreadRunner) -> Iterator[ClusterRunner]:
    """A runner on the cluster at an address, or on that of a Client, which is left open."""
    with ExitStack() as stack:
        if isinstance(scheduler, str):
            for handler in logging.getLogger("distributed").handlers:  # we word its failures ourselves
                stack.callback(handler.setLevel, handler.level)
                handler.setLevel(logging.CRITICAL)
            scheduler = stack.enter_context(_connect(scheduler))
        pool = WorkerPool(cast(Client, scheduler))
        stack.callback(pool.close)
        callers = ThreadPoolExecutor(len(pool.placements))
        stack.callback(callers.shutdown, wait=False, cancel_futures=True)
        log.info(
            "Running on %d Dask workers, with %d threads in all.", len(pool.placements), sum(pool.threads)
        )
        runner = ClusterRunner(pool, callers, stack.enter_context(local))
        yield runner
        note("cluster", worker_threads=pool.threads, bytes_by_sweep=asdict(runner.traffic))


def _connect(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise UsageError(f"{address!r} is not a scheduler's address, such as tcp://node1:8786.") from error
    except OSError as error:
        raise WsvdError(
            f"No Dask scheduler answered at {address} within {CONNECT_SECONDS:g} seconds. "
            "Use the address that `dask scheduler` prints, and check that this machine can reach it."
        ) from error


@dataclass(eq=False)
class _Value:
    """Something that every shard holds its part of, for as long as this object lives."""

    number: int


@dataclass(frozen=True)
class _Item:
    """One block's state, by its position within its shard."""

    value: _Value
    position: int


@dataclass(frozen=True)
class _Step:
    """A journal entry: how a value was made, and from which others."""

    method: str
    number: int
    inputs: set[int]
    common: Callable[[], bytes]
    own: list[Callable[[], bytes]]


@dataclass(frozen=True)
class _SentRows:
    """Stands in for a matrix in this process's memory, with the rows of one shard's blocks."""

    rows: dict[tuple[int, int], Rows]
    shape: tuple[int, ...]
    stored: int

    on_disk = False

    def read(self, start: int, stop: int) -> Rows:
        return self.rows[start, stop]


@dataclass
class Traffic:
    """Bytes to and from the workers, one entry a sweep."""

    sent: list[int] = field(default_factory=list)
    received: list[int] = field(default_factory=list)


class _Referrer(cloudpickle.Pickler):
    """Writes what the workers hold as references, and notes which values those were."""

    def __init__(self, file: io.BytesIO, inputs: set[int]) -> None:
        super().__init__(file, protocol=5)
        self._inputs = inputs

    def persistent_id(self, thing: Any) -> tuple[int, int | None] | None:
        value, position = (thing.value, thing.position) if isinstance(thing, _Item) else (thing, None)
        if not isinstance(value, _Value):
            return None
        self._inputs.add(value.number)
        return value.number, position


def _pack(arguments: tuple[Any, ...], inputs: set[int]) -> bytes:
    file = io.BytesIO()
    _Referrer(file, inputs).dump(arguments)
    return file.getvalue()


class ClusterRunner(Runner):
    """Made by `open_cluster`. `local` does the gene-side work, and names the journal's folder."""

    def __init__(self, pool: WorkerPool, callers: ThreadPoolExecutor, local: ThreadRunner) -> None:
        self.traffic = Traffic()
        self._pool, self._callers, self._local = pool, callers, local
        self._shards = range(len(pool.placements))
        self._live: weakref.WeakValueDictionary[int, _Value] = weakref.WeakValueDictionary()
        self._numbers = itertools.count()
        self._journal: list[_Step] = []
        self._spill_file = SpillFile(local.scratch)
        self._sent, self._received = np.zeros((2, len(pool.placements)), np.int64)

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        return self._local.map(function, items)

    def require(self, held: int, per_thread: int = 0) -> None:
        self._local.require(0, per_thread)
        shares = [(threads / sum(self._pool.threads),) for threads in self._pool.threads]
        # Kept live, so that it is repeated on a worker that takes over.
        self._reservation, _ = self._step("reserve", (held, per_thread), shares)

    def stream(
        self, blocks: Blocks, work: Work, shared: Any = None, state: State | None = None
    ) -> Iterator[Sums]:
        parts = self._deal(state or [None] * len(blocks.spans))
        stream, _ = self._step("open_stream", (blocks.handles[0], work, shared), [(part,) for part in parts])
        for shard, part in enumerate(parts):
            for position in range(len(part)):
                yield self._ask(shard, "pull", stream, position)

    def gather(self, state: State) -> list[Any]:
        parts = self._deal(state)
        replies = self._callers.map(lambda shard: self._ask(shard, "echo", parts[shard]), self._shards)
        return list(itertools.chain.from_iterable(replies))

    def _handles(
        self,
        sources: Sequence[RowSource],
        spans: list[tuple[int, int]],
        prepare: Callable[..., Any],
        keep: bool,
    ) -> list[_Value]:
        def portable(source: RowSource, part: list[tuple[int, int]]) -> RowSource:
            if source.on_disk:
                return source
            return _SentRows({span: source.read(*span) for span in part}, source.shape, source.stored)

        own = (([portable(source, part) for source in sources], part) for part in self._deal(spans))
        blocks, _ = self._step("prepare", (prepare, keep), own)
        return [blocks] * len(spans)

    def _run(self, blocks: Blocks, work: Work, shared: Any, state: State) -> Iterator[tuple[Any, Sums]]:
        """A shard's sums, already added in block order, come with the first of its blocks."""
        parts = self._deal(state)
        sent, received = self._sent.sum(), self._received.sum()
        value, sums = self._step("add_up", (blocks.handles[0], work, shared), [(part,) for part in parts])
        self.traffic.sent.append(int(self._sent.sum() - sent))
        self.traffic.received.append(int(self._received.sum() - received))
        for part, total in zip(parts, sums, strict=True):
            for position in range(len(part)):
                yield _Item(value, position), {} if position else total

    def _deal(self, per_block: list[Any]) -> list[list[Any]]:
        """Share out one item a block, in runs whose lengths follow the workers' threads."""
        threads = self._pool.threads
        ends = (
            round(len(per_block) * end / sum(threads)) for end in itertools.accumulate(threads, initial=0)
        )
        return [per_block[start:stop] for start, stop in itertools.pairwise(ends)]

    def _step(
        self, method: str, common: tuple[Any, ...], own: Iterable[tuple[Any, ...]]
    ) -> tuple[_Value, list[Any]]:
        """Call a method of every shard, which holds the first result and sends back the second."""
        number, inputs = next(self._numbers), set[int]()
        packed = _pack(common, inputs)
        messages = [Message(method, packed, _pack(arguments, inputs), number) for arguments in own]
        calls = [self._callers.submit(self._call, *pair) for pair in enumerate(messages)]
        put = self._spill_file.put
        step = _Step(method, number, inputs, put(packed), [put(message.own) for message in messages])
        for call in calls:
            call.exception()  # so that no shard is still at work when another's error is raised
        results = [call.result() for call in calls]
        self._journal.append(step)
        self._live[number] = value = _Value(number)
        return value, results

    def _ask(self, shard: int, method: str, *arguments: Any) -> Any:
        """Call a method of one shard that leaves nothing behind."""
        return self._call(shard, Message(method, _pack((), set()), _pack(arguments, set())))

    def _call(self, shard: int, message: Message) -> Any:
        for losses in range(_MOST_LOSSES + 1):
            try:
                if losses:
                    self._rebuild(shard)
                return self._send(shard, message, set(self._live))
            except WorkerLost:
                if self._pool.closed:  # the job was interrupted
                    raise
                log.warning(
                    "Lost the Dask worker at %s; redoing its share.", self._pool.placements[shard].address
                )
        raise WsvdError(
            f"Dask workers were lost {_MOST_LOSSES + 1} times running on the same cells. Their logs give the "
            "cause; if it is memory, raise their --memory-limit or add workers."
        )

    def _rebuild(self, shard: int) -> None:
        """Repeat, on another worker, the steps behind the live values, holding only what is still needed."""
        self._pool.replace(shard)
        needed, plan = set(self._live), []
        for step in reversed(self._journal):
            if step.number in needed:
                needed = (needed | step.inputs) - {step.number}
                plan.append((step, needed))
        for step, keep in reversed(plan):
            self._send(shard, Message(step.method, step.common(), step.own[shard](), step.number), keep)

    def _send(self, shard: int, message: Message, keep: set[int]) -> Any:
        reply = self._pool.call(shard, message, keep)
        self._sent[shard] += len(message.common) + len(message.own)
        self._received[shard] += len(reply)
        result, error = pickle.loads(reply)
        if error is not None:
            raise error
        return result
