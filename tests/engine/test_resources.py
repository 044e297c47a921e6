import subprocess
import sys

import numpy as np
import pytest

from wsvd_cli.engine import resources

VARIABLES = ["OMP_NUM_THREADS"] + [
    f"SLURM_{name}" for name in ("CPUS_PER_TASK", "CPUS_ON_NODE", "MEM_PER_NODE", "MEM_PER_CPU")
]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups and affinity are Linux's")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets up a machine of 64 cores with the given cgroup files and environment."""
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(resources.os, "process_cpu_count", lambda: 64)
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)

    def set_up(files, environment):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        for name, text in environment.items():
            monkeypatch.setenv(name, text)

    return set_up


V1 = {"self": "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n1:name=systemd:/"}
V2 = {"self": "0::/job/step"}


@pytest.mark.parametrize(
    ("files", "environment", "expected"),
    [
        (V2 | {"job/step/memory.max": "max", "job/memory.max": "300000000"}, {}, 300_000_000),
        (V2 | {"job/step/memory.high": "200000000", "job/memory.max": "300000000"}, {}, 200_000_000),
        (V1 | {"memory/memory.limit_in_bytes": "400000000"}, {}, 400_000_000),
        ({}, {"SLURM_MEM_PER_NODE": "500"}, 500 * 2**20),
        ({}, {"SLURM_MEM_PER_CPU": "100", "SLURM_CPUS_PER_TASK": "3"}, 300 * 2**20),
    ],
)
def test_the_tightest_memory_limit_binds(machine, files, environment, expected):
    machine(files, environment)
    assert resources.memory_limit() == expected


def test_limits_that_mean_no_limit_leave_most_of_the_ram(machine):
    machine(V1 | {"memory/docker/a/memory.limit_in_bytes": str(2**63 - 4096)}, {"SLURM_MEM_PER_NODE": "0"})
    assert resources.memory_limit() == int(0.8 * resources.psutil.virtual_memory().total)


@pytest.mark.parametrize(
    ("files", "environment", "expected"),
    [
        (V2 | {"job/step/cpu.max": "max 100000"}, {"OMP_NUM_THREADS": ""}, 64),
        (V2 | {"job/step/cpu.max": "max 100000", "job/cpu.max": "250000 100000"}, {}, 3),
        (V1 | {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, {}, 64),
        (V1 | {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, {}, 1),
        ({}, {"OMP_NUM_THREADS": "4,2"}, 4),
        ({}, {"SLURM_CPUS_PER_TASK": "6", "OMP_NUM_THREADS": "100"}, 6),
    ],
)
def test_the_tightest_thread_limit_binds(machine, files, environment, expected):
    machine(files, environment)
    assert resources.thread_limit() == expected


def test_peak_memory_is_the_process_s_own_high_water_mark():
    ballast = np.ones(400 * 10**6, np.uint8)
    script = "from wsvd_cli.engine.resources import *; b'1' * int(input()); print(peak_memory())"
    peak = subprocess.check_output([sys.executable, "-c", script], input=b"100000000")
    assert 10**8 < int(peak) < ballast.nbytes / 2
