"""The choice between threads and a Dask cluster."""

from contextlib import AbstractContextManager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from wsvd_cli.engine.resources import memory_limit, thread_limit
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.engine.threads import ThreadRunner
from wsvd_cli.errors import UsageError

if TYPE_CHECKING:
    from distributed import Client


def open_runner(
    threads: int | None = None,
    memory: int | None = None,
    scheduler: str | Client | None = None,
    scratch: Path | None = None,
) -> AbstractContextManager[Runner]:
    """Threads in this process, or a Dask cluster's workers. Limits left out are found from the system."""
    local = ThreadRunner(threads or thread_limit(), memory or memory_limit(), scratch)
    if scheduler is None:
        return local
    if find_spec("distributed") is None:
        raise UsageError("--scheduler needs Dask. Install it with: pip install 'dask[distributed]'")
    from wsvd_cli.engine.dask.cluster import open_cluster

    return open_cluster(scheduler, local)
