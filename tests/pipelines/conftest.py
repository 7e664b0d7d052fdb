import pytest

from tests.pipelines.running import Prep


@pytest.fixture
def prep(tmp_path, monkeypatch):
    """Runs `prep` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Prep()
