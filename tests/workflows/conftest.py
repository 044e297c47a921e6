import os
import sysconfig

import pytest


@pytest.fixture(autouse=True)
def installed_commands(monkeypatch):
    """Workflows find wsvd on the PATH, which lacks this environment unless it has been activated."""
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
