import importlib
import sys
import tempfile
import zipfile

import numba
import numpy as np
import pytest
from numba.core import event

from wsvd_cli.engine import cache

FILES = {
    "kernels.py": """
from wsvd_cli.engine.jit import kernel
from sample.far.helpers import (
    step,
)

@kernel
def stepped(x):
    return x[0] + step()
""",
    "far/helpers.py": """
from wsvd_cli.engine.jit import helper
from sample.far import constants

@helper
def step():
    return constants.STEP
""",
    "far/constants.py": "STEP = 1",
    "far/__init__.py": "",
    "unrelated.py": "",
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    (tmp_path / "sample" / "far").mkdir(parents=True)
    for name, text in FILES.items():
        (tmp_path / "sample" / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    yield tmp_path / "sample"
    forget()


def run(values=(1,)):
    """The kernel's result after a fresh import, and whether it had to be compiled."""
    with event.install_recorder("numba:compile") as compilations:
        result = importlib.import_module("sample.kernels").stepped(np.array(values))
    forget()
    return result, bool(compilations.buffer)


def forget():
    cache._source.cache_clear()
    for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
        del sys.modules[name]


def test_a_kernel_is_kept_until_a_file_that_it_imports_changes(package):
    assert [run(), run([0.5]), run()] == [(2, True), (1.5, True), (2, False)]
    (package / "unrelated.py").write_text("STEP = 3")
    assert run() == (2, False)
    (package / "far" / "constants.py").write_text("STEP = 5")
    assert [run(), run()] == [(6, True), (6, False)]


def test_code_loaded_before_an_upgrade_is_not_kept_as_the_new(package):
    importlib.import_module("sample.kernels")
    (package / "far" / "constants.py").write_text("STEP = 5")
    assert [run(), run()] == [(2, True), (6, True)]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:1000] + b"\xff" * 100 + data[1100:],
        lambda data: data.replace(b".nbc", b".xyz"),
    ],
    ids=["empty", "cut short", "overwritten", "incomplete"],
)
def test_a_damaged_kernel_is_compiled_again_and_replaced(package, damage):
    run()
    (kept,) = package.parent.rglob("*.zip")
    kept.write_bytes(damage(kept.read_bytes()))
    assert [run(), run()] == [(2, True), (2, False)]
    assert zipfile.is_zipfile(kept)


def test_a_kernel_runs_with_nowhere_to_write(package, monkeypatch):
    (package.parent / "cache").write_text("not a folder")
    assert [run(), run()] == [(2, True), (2, True)]
    monkeypatch.setattr(tempfile, "tempdir", str(package / "absent"))
    assert run() == (2, True)


def test_each_kind_of_array_gets_its_own_version(package):
    stepped = importlib.import_module("sample.kernels").stepped
    values = np.arange(4)
    frozen = np.frombuffer(values.tobytes(), values.dtype)
    found = [stepped(each) for each in (values, values[::-2], frozen, values.astype(np.float32) / 2 + 0.5)]
    assert found == [1, 4, 1, 1.5]
