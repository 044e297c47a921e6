"""`map` on threads, with only a few items taken up ahead of the caller."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor


def in_order[Item, Result](
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], window: int
) -> Iterator[Result]:
    """Keep `window` items in flight. With only one, the caller's own thread does the work.

    As a generator, this keeps `pool` alive; `Executor.map` would end early without it.
    """
    yield from map(function, items) if window == 1 else pool.map(function, items, buffersize=window - 1)


def threaded[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """The same, on a pool of its own."""
    with ThreadPoolExecutor(threads) as pool:
        yield from in_order(pool, function, items, threads + (threads > 1))
