from pathlib import Path

import pytest

from wsvd_cli.engine.threads import ThreadRunner

PUBLIC_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture
def runner():
    with ThreadRunner(2) as pool:
        yield pool


@pytest.fixture(scope="session")
def public_data():
    """Published data sets, which are not ours to commit."""
    if not PUBLIC_DATA.is_dir():
        pytest.skip(f"no data in {PUBLIC_DATA}")
    return PUBLIC_DATA
