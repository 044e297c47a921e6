"""The sweep: one pure function run on every block of cells, its partial sums added in block order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wsvd_cli.engine.source import Array, RowSource, block_spans

type Sums = dict[str, Any]
"""Named numbers and arrays that add up across blocks. Lists are joined."""

type State = list[Any]
"""One item a block, held wherever the runner keeps it. Read it through `Runner.gather`."""

type Work = Callable[[Any, Any, Any], tuple[Any, Sums]]
"""`work(block data, block state, shared) -> (new state, sums)`. It changes none of its arguments."""


@dataclass(frozen=True)
class SomeRows:
    """A block's sum that is zero but in a few of its `height` rows. The total is an ordinary array."""

    height: int
    rows: Array
    values: Array


@dataclass(frozen=True)
class Blocks:
    """A matrix cut into blocks and prepared for a model."""

    spans: list[tuple[int, int]]
    handles: list[Any]


class Runner(ABC):
    """Where block functions run. They must be importable, or `functools.partial` of such, to travel."""

    def load(self, sources: Sequence[RowSource], prepare: Callable[..., Any], *, keep: bool = True) -> Blocks:
        """Cut `sources` alike, by the first of them. A block's data is `prepare(rows of each source)`.

        With `keep` that is computed once; without, each time it is used, which suits a single pass.
        """
        spans = block_spans(sources[0])
        return Blocks(spans, self._handles(sources, spans, prepare, keep))

    def sweep(
        self, blocks: Blocks, work: Work, shared: Any = None, state: State | None = None
    ) -> tuple[State, Sums]:
        """Run `work` on every block. The old state stays valid, so a step can be taken back."""
        new_state: State = []
        total: Sums = {}
        for block_state, sums in self._run(blocks, work, shared, state or [None] * len(blocks.spans)):
            new_state.append(block_state)
            _accumulate(total, sums)
        return new_state, total

    def stream(
        self, blocks: Blocks, work: Work, shared: Any = None, state: State | None = None
    ) -> Iterator[Sums]:
        """Like `sweep`, but yield each block's second result in order, holding only a few at a time."""
        for _, result in self._run(blocks, work, shared, state or [None] * len(blocks.spans)):
            yield result

    def split(self, blocks: Blocks, per_cell: Array) -> State:
        """An array with a row for each cell, as state."""
        return [per_cell[start:stop] for start, stop in blocks.spans]

    def gather(self, state: State) -> list[Any]:
        """Each block's state, in this process."""
        return state

    @abstractmethod
    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Apply `function` on this process's threads, in order. For gene-side work between sweeps."""

    @abstractmethod
    def require(self, held: int, per_thread: int = 0) -> None:
        """Declare the bytes that a job needs beside its blocks; raise BudgetError if they do not fit."""

    @abstractmethod
    def _handles(
        self,
        sources: Sequence[RowSource],
        spans: list[tuple[int, int]],
        prepare: Callable[..., Any],
        keep: bool,
    ) -> list[Any]: ...

    @abstractmethod
    def _run(self, blocks: Blocks, work: Work, shared: Any, state: State) -> Iterator[tuple[Any, Sums]]: ...


def _accumulate(total: Sums, sums: Sums) -> None:
    for name, value in sums.items():
        if isinstance(value, SomeRows):
            if name not in total:
                total[name] = np.zeros((value.height, *value.values.shape[1:]))
            for row, values in zip(value.rows, value.values, strict=True):
                total[name][row] += values  # all at once, by an index array, would copy the rows twice
        elif name in total:
            total[name] += value
        elif isinstance(value, np.ndarray | np.floating):
            total[name] = value.astype(np.result_type(value.dtype, np.int64))  # a 64-bit copy
        else:
            total[name] = value
