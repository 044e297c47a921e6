import os
from pathlib import Path

import pytest

from wsvd_cli.engine.threads import ThreadRunner

PUBLIC_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _without_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _without_skips_in_ci((yield))


def _without_skips_in_ci(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"CI runs every test. {report.longrepr[-1]}"
    return report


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
