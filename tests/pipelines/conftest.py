import functools
import os

import pytest

from shardwright import pipelines
from shardwright.pipelines.runners import driver_process
from tests.pipelines.fake_dataflow import fake_dataflow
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
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # Waiting for the disk is a fifth of a small job.
    return beam_prep


@pytest.fixture
def to_tfrecord(prep, monkeypatch):
    """The API's function, with the same plain loop in place of a driver process."""
    monkeypatch.setattr(driver_process, "is_own_process", lambda: True)
    return functools.partial(pipelines.to_tfrecord, workers=1)


@pytest.fixture
def dataflow(tmp_path, monkeypatch):
    with fake_dataflow(tmp_path, monkeypatch) as service:
        yield service


@pytest.fixture
def no_bucket(monkeypatch):
    """Keeps TensorFlow Datasets from looking in its public bucket."""
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
