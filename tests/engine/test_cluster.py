import os
import signal
import socket
import time

import numpy as np
import pytest

pytest.importorskip("distributed")

from tests.engine.block_functions import NpyRows, as_given, climb, describe, die_once, fail
from wsvd_cli.engine.dask import cluster, shard, workers
from wsvd_cli.engine.runners import open_runner
from wsvd_cli.engine.source import MemorySource
from wsvd_cli.errors import BudgetError, DataError, EntryError, UsageError, WsvdError

MATRIX = np.random.default_rng(0).normal(size=(5000, 20)).astype(np.float32)


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "rows.npy", MATRIX)
    return NpyRows(tmp_path / "rows.npy", MATRIX.shape)


def values_on_workers(client):
    def count():
        return sum(len(each._values) for each in shard._shards.values())

    return sum(client.run(count).values())


@pytest.mark.parametrize("rows", [5000, 10], ids=["eight blocks", "fewer blocks than workers"])
@pytest.mark.parametrize("on_disk", [True, False])
def test_workers_give_the_numbers_that_threads_do(client, runner, source, rows, on_disk):
    source = NpyRows(source.path, (rows, 20)) if on_disk else MemorySource(MATRIX[:rows])
    with open_runner(scheduler=client.scheduler.address) as remote:
        np.testing.assert_equal(climb(remote, source), climb(runner, source))


def test_both_workers_take_a_share_with_one_blas_thread(client, source):
    with open_runner(scheduler=client) as remote:
        _, sums = remote.sweep(remote.load([source], as_given), describe)
    assert sorted(sums["pid"]) == sorted(4 * list(client.run(os.getpid).values()))
    assert set(sums["blas"]) == {1}


def test_what_travels_each_sweep_does_not_grow_with_the_cells(client, source):
    with open_runner(scheduler=client) as remote:
        climb(remote, source)
    one_number_a_cell = MATRIX[:, 0].nbytes
    assert remote.traffic.sent[0] > one_number_a_cell  # the starting state
    assert 0 < max(remote.traffic.sent[1:]) + max(remote.traffic.received) < one_number_a_cell / 8


def test_workers_let_go_of_what_is_no_longer_used(client, source):
    held = []
    with open_runner(scheduler=client) as remote:
        climb(remote, source, lambda step: held.append(values_on_workers(client)))
    assert held[-1] == 2 * 3  # the blocks and two states
    deadline = time.monotonic() + 30
    while values_on_workers(client):
        assert time.monotonic() < deadline


def test_errors_keep_their_kind_and_leave_the_runner_usable(client, source):
    with open_runner(scheduler=client) as remote:
        with pytest.raises(EntryError, match="cell 3, gene 4"):
            remote.sweep(remote.load([source], as_given), fail, EntryError("cell {cell}, gene {gene}", 3, 4))
        with pytest.raises(BudgetError, match=r"--memory-limit of about \d+\.\dGB"):
            remote.require(10**14)
        with pytest.raises(DataError, match=r"worker at tcp://127.*absent\.npy.*same paths"):
            remote.load([NpyRows(source.path.with_name("absent.npy"), source.shape)], as_given)


def test_a_worker_with_another_version_is_refused(client, source, monkeypatch):
    monkeypatch.setattr(workers, "__version__", "0.0.1")
    with open_runner(scheduler=client) as remote, pytest.raises(WsvdError, match=r"0\.0\.1, and has version"):
        remote.load([source], as_given)


def test_a_worker_killed_during_a_sweep_costs_only_time(own_client, source, tmp_path, caplog):
    with open_runner(scheduler=own_client) as remote:
        blocks = remote.load([source], as_given)
        cells = remote.split(blocks, np.arange(5000))
        state, _ = remote.sweep(blocks, die_once, tmp_path, cells)  # the marker exists: nothing dies
        state, sums = remote.sweep(blocks, die_once, tmp_path / "marker", state)
        np.testing.assert_array_equal(np.concatenate(remote.gather(state)), np.arange(5000))
    assert sums["total"] == np.arange(5000).sum()
    assert "Lost the Dask worker" in caplog.text


def test_a_stream_resumes_where_its_worker_was_killed(own_client, source):
    with open_runner(scheduler=own_client) as remote:
        blocks, firsts = remote.load([source], as_given, keep=False), []
        for result in remote.stream(blocks, describe):
            firsts += result["first"]
            if len(firsts) == 2:
                os.kill(result["pid"][0], signal.SIGKILL)
    assert firsts == [MATRIX[start, 0] for start, _ in blocks.spans]


def test_a_worker_can_be_retired_during_a_job(own_client, runner, source):
    def retire_a_worker(step):
        if step == 4:
            address = min(own_client.nthreads())
            assert list(own_client.sync(retire, address, callback_timeout=60)) == [address]

    async def retire(address):
        return await own_client.retire_workers([address])

    with open_runner(scheduler=own_client) as remote:
        np.testing.assert_equal(climb(remote, source, retire_a_worker), climb(runner, source))
    assert len(own_client.nthreads()) == 1


def test_a_shard_outlives_the_spilling_of_its_anchor(client, runner, source, caplog):
    def spill(dask_worker):
        while dask_worker.data.fast:
            dask_worker.data.evict()

    with open_runner(scheduler=client) as remote:
        np.testing.assert_equal(climb(remote, source, lambda _: client.run(spill)), climb(runner, source))
    assert "Lost" not in caplog.text


def test_the_survivor_takes_over_and_no_worker_at_all_is_an_error(own_client, runner, source, monkeypatch):
    monkeypatch.setattr(workers, "_GRACE", 0.1)
    monkeypatch.setattr(workers, "PATIENCE", 0.5)

    def lose_a_worker(step):
        if step == 4:
            own_client.cluster.scale(len(own_client.nthreads()) - 1)
            own_client.cluster.sync(own_client.cluster._correct_state)

    with open_runner(scheduler=own_client) as remote:
        np.testing.assert_equal(climb(remote, source, lose_a_worker), climb(runner, source))
        with pytest.raises(WsvdError, match=r"has had no worker.*dask worker tcp://"):
            climb(remote, source, lose_a_worker)


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(WsvdError, match=f"No Dask scheduler answered at {address}"):
            open_runner(scheduler=address).__enter__()
    with pytest.raises(UsageError, match="not a scheduler's address"):
        open_runner(scheduler="tcp://127.0.0.1:port").__enter__()
