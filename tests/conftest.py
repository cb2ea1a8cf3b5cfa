import gc
import os

import pytest

from tests.browsers import browser  # noqa: F401 (a fixture)
from tests.project import Project


def pytest_collection_finish():
    """Spare the garbage collector from going through every imported library again and again."""
    gc.freeze()


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty working directory. Runs in this process draw no pictures, which would be slow."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setattr("cnnctl.api.train.draw_run", lambda *arguments: None)
    if "PYTEST_XDIST_WORKER" in os.environ:  # The other cores are busy with other tests.
        monkeypatch.setattr("cnnctl.backends.select.physical_cores", lambda: 1)
    return Project()
