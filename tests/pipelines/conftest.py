import pytest

from tests.pipelines.plain_runner import run_plainly
from tests.pipelines.running import Prep


@pytest.fixture
def beam_prep(tmp_path, monkeypatch):
    """Runs `prep` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Prep()


@pytest.fixture
def prep(beam_prep, monkeypatch):
    """The same, with the steps of one-worker jobs run by a plain loop."""
    monkeypatch.setattr("shardwright.pipelines.runners.driver.run_graph", run_plainly)
    return beam_prep
