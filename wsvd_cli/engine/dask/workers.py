"""The Dask workers that hold a job's shards: finding them, calling them, and replacing the lost."""

import pkgutil
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from distributed import Client, Future

from wsvd_cli.engine.dask.shard import Message, deliver, open_shard
from wsvd_cli.errors import WsvdError
from wsvd_cli.version import __version__

PATIENCE = 120.0  # seconds to wait for a cluster that has no worker
_GRACE = 5.0  # seconds to wait for a lost worker to restart, before another takes on its shard as well


class WorkerLost(Exception):
    """A shard is gone, with all that it held."""


@dataclass
class ShardPlacement:
    """A shard's place on a worker. Dask frees the shard with `anchor`, even if this process is killed."""

    address: str
    name: str = field(default_factory=lambda: f"wsvd-{uuid.uuid4().hex}")
    anchor: Future | None = None


class WorkerPool:
    """A worker for each shard. The shards' sizes are settled at the start, and outlive a worker."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._where = client.scheduler.address
        self._lock = threading.Lock()
        self.closed = False
        workers = self._wait_for_workers(lambda address: True, PATIENCE)
        self.threads = list(workers.values())
        self.placements = [ShardPlacement(address) for address in workers]

    def call(self, shard: int, message: Message, keep: set[int]) -> bytes:
        """Deliver a message and return the reply. Raises WorkerLost."""
        placement = self.placements[shard]
        try:
            if placement.anchor is None:
                placement.anchor = self._start(placement)
            if placement.anchor.status != "finished":
                raise WorkerLost
            return self._client.run(deliver, placement.name, message, keep, workers=[placement.address])[
                placement.address
            ]
        except OSError as error:
            raise WorkerLost from error

    def replace(self, shard: int) -> None:
        """Put an empty shard on a worker that has none if one turns up, else on the least burdened."""
        lost = self.placements[shard]
        if lost.anchor is not None:
            lost.anchor.release()
        with self._lock:
            taken = [placement.address for placement in self.placements]
            workers = {}
            with suppress(WsvdError):
                workers = self._wait_for_workers(lambda address: address not in taken, _GRACE)
            workers = workers or self._wait_for_workers(lambda address: True, PATIENCE)
            self.placements[shard] = ShardPlacement(
                min(workers, key=lambda at: (at == lost.address, taken.count(at)))
            )

    def close(self) -> None:
        """Free what the workers hold. Calls that are still under way will fail."""
        self.closed = True
        for placement in self.placements:
            if placement.anchor is not None:
                placement.anchor.release()

    def _start(self, placement: ShardPlacement) -> Future:
        at = [placement.address]
        reply = self._client.run(pkgutil.resolve_name, "wsvd_cli:__version__", workers=at, on_error="return")
        if isinstance(found := reply[placement.address], OSError):
            raise found
        if found != __version__:
            has = f"version {found}" if isinstance(found, str) else "none"
            raise WsvdError(
                f"The Dask worker at {placement.address} needs wsvd-cli {__version__}, and has {has}. "
                "Start the scheduler and the workers from the same environment as this command."
            )
        if (worker := self._client.scheduler_info(n_workers=-1)["workers"].get(placement.address)) is None:
            raise WorkerLost
        limits = worker["nthreads"], worker["memory_limit"], worker["local_directory"]
        task = partial(open_shard, placement.name, placement.address, *limits)
        anchor = self._client.submit(task, key=placement.name, workers=at)
        while placement.address in self._workers():
            with suppress(TimeoutError):
                if error := anchor.exception(timeout=1):
                    raise WsvdError(f"The Dask worker at {placement.address} cannot start the job: {error}")
                return anchor
        raise WorkerLost

    def _wait_for_workers(self, suits: Callable[[str], bool], seconds: float) -> dict[str, int]:
        deadline = time.monotonic() + seconds
        while not (workers := {at: threads for at, threads in self._workers().items() if suits(at)}):
            if time.monotonic() > deadline:
                raise WsvdError(
                    f"The Dask scheduler at {self._where} has had no worker for {seconds:g} seconds. "
                    f"Start one with: dask worker {self._where}"
                )
            time.sleep(0.1)
        return workers

    def _workers(self) -> dict[str, Any]:
        """Each worker's address and number of threads."""
        with suppress(OSError):
            if self._client.status == "running":
                return dict(sorted(self._client.nthreads().items()))
        raise WsvdError(f"Lost the Dask scheduler at {self._where}. Start it again, and rerun the command.")
