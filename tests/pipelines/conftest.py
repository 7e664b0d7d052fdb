import pytest

from shardwright import pipelines
from shardwright.pipelines.build.row_plans import RowPlan
from tests.pipelines.fake_dataflow import fake_dataflow
from tests.pipelines.running import Prep


@pytest.fixture
def beam_prep(tmp_path, monkeypatch):
    """Runs `prep` in this process, in an empty folder. Even a small job runs on Beam."""
    monkeypatch.chdir(tmp_path)
    return Prep(runner="DirectRunner")


@pytest.fixture
def prep(tmp_path, monkeypatch):
    """The same, with no Beam for a job of one worker, even if it has many partitions of images or for a transform."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(RowPlan, "is_small", True)
    return Prep()


@pytest.fixture
def to_tfrecord(prep):
    return pipelines.to_tfrecord


@pytest.fixture
def dataflow(tmp_path, monkeypatch):
    with fake_dataflow(tmp_path, monkeypatch) as service:
        yield service


@pytest.fixture
def no_bucket(monkeypatch):
    """Keeps TensorFlow Datasets from looking in its public bucket."""
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
