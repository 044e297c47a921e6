"""Snakemake wrapper for any wsvd command. No shell is involved, so names may hold any character."""

import shlex
import subprocess
from contextlib import nullcontext
from pathlib import Path

job = snakemake  # noqa: F821  (Snakemake supplies it)

# Named inputs are the options of the same name: samples, obs, config, reference, se, only.
options = {name.replace("_", "-"): path for name, path in job.input.items() if name != "data"}
options |= {"output": job.output[0], "threads": job.threads}
if isinstance(megabytes := job.resources.get("mem_mb"), int):
    options["memory"] = f"{megabytes}MB"
if record := job.log.get("json"):
    options["log"] = record

# Beside a sample sheet, which names the files itself, `data` only tells Snakemake what to watch.
data = [] if "samples" in options else job.input.get("data") or job.input[0]
extra = job.params.get("extra", [])
command = [
    "wsvd",
    job.params.command,
    *(f"--{name}={value}" for name, value in options.items()),
    *(shlex.split(extra) if isinstance(extra, str) else map(str, extra)),
    "--",
    *([data] if isinstance(data, str) else data),
]
messages = next((path for path in job.log if path != record), None)
with Path(messages).open("w") if messages else nullcontext() as stderr:
    raise SystemExit(subprocess.run(command, stderr=stderr, check=False).returncode)
