import pytest

from shardwright.reader.loading import blocks
from shardwright.schemas.io import storage
from tests.pipelines.conftest import beam_prep, prep

__all__ = ["beam_prep", "prep"]


@pytest.fixture
def reads(monkeypatch):
    """A list that receives the path and size of each read, whether by the storage layer or by the compiled loop."""
    made, read, read_ranges = [], storage.read, blocks.read_ranges

    def recording(path, *span):
        data = read(path, *span)
        made.append((path, len(data)))
        return data

    def recording_ranges(paths, files, offsets, sizes, *destination):
        made.extend((paths[file], size) for file, size in zip(files.tolist(), sizes.tolist(), strict=True))
        return read_ranges(paths, files, offsets, sizes, *destination)

    monkeypatch.setattr(storage, "read", recording)
    monkeypatch.setattr(blocks, "read_ranges", recording_ranges)
    return made


def shard_bytes(reads):
    return sum(size for path, size in reads if ".tfrecord" in path)
