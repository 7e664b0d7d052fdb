import pytest

from shardwright.schemas.io import storage


@pytest.fixture
def reads(monkeypatch):
    """A list that receives the path and size of each read from storage."""
    made, read = [], storage.read

    def recording(path, *span):
        data = read(path, *span)
        made.append((path, len(data)))
        return data

    monkeypatch.setattr(storage, "read", recording)
    return made
