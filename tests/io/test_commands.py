"""Reading and writing as the real command does them."""

import signal
import subprocess
import sys

import anndata
import pytest
from numpy.testing import assert_array_equal

from tests.io import files
from wsvd_cli.cli.process import run


def scores(path, folder):
    assert run(["poisson-fit", str(path), "-k", "2", "--quiet", "-o", str(folder / "out.h5ad")]) == 0
    return anndata.read_h5ad(folder / "out.h5ad").obsm["X_pca"]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    return scores(files.h5ad(folder), folder)


@pytest.mark.parametrize("layout", files.WRITERS)
def test_every_layout_gives_identical_scores(layout, expected, tmp_path):
    assert expected.std() > 0
    assert_array_equal(scores(files.WRITERS[layout](tmp_path), tmp_path), expected)


SIGNAL_AFTER = """
import importlib, os, signal, sys
from wsvd_cli.cli.process import run

number, module, name, *arguments = sys.argv[1:]
module = importlib.import_module("wsvd_cli.io." + module)
step = getattr(module, name)

def step_then_signal(*given, **named):
    step(*given, **named)
    assert any(name.endswith(".tmp") or name.startswith("wsvd-scratch") for name in os.listdir())
    os.kill(os.getpid(), int(number))

setattr(module, name, step_then_signal)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
sys.exit(run(arguments))
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_while_the_input_is_being_replaced(number, tmp_path):
    before = files.h5ad(tmp_path).read_bytes()
    step = [str(int(number)), "write.output", "_write_values"]
    command = ["poisson-fit", "counts.h5ad", "-k", "2", "-o", "counts.h5ad"]
    done = subprocess.run(
        [sys.executable, "-c", SIGNAL_AFTER, *step, *command], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == (-number if number == signal.SIGKILL else 130), done.stderr
    assert (tmp_path / "counts.h5ad").read_bytes() == before
    assert number == signal.SIGKILL or files.names_in(tmp_path) == ["counts.h5ad"]


def test_a_signal_while_a_scratch_copy_is_being_made(tmp_path):
    files.cell_ranger_3(tmp_path / "in")
    script = "import wsvd_cli.io.assembly as a; a.Assembler._fits = lambda self: False" + SIGNAL_AFTER
    step = [str(int(signal.SIGTERM)), "assembly", "write_csr"]
    command = ["poisson-fit", "in", "-o", "out.h5ad"]
    done = subprocess.run([sys.executable, "-c", script, *step, *command], cwd=tmp_path, capture_output=True)
    assert done.returncode == 130, done.stderr
    assert files.names_in(tmp_path) == ["in"]
