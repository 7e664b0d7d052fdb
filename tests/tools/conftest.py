import pytest

from tests.pipelines.conftest import beam_prep, prep

__all__ = ["beam_prep", "prep"]


@pytest.fixture
def no_bucket(monkeypatch):
    """Keeps TensorFlow Datasets from looking in its public bucket."""
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
