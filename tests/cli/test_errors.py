import json
import shutil
import signal
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from wsvd_cli.api import files
from wsvd_cli.models import counts


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("poisson-fit counts.h5ad", 2, "--output"),
        ("poisson-fit counts.h5ad -o out.h5ad --rnak 3", 2, "--rank"),
        ("poisson-fit counts.h5ad -o out.h5ad -k 0", 2, "--rank must be"),
        ("poisson-fit counts.h5ad -o out.h5ad --config absent.toml", 2, "absent.toml"),
        ("poisson-fit counts.h5ad -o out.h5ad --log counts.h5ad", 2, ".json"),
        ("poisson-fit counts.h5ad -o out.h5ad --scratch absent", 2, "--scratch"),
        ("impute counts.h5ad tenx -o out.h5ad", 2, "tenx"),
        ("poisson-fit -o out.h5ad", 2, "INPUT"),
        ("poisson-fit counts.h5ad -o out.csv", 2, ".h5ad at the end"),
        ("report counts.h5ad -o counts.h5ad", 2, ".html"),
        ("project counts.h5ad -o out.h5ad", 2, "--reference"),
        ("poisson-fit absent.h5ad -o out.h5ad", 1, "absent.h5ad"),
        ("poisson-fit counts.h5ad -o out.h5ad --layer 'layers[counts]'", 1, "layers[counts]"),
        ("poisson-fit proteins.csv -o out.h5ad", 1, "needs raw counts"),
        ("export counts.h5ad -o tables", 1, "holds no fit"),
        ("poisson-fit counts.h5ad -o out.h5ad --memory 10MB", 137, "--memory"),
    ],
)
def test_an_error_has_its_code_and_changes_nothing(line, code, message, wsvd, folder):
    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    assert message in wsvd(line, code).err.splitlines()[-1]
    assert {path: path.stat().st_mtime_ns for path in folder.iterdir()} == before


def test_the_output_is_checked_before_the_input_is_read(wsvd):
    assert wsvd("poisson-fit counts.h5ad -o absent/out.h5ad", 2).err.startswith("Error: Cannot write absent/")


@pytest.mark.parametrize(
    "line", ["impute -o out.h5ad", "impute -o out.csv", "ppca --write-fitted -o out.h5ad"]
)
def test_free_space_is_checked_before_fitting(line, wsvd, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    printed = wsvd(f"{line} counts.h5ad", 1).err
    assert "700 cells × 600 genes." in printed
    assert "1 MB free" in printed
    assert "Fitted" not in printed


@pytest.mark.parametrize(("handler", "code"), [(signal.SIG_IGN, 0), (signal.SIG_DFL, 130)])
def test_a_hangup_stops_the_job_unless_it_is_ignored_as_under_nohup(handler, code, wsvd, monkeypatch):
    monkeypatch.setattr(files, "annotate_file", lambda *_: signal.raise_signal(signal.SIGHUP))
    before = signal.signal(signal.SIGHUP, handler)
    try:
        wsvd("ppca proteins.csv -o out.h5ad", code)
    finally:
        signal.signal(signal.SIGHUP, before)


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (MemoryError(), 137, "Out of memory"),
        (EOFError("cut"), 1, "EOFError: cut"),
        (ZeroDivisionError("a bug"), 1, "ZeroDivisionError: a bug"),
    ],
)
def test_an_unforeseen_error_is_one_line_and_is_logged(error, code, message, wsvd, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(counts, "MODEL", replace(counts.MODEL, fit=fail))
    assert message in wsvd("poisson-fit counts.h5ad -o out.h5ad --log run.json", code).err.splitlines()[-1]
    record = json.loads(Path("run.json").read_text())
    assert record["status"] == "failed"
    assert "Traceback" in record["error"]
