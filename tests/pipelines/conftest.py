import pytest

from tests.pipelines.plain_runner import RUN_GRAPH, run_plainly
from tests.pipelines.running import Prep


@pytest.fixture
def beam_prep(tmp_path, monkeypatch):
    """Runs `prep` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Prep()


@pytest.fixture
def prep(beam_prep, monkeypatch):
    """The same, with the steps of one-worker jobs run by a plain loop."""
    monkeypatch.setattr(RUN_GRAPH, run_plainly)
    return beam_prep


@pytest.fixture
def no_bucket(monkeypatch):
    """Keeps TensorFlow Datasets from looking in its public bucket."""
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
