"""The modules' shell scripts, run with their variables filled in. Nextflow itself is not run."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import anndata
import pytest

from wsvd_cli import __version__

ROOT = Path(__file__).resolve().parents[2]
MODULES = ROOT / "workflows/nextflow/modules/wsvd"
AWKWARD = '-day 3 (Ann\'s); $(touch hacked) `touch hacked` & "more"'


def quoted(text):
    """What quoted.nf does, with the replacement read from it."""
    old, new = re.search(r'replace\("(.*)", "(.*)"\) \+', (MODULES / "quoted.nf").read_text()).groups()
    return "'" + text.replace(old, new.replace("\\\\", "\\")) + "'"


def run_task(module, section, data, folder, args=""):
    """Stage `data` and run a script as Nextflow would. Returns what the declared outputs match."""
    source = (MODULES / module / "main.nf").read_text()
    script = re.search(rf'{section}:.*?"""(.*?)"""', source, re.DOTALL)[1]
    (folder / "input").mkdir(parents=True)
    (folder / "input" / data.name).symlink_to(data)
    staged = '"input/{}"'.format(data.name.replace('"', '""'))
    values = {
        "sheet": " ".join(map(quoted, ['"sample","path"', f'"001",{staged}', f'"002",{staged}'])),
        "source": quoted(f"input/{data.name}"),
        "prefix": quoted(AWKWARD),
        "budget": f"--memory {2**31}",
        "args": args,
        "task.cpus": "1",
        "task.process": "PIPELINE:STEP",
    }
    script = re.sub(r"\\(.)|\$\{(.*?)\}", lambda match: match[1] or values[match[2]], script)
    subprocess.run(["bash", "-ue", "-c", script], cwd=folder, check=True)
    assert (folder / "versions.yml").read_text() == f'"PIPELINE:STEP":\n    wsvd: {__version__}\n'
    assert not (folder / "hacked").exists()
    return [path for pattern in re.findall(r'path\("(.*?)"\)', source) for path in folder.glob(pattern)]


def test_the_scripts_fit_and_report_under_an_awkward_name(tmp_path):
    counts = shutil.copytree(ROOT / "example_data/tenx", tmp_path / AWKWARD)
    fitted, record = run_task("poissonfit", "script", counts, tmp_path / "fit", "--rank 3")
    assert fitted.name == f"{AWKWARD}.h5ad"
    assert anndata.read_h5ad(fitted).obsm["X_pca"].shape == (600, 3)
    settings = json.loads(record.read_text())["parameters"]
    assert (settings["threads"], settings["memory"]) == (1, 2**31)
    (page,) = run_task("report", "script", fitted, tmp_path / "report")
    assert "Can it be trusted?" in page.read_text()


@pytest.mark.parametrize(("module", "endings"), [("poissonfit", ["h5ad", "json"]), ("report", ["html"])])
def test_a_stub_leaves_every_declared_output(tmp_path, module, endings):
    outputs = run_task(module, "stub", ROOT / "example_data/counts.h5ad", tmp_path)
    assert [path.name for path in outputs] == [f"{AWKWARD}.{ending}" for ending in endings]
