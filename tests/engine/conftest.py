import logging
from contextlib import contextmanager

import pytest


@contextmanager
def _start_cluster(workers):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    options["env"] = {"OPENBLAS_NUM_THREADS": "2"}  # or Dask would hold BLAS to one thread for us
    with (
        distributed.LocalCluster(n_workers=workers, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="package")
def client():
    """A client of two one-thread worker processes on loopback."""
    with _start_cluster(2) as client:
        yield client


@pytest.fixture
def own_client():
    """The same, for a test that kills a worker or the scheduler."""
    with _start_cluster(2) as client:
        yield client
