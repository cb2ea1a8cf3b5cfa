import pytest


@pytest.fixture(autouse=True)
def no_backbones(project, monkeypatch):
    """Pictures are then compared by their colours."""
    monkeypatch.setattr("cnnctl.labelling.features.backbones_at_hand", lambda *arguments: [])
    monkeypatch.setattr("cnnctl.auditing.features.choose_backbones", lambda *arguments: [])
