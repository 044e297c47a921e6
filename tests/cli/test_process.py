"""What only a real process shows: imports, threads, signals, terminals and permissions."""

import os
import pty
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import anndata
import pytest

import wsvd_cli
from wsvd_cli import simulate

WSVD = [sys.executable, "-m", "wsvd_cli"]
ENDLESS = [
    "poisson-fit",
    "counts.h5ad",
    "-o",
    "out.h5ad",
    "--penalty",
    "0",
    "-k",
    "30",
    "--tol",
    "0",
    "--max-iter",
    "99999",
]


def after(line, expression, **environment):
    """The value of `expression` in a new process that has run a command."""
    script = (
        f"import sys; from wsvd_cli.cli.process import run; assert not run(sys.argv[1:]); print({expression})"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *line.split()],
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


@pytest.mark.parametrize(
    ("line", "slow"),
    [
        ("--help", {"numpy", "numba", "anndata", "h5py"}),
        ("impute --help", {"numpy", "numba", "anndata", "h5py"}),
        (
            "poisson-fit counts.h5ad --batch batch -o out.h5ad --log run.json",
            {"anndata", "pandas", "scanpy", "rich", "wsvd_cli.models.gaussian"},
        ),
    ],
)
def test_nothing_slow_is_imported(line, slow):
    assert after(line, f"sys.modules.keys() & {slow}") == "set()"


# Libraries load first: they choose their calls by the platform's name, which stays as it is.
WITHOUT_UNIX = """
import ctypes, os, signal, sys
import h5py, numba, platformdirs, psutil, scipy.linalg, threadpoolctl, typer
for name in ("preadv", "pread", "pwrite", "fork", "geteuid", "O_DIRECTORY", "fchown"):
    delattr(os, name)
del signal.SIGHUP, signal.SIGKILL, signal.SIGPIPE
sys.modules.update(resource=None, fcntl=None, pwd=None, termios=None)
from wsvd_cli.__main__ import main
main()
"""


@pytest.mark.parametrize("source", ["counts.h5ad", "tenx"])
def test_a_fit_needs_none_of_the_calls_that_windows_lacks(source):
    line = f"poisson-fit {source} -k 2 -o out.h5ad --log run.json"
    subprocess.run([sys.executable, "-c", WITHOUT_UNIX, *line.split()], check=True)
    assert anndata.read_h5ad("out.h5ad").obsm["X_pca"].any()


def test_one_thread_means_one_thread():
    threads = "__import__('psutil').Process().num_threads()"
    assert after("ppca counts.h5ad -o out.h5ad --threads 1", threads, OPENBLAS_NUM_THREADS="8") == "1"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_unwinds_cleanly(number, folder):
    Path("out.h5ad").write_text("an earlier output")
    before = set(folder.iterdir())
    with subprocess.Popen(
        [*WSVD, *ENDLESS],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # a background job inherits SIG_IGN
    ) as process:
        assert any(line.startswith("Iteration") for line in process.stderr)
        process.send_signal(number)
        rest = process.stderr.read()
    assert process.returncode == 130
    assert rest.endswith("Interrupted.\n")
    assert "Traceback" not in rest
    assert set(folder.iterdir()) == before
    assert Path("out.h5ad").read_text() == "an earlier output"


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "<&- >&- 2>&-", "2>&1 | true"])
def test_the_job_outlives_its_stderr(redirection):
    def exit_code(line):
        command = f"set -o pipefail; {shlex.join(WSVD)} {line} -o out.h5ad {redirection}"
        return subprocess.run(["bash", "-c", command]).returncode

    assert exit_code("ppca proteins.csv -k 0") == 2
    assert exit_code("ppca proteins.csv -k 2") == 0
    assert anndata.read_h5ad("out.h5ad").obsm["X_pca"].shape == (80, 2)


def test_a_terminal_gets_a_live_line_and_names_are_not_markup():
    shutil.copy("counts.h5ad", "[red]x.h5ad")
    ours, theirs = pty.openpty()
    command = [*WSVD, "poisson-fit", "[red]x.h5ad", "-o", "out.h5ad"]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux ends a terminal
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert b"\x1b[2K" in shown
    assert b"[red]x.h5ad" in shown


@pytest.fixture
def read_only_install(folder):
    """A copy of the package, and a function that runs it with no home and no right to write there."""
    install = folder / "install"
    shutil.copytree(
        Path(wsvd_cli.__file__).parent, install / "wsvd_cli", ignore=shutil.ignore_patterns("__pycache__")
    )
    environment = {"PYTHONPATH": str(install), "HOME": str(install / "home"), "NUMBA_DEBUG_CACHE": "1"}
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []

    def run(line, writable=False):
        subprocess.run(["chmod", "-R", "u+w" if writable else "a-w", install], check=True)
        command = [*as_user, *WSVD, *line.split()]
        done = subprocess.run(
            command, env=environment | {"PATH": os.environ["PATH"]}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    yield run
    subprocess.run(["chmod", "-R", "u+w", install], check=True)


def test_a_read_only_install_runs_and_uses_precompiled_kernels(read_only_install, folder):
    assert "data saved" in read_only_install("ppca proteins.csv -k 2 -o out.h5ad")
    assert not list(folder.rglob("*.zip"))
    assert anndata.read_h5ad("out.h5ad").obsm["X_pca"].any()

    read_only_install("compile", writable=True)
    simulate.counts(1500, 600).write_h5ad("large.h5ad")  # fitted in single precision
    for line in (
        "poisson-fit counts.h5ad",
        "impute tenx --sd",
        "fit effects.csv --se effects_se.csv",
        "ppca proteins.csv",
        "fit large.h5ad -k 3",
    ):
        said = read_only_install(f"{line} -o out.h5ad")
        assert "data loaded" in said
        assert "data saved" not in said  # numba's word for a kernel that it had to compile
    assert "data saved" not in read_only_install("report out.h5ad -o report.html")
