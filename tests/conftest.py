import pytest

from tests.browsers import browser  # noqa: F401 (a fixture)
from tests.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty working directory. Runs in this process draw no pictures, which would be slow."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setattr("cnnctl.api.train.draw_run", lambda *arguments: None)
    return Project()
