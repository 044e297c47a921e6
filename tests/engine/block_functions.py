"""A source and block functions that other processes can import."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info


@dataclass(frozen=True)
class NpyRows:
    path: Path
    shape: tuple

    on_disk = True

    @property
    def stored(self):
        return self.shape[0] * self.shape[1]

    def read(self, start, stop):
        return np.array(np.load(self.path, mmap_mode="r")[start:stop])


def as_given(*rows):
    return rows


def power_step(data, state, vector):
    scores = data[0] @ vector + (0 if state is None else state / 2)
    return scores, {"back": data[0].T @ scores, "rows": [len(scores)]}


def climb(runner, source, between=lambda step: None):
    """Six sweeps, each of which depends on the state and the sums of all before it."""
    blocks = runner.load([source], as_given)
    state = runner.split(blocks, np.ones(source.shape[0], np.float32))
    vector = np.ones(source.shape[1], np.float32)
    for step in range(6):
        between(step)
        state, sums = runner.sweep(blocks, power_step, vector, state)
        vector = (sums["back"] / np.linalg.norm(sums["back"])).astype(np.float32)
    return np.concatenate(runner.gather(state)), sums["rows"]


def describe(data, state, shared):
    blas = [pool["num_threads"] for pool in threadpool_info()]
    return None, {"pid": [os.getpid()], "blas": blas, "state": [state], "first": [data[0][0, 0]]}


def fail(data, state, error):
    raise error


def die_once(data, state, marker):
    with suppress(FileExistsError):
        marker.touch(exist_ok=False)
        os.kill(os.getpid(), signal.SIGKILL)
    return state, {"total": state.sum()}
