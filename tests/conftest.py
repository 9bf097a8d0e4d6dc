import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import settings

from adr_inverse.parallel import Team

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell makes its background jobs ignore Ctrl-C, and their children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# One cache for all tests, apart from the user's. Compiled forms stay in it between runs.
os.environ.setdefault(
    "ADR_INVERSE_CACHE", str(Path(tempfile.gettempdir()) / f"adr-inverse-tests-{os.getuid()}")
)


@pytest.fixture
def folder(tmp_path):
    """A temporary folder that all ranks share."""
    return Team().share(tmp_path)


@pytest.fixture
def saved(tmp_path):
    """Writes text or bytes to a file, and returns its path."""

    def save(content, name="r.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def pytest_runtest_logreport(report):
    """A failure on one rank would leave the others waiting for ever."""
    team = Team()
    if report.failed and team.size > 1:
        print(f"\nrank {team.rank}: {report.nodeid}\n{report.longreprtext}", file=sys.__stderr__, flush=True)
        time.sleep(0.2)
        team.comm.Abort(1)
