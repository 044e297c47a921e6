"""The cores and memory that this process may really use."""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

MATRIX_SHARE = 0.25  # of a budget: an input matrix no larger is held in memory, and the models get the rest

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_SHARE_OF_RAM = 0.8  # the rest is for the system and other programs


def memory_limit() -> int:
    """The least, in bytes, of the cgroup limits, the SLURM allocation and most of the machine's RAM."""
    limits = [int(_SHARE_OF_RAM * psutil.virtual_memory().total)]
    for folder in _cgroup_folders("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers_in(folder / name)
    cpus = _variable("SLURM_CPUS_PER_TASK") or _variable("SLURM_CPUS_ON_NODE") or 1
    if mebibytes := _variable("SLURM_MEM_PER_NODE") or _variable("SLURM_MEM_PER_CPU") * cpus:
        limits.append(mebibytes * 2**20)
    return min(limits)


def thread_limit() -> int:
    """The least of the CPU affinity, the cgroup quotas, SLURM's CPUs a task and OMP_NUM_THREADS."""
    limits = [os.process_cpu_count() or 1]
    limits += filter(None, map(_variable, ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK")))
    for folder in _cgroup_folders("cpu"):
        match _numbers_in(folder / "cpu.max", folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"):
            case [quota, period]:  # a period alone means no quota
                limits.append(math.ceil(quota / period))
    return min(limits)


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    if sys.platform == "linux":  # where getrusage starts from the peak of the parent process
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, whose limits bind it too, in versions 1 and 2."""
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = _CGROUPS / controller if controllers else _CGROUPS
            inside = Path(group.lstrip("/"))
            yield from (root / folder for folder in (inside, *inside.parents))


def _numbers_in(*paths: Path) -> list[int]:
    """The whole numbers in some files. "max" and -1, which mean no limit, are left out."""
    return [int(word) for path in paths for word in _text(path).split() if word.isdecimal()]


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text()
    return ""


def _variable(name: str) -> int:
    """An environment variable's first number, as OpenMP lists one a nesting level; 0 if it has none."""
    first = os.environ.get(name, "").split(",")[0].strip()
    return int(first) if first.isdecimal() else 0
