import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()


def examples(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.DOTALL | re.MULTILINE)


@pytest.fixture
def run(tmp_path):
    """Runs a program in a folder that holds the example data, with this environment's `wsvd` on the PATH."""
    (tmp_path / "example_data").symlink_to(ROOT / "example_data")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def call(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return call


def test_the_readmes_commands_run_in_order(run, tmp_path):
    lines = [
        line for line in "".join(examples("sh")).splitlines() if not re.match(r"#|python3|pip |make |$", line)
    ]
    assert lines
    for line in lines:
        run("sh", "-c", line)
        assert (tmp_path / re.search(r" -o (\S+)", line)[1]).stat().st_size > 0


def test_the_readmes_python_runs(run):
    assert re.fullmatch(r"\(700, \d+\)\n", run(sys.executable, "-c", "".join(examples("python"))))


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("README.md", "python{} -m venv"),
        ("pyproject.toml", 'requires-python = ">={}"'),
        ("workflows/snakemake/wrapper/environment.yaml", "python={}\n"),
    ],
)
def test_every_way_to_install_names_the_same_python(path, words):
    assert words.format((ROOT / ".python-version").read_text().strip()) in (ROOT / path).read_text()


def test_the_readme_lists_every_page():
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in README] == []


def test_the_architecture_page_matches_the_package():
    page, package = (ROOT / "docs" / "architecture.md").read_text(), ROOT / "wsvd_cli"
    folders = {f"{path.parent.relative_to(package).as_posix()}/" for path in package.glob("*/**/__init__.py")}
    modules = {path.name for path in package.glob("[!_]*.py")}
    assert set(re.findall(r"^\| `([\w/]+(?:/|\.py))` \|", page, re.MULTILINE)) == folders | modules
    named = re.findall(r"`((?:\w+/)+\w+\.py)", page)
    for folder, files in re.findall(r"^\| `([\w/]+/)` \|.*\| (.*) \|$", page, re.MULTILINE):
        named += [folder + name for name in re.findall(r"`(\w+\.py)`", files)]
    assert [name for name in named if not (package / name).exists() and not (ROOT / name).exists()] == []
