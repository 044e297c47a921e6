"""A Dask worker's side of a job: a run of blocks on its threads, and the values that stay with them."""

import asyncio
import io
import pickle
import threading
import time
import traceback
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import get_worker

from wsvd_cli.engine.resources import memory_limit
from wsvd_cli.engine.source import RowSource
from wsvd_cli.engine.sweep import Blocks, State, Sums, Work
from wsvd_cli.engine.threads import ThreadRunner
from wsvd_cli.errors import BudgetError, DataError, WsvdError

_SHARE_OF_LIMIT = 0.6  # Dask starts to spill, pause and restart a worker above this

_shards: dict[str, Shard] = {}
_turn = threading.Lock()  # shards on one worker share its cores


@dataclass(frozen=True)
class Message:
    """A call of a Shard's method. Its arguments are two pickled tuples: for all shards, and for this one."""

    method: str
    common: bytes
    own: bytes
    number: int | None = None  # the name under which to hold the first of the method's two results


class Shard(ThreadRunner):
    """Each method that a Message can call returns a value to hold and a value to send back."""

    def __init__(self, address: str, threads: int, memory: int | None, scratch: str) -> None:
        super().__init__(threads, int(_SHARE_OF_LIMIT * (memory or memory_limit())), Path(scratch))
        self._address = address
        self._values: dict[int, Any] = {}

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        self._values.clear()

    def answer(self, message: Message, keep: set[int]) -> bytes:
        """Drop the values not in `keep`, and make the call. The reply is a pickled (result, error)."""
        with _turn:
            if self not in _shards.values():
                raise ConnectionError("the worker is retiring")
            self._values = {number: value for number, value in self._values.items() if number in keep}
            try:
                common, own = (_Resolver(data, self._values).load() for data in (message.common, message.own))
                value, result = getattr(self, message.method)(*common, *own)
            except Exception as error:
                error.add_note(f"On the Dask worker at {self._address}:\n{traceback.format_exc()}")
                return pickle.dumps((None, error))
            if message.number is not None:
                self._values[message.number] = value
            return pickle.dumps((result, None), protocol=5)

    def reserve(self, held: int, per_thread: int, share: float) -> tuple[None, None]:
        try:
            self.require(int(held * share), per_thread)
        except BudgetError as error:
            needed = self._least_memory() / _SHARE_OF_LIMIT
            raise BudgetError(
                f"The Dask worker at {self._address} needs a --memory-limit of about "
                f"{needed / 1e9 + 0.1:.1f}GB for its share of this job. Raise that, or add workers."
            ) from error
        return None, None

    def prepare(
        self, prepare: Any, keep: bool, sources: Sequence[RowSource], spans: list[tuple[int, int]]
    ) -> tuple[Blocks, None]:
        if not spans:
            return Blocks([], []), None
        for source in filter(lambda source: source.on_disk, sources):
            try:
                source.read(spans[0][0], spans[0][0] + 1)
            except (OSError, WsvdError) as error:
                raise DataError(
                    f"On the Dask worker at {self._address}: {str(error).rstrip('.')}. "
                    "The input and the --scratch folder must be at the same paths on every machine."
                ) from error
        return Blocks(spans, self._handles(sources, spans, prepare, keep)), None

    def add_up(self, blocks: Blocks, work: Work, shared: Any, state: State) -> tuple[State, Sums]:
        return self.sweep(blocks, work, shared, state)

    def open_stream(self, blocks: Blocks, work: Work, shared: Any, state: State) -> tuple[_Stream, None]:
        return _Stream(blocks, work, shared, state), None

    def pull(self, stream: _Stream, position: int) -> tuple[None, Sums]:
        """The next result of a stream. It starts at `position`, so that a lost worker's can be resumed."""
        if stream.results is None:
            rest = Blocks(stream.blocks.spans[position:], stream.blocks.handles[position:])
            stream.results = self.stream(rest, stream.work, stream.shared, stream.state[position:])
        return None, next(stream.results)

    def echo(self, items: list[Any]) -> tuple[None, list[Any]]:
        return None, items


class _Resolver(pickle.Unpickler):
    """Reads arguments that refer to held values, or to items of them."""

    def __init__(self, data: bytes, values: dict[int, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._values = values

    def persistent_load(self, reference: tuple[int, int | None]) -> Any:
        number, position = reference
        return self._values[number] if position is None else self._values[number][position]


@dataclass
class _Stream:
    blocks: Blocks
    work: Work
    shared: Any
    state: State
    results: Iterator[Sums] | None = None


class _Anchor:
    """A task's result that stands for a shard. Dask may move it off a worker, so as to retire that."""


def open_shard(name: str, *worker: Any) -> _Anchor:
    """The Dask task `name`. The shard lives for as long as this worker holds the task's result."""
    _shards[name] = Shard(*worker).__enter__()
    anchor, dropped, results = _Anchor(), threading.Event(), get_worker().data

    def close_in_the_end() -> None:
        dropped.wait()
        while name in results:  # it was only spilled to disk
            time.sleep(1)
        with _turn:
            _shards.pop(name).__exit__()

    weakref.finalize(anchor, dropped.set)
    threading.Thread(target=close_in_the_end, daemon=True).start()
    return anchor


async def deliver(name: str, message: Message, keep: set[int]) -> bytes:
    """Run on a worker by `Client.run`, and off its event loop, so that its heartbeat goes on."""
    if (shard := _shards.get(name)) is None:
        raise ConnectionError("the worker has been restarted, or is retiring")
    return await asyncio.to_thread(shard.answer, message, keep)
