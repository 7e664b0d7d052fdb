"""The reader-only install. `make test-reader` runs this file first, before it adds any framework."""

import importlib.util

import pytest

from shardwright.reader import open_records, read_batches
from shardwright.schemas.errors import ShardwrightError
from tests.frameworks.conftest import ROOT


def test_the_environment_has_neither_tensorflow_nor_beam():
    assert [name for name in ("tensorflow", "apache_beam", "pyarrow") if importlib.util.find_spec(name)] == []


@pytest.mark.parametrize(
    "folder", ["dataset-v1/table", "dataset-v1/text", "dataset-v2/transformed", "dataset-v2/media"]
)
def test_stored_datasets_are_read(folder):
    records = open_records(ROOT / "tests/fixtures" / folder)
    batches = read_batches(ROOT / "tests/fixtures" / folder, batch_size=2, shuffle_seed=0, lanes=2)
    assert sum(len(batch[next(iter(records[0]))]) for batch in batches) == len(records) > 2


def test_a_bucket_says_what_to_install(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    with pytest.raises(ShardwrightError, match="pip install botocore"):
        read_batches("s3://bucket/data", batch_size=1)


def test_read_arrow_says_what_it_needs():
    from shardwright.reader import read_arrow
    from shardwright.schemas.errors import ShardwrightError

    with pytest.raises(ShardwrightError, match="pip install pyarrow"):
        read_arrow("anywhere")
