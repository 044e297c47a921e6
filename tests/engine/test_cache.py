import os
import subprocess
import sys

KERNEL = """
from constants import STEP
from wsvd_cli.engine.jit import kernel

@kernel
def stepped(x):
    return x + STEP

print(stepped(1), sum(stepped.stats.cache_hits.values()))
"""


def test_a_kernel_is_cached_until_a_file_beside_it_changes(tmp_path):
    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-B", tmp_path / "main.py"], env=environment).split()

    (tmp_path / "main.py").write_text(KERNEL)
    (tmp_path / "constants.py").write_text("STEP = 1")
    assert [run(), run()] == [[b"2", b"0"], [b"2", b"1"]]
    (tmp_path / "constants.py").write_text("STEP = 5")
    assert run() == [b"6", b"0"]
