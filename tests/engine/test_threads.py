import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
from scipy import sparse

from tests.engine.block_functions import as_given, climb, describe
from wsvd_cli.engine.source import MemorySource
from wsvd_cli.engine.spill import SpillFile
from wsvd_cli.engine.threads import ThreadRunner
from wsvd_cli.errors import BudgetError, WsvdError

SOURCE = MemorySource(np.random.default_rng(0).normal(size=(5000, 20)).astype(np.float32))

# 800 MB of prepared blocks, swept twice with 100 MB of declared state and a 10 MB result a block.
HUNGRY_JOB = """
import json, pathlib, sys
import numpy as np
from wsvd_cli.engine.resources import peak_memory
from wsvd_cli.engine.runners import open_runner
from wsvd_cli.engine.source import MemorySource

def work(data, state, shared):
    return np.ones(50 * 10**6 // 32, np.uint8), {"total": data.sum(), "big": np.ones(10**7 // 8)}

with open_runner(int(sys.argv[1]), int(sys.argv[2]), scratch=pathlib.Path(sys.argv[3])) as runner:
    runner.require(10**8, 4 * 10**7)
    rows = MemorySource(np.arange(32 * 4096.0))  # 32 blocks of the greatest length
    blocks = runner.load([rows], lambda part: np.full(25 * 10**6 // 8, part[0]))
    state, sums = runner.sweep(blocks, work)
    state, sums = runner.sweep(blocks, work, state=state)
print(json.dumps([peak_memory(), sums["total"]]))
"""


def scratch_files(folder):
    """The files, named or not, that this process has open in a folder."""
    return [link for link in Path("/proc/self/fd").iterdir() if link.resolve().parent == folder]


def test_results_do_not_depend_on_threads_or_memory(tmp_path):
    with ThreadRunner(1) as runner:
        expected, rows = climb(runner, SOURCE)
    for threads, memory in [(3, sys.maxsize), (3, 1)]:
        with ThreadRunner(threads, memory, tmp_path) as runner:
            scores, seen = climb(runner, SOURCE)
        np.testing.assert_array_equal(scores, expected)
        assert seen == rows


@pytest.mark.parametrize("threads", [2, 16])
def test_measured_memory_stays_within_the_budget(tmp_path, threads):
    command = [sys.executable, "-c", HUNGRY_JOB, str(threads), str(700 * 10**6), tmp_path]
    peak, total = json.loads(subprocess.check_output(command))
    assert peak < 700 * 10**6
    assert total == 25 * 10**6 // 8 * sum(range(0, 32 * 4096, 4096))
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_blocks_spill_when_a_later_need_takes_their_room_and_go_when_dropped(tmp_path):
    with ThreadRunner(2, psutil.Process().memory_info().rss + 500 * 10**6, tmp_path) as runner:
        blocks = runner.load([SOURCE], lambda rows: np.full(3 * 10**6, rows[0, 0], np.float64))
        assert not scratch_files(tmp_path)
        runner.require(260 * 10**6)
        assert scratch_files(tmp_path)
        _, sums = runner.sweep(blocks, lambda data, *_: (None, {"last": [data[-1]]}))
        assert sums["last"] == [SOURCE.matrix[start, 0] for start, _ in blocks.spans]
        del blocks
    assert not scratch_files(tmp_path)


def test_memory_that_was_not_declared_narrows_the_next_sweep_and_cuts_no_map_short(tmp_path):
    def thread(*_):
        return None, {"threads": [threading.current_thread()]}

    with ThreadRunner(2, scratch=tmp_path) as runner:
        blocks, under_way = runner.load([SOURCE], as_given), runner.map(abs, range(50))
        assert next(under_way) == 0
        assert threading.main_thread() not in runner.sweep(blocks, thread)[1]["threads"]
        runner.memory = 1
        assert set(runner.sweep(blocks, thread)[1]["threads"]) == {threading.main_thread()}
        assert list(under_way) == list(range(1, 50))


def test_an_impossible_budget_is_refused_with_one_that_serves():
    with ThreadRunner(4, 10**8) as runner, pytest.raises(BudgetError, match="may use 100MB") as refusal:
        runner.require(2 * 10**9, 10**8)
    needed = float(re.search(r"about ([\d.]+)GB", str(refusal.value))[1])
    with ThreadRunner(4, int(needed * 1e9)) as runner:
        runner.require(2 * 10**9, 10**8)


def test_map_keeps_order_uses_every_thread_and_runs_only_a_little_ahead():
    started, together = [], threading.Barrier(3, timeout=30)

    def job(item):
        started.append(item)
        if item < 3:
            together.wait()
        return item

    with ThreadRunner(3) as runner:
        for position, result in enumerate(runner.map(job, range(100))):
            assert result == position
            assert len(started) <= position + 6


def test_blas_and_openmp_have_one_thread():
    import sklearn.neighbors  # noqa: F401  (loads OpenMP)

    with ThreadRunner(2) as runner:
        _, sums = runner.sweep(runner.load([SOURCE], as_given), describe)
    assert set(sums["blas"]) == {1}


@pytest.mark.parametrize("missing", [[], ["preadv"]], ids=["here", "as on Windows"])
def test_a_spill_file_returns_any_layout_as_it_was(tmp_path, monkeypatch, missing):
    for name in missing:
        monkeypatch.delattr(os, name, raising=False)
    dense = np.arange(12, dtype=np.float32).reshape(3, 4)
    arrays = [dense, dense.T, dense[:, ::2], np.empty((0, 3)), np.array([True]), np.array(["a"], object)]
    spill_file = SpillFile(tmp_path)
    fetch_word, fetch_arrays = spill_file.put("word"), spill_file.put(arrays)
    assert fetch_word() == "word"  # a read between two writes
    fetch_sparse = spill_file.put({"rows": sparse.csr_array(dense)})
    np.testing.assert_array_equal(fetch_sparse()["rows"].toarray(), dense)
    for copy, array in zip(fetch_arrays(), arrays, strict=True):
        np.testing.assert_array_equal(copy, array, strict=True)
        assert copy.flags.writeable and copy.flags.aligned


def test_a_scratch_folder_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(WsvdError, match=r"absent.*--scratch"):
        SpillFile(tmp_path / "absent").put(1)
