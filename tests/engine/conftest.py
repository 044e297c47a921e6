import logging
from contextlib import contextmanager

import pytest


@contextmanager
def _start_cluster(workers):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with (
        distributed.LocalCluster(n_workers=workers, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="package")
def shared_cluster():
    with _start_cluster(2) as client:
        yield client


@pytest.fixture
def client(shared_cluster):
    """A client of two one-thread worker processes on loopback. One that is killed is restarted."""
    shared_cluster.wait_for_workers(2, timeout=60)
    return shared_cluster


@pytest.fixture
def own_client():
    """The same, for a test that leaves the cluster unusable."""
    with _start_cluster(2) as client:
        yield client
