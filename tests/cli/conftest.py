import shlex
import shutil
from pathlib import Path

import pytest

from wsvd_cli.cli.process import run

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working folder with the example data and the presets."""
    shutil.copytree(ROOT / "example_data", tmp_path, dirs_exist_ok=True)
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")
    return tmp_path


@pytest.fixture
def wsvd(capsys):
    """Runs a command line in this process, checks its exit code, and returns what it printed."""

    def call(line, code=0):
        returned = run(shlex.split(line))
        printed = capsys.readouterr()
        assert returned == code, printed.err
        assert "Traceback" not in printed.err
        return printed

    return call
