"""The memory, threads and scratch space that reading may use."""

import shutil
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

from wsvd_cli.io.failures import writing


@dataclass
class Workspace:
    """Closing `cleanup` closes every file that was opened and removes every scratch copy."""

    memory: int
    scratch: Path
    threads: int = 1
    cleanup: ExitStack = field(default_factory=ExitStack)

    def new_folder(self) -> Path:
        """An empty scratch folder."""
        folder = self.scratch.absolute() / f"wsvd-scratch-{uuid4().hex[:12]}"
        self.cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        with writing(f"a scratch copy in {self.scratch}"):
            folder.mkdir(parents=True)
        return folder
