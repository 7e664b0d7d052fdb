"""Reading from an object store: the same batches, few requests, and the local cache."""

import os
import threading

import pytest

from shardwright.reader import blocks, cache, open_records, read_batches
from shardwright.reader.chunks import ChunkReader
from shardwright.reader.layout import BatchLayout
from shardwright.reader.loading.windows import WindowLoader, all_rows
from shardwright.reader.ordering import Order
from shardwright.reader.threads import Threads
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format import index
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io import storage
from tests.pipelines.running import upload
from tests.trainer import samples

only_s3 = pytest.mark.parametrize("store", ["s3"], indirect=True)


def epoch(folder, **options):
    return [batch["n"].tolist() for batch in read_batches(folder, batch_size=8, **{"shuffle_seed": 0} | options)]


def in_small_windows(folder, num_windows=4):
    dataset = Dataset.open(folder)
    split = dataset.split("train")
    order = Order(split, 4, 0, window_bytes=-(-sum(shard.record_bytes for shard in split.shards) // num_windows))
    return ChunkReader(dataset, order).chunks(range(order.steps_per_epoch))


def shard_requests(store):
    lines, store.log = [line for _, line in store.log], []
    return [sum(suffix in line for line in lines) for suffix in (".index", ".tfrecord")]


@pytest.fixture
def remote(store, tmp_path):
    """Two shards of 8 blocks. The same dataset is in `tmp_path / "data"`."""
    samples.numbered(tmp_path / "data", 64, shard_records=32, block_records=4)
    address = upload(tmp_path / "data", store.root)
    store.log.clear()
    return address


@pytest.mark.parametrize("held_bytes", [0, 1 << 20])
def test_a_bucket_that_fails_gives_the_batches_of_a_local_folder(store, remote, tmp_path, monkeypatch, held_bytes):
    monkeypatch.setattr(blocks, "_MAX_HELD_INDEX_BYTES", held_bytes)
    store.fault_share = 0.3
    for options in [{}, {"shuffle_seed": None}, {"lanes": 2, "rank": 1, "world_size": 2, "epochs": 2}]:
        assert epoch(remote, **options) == epoch(tmp_path / "data", **options)
    assert open_records(remote)[33]["n"] == 33 and store.injected


@only_s3
def test_an_index_is_read_once_and_neighbours_are_read_together(store, remote, monkeypatch):
    epoch(remote, epochs=3)
    assert shard_requests(store) == [2, 2]
    list(in_small_windows(remote))
    assert (found := shard_requests(store))[0] == 2 and 8 <= found[1] <= 16
    monkeypatch.setattr(blocks, "_MAX_HELD_INDEX_BYTES", 0)
    list(in_small_windows(remote))
    assert shard_requests(store)[0] == 2 + 2 * 4


@pytest.mark.parametrize("record_bytes", [17, 100, 3000, 20_000, 140_000, 300_000, 5_000_000])
def test_a_block_and_its_entry_take_under_9_requests_a_megabyte(record_bytes):
    assert 2 / (index.block_records_for(record_bytes) * record_bytes / 1e6) < 9


@only_s3
def test_the_next_window_is_requested_before_this_one_arrives(store, remote):
    waiting, most, enough = [], [], threading.Event()

    def hold(request):
        if request.line.endswith(".tfrecord") and not enough.is_set():
            waiting.append(request)
            if len(waiting) > 4:  # A window has four blocks.
                enough.set()
            most.append(enough.wait(20))

    store.rule = hold
    list(in_small_windows(remote))
    assert most and all(most)


@only_s3
def test_the_batches_before_a_window_whose_index_is_damaged_are_still_delivered(store, remote):
    [*_, last] = Dataset.open(remote).split("train").shards
    storage.write(f"{remote}/{last.index.path}", bytes(last.index.num_bytes))
    dataset = Dataset.open(remote)
    order = Order(dataset.split("train"), 4, window_bytes=last.record_bytes // 2 + 1)
    chunks = []
    with pytest.raises(blocks.DamagedShardError, match="the index cannot be used"):
        chunks.extend(ChunkReader(dataset, order).chunks(range(order.steps_per_epoch)))
    assert len(chunks) == 2


@only_s3
def test_a_shard_that_is_one_stream_is_fetched_once_in_its_stored_order(store, tmp_path):
    samples.numbered(tmp_path, 64, shard_records=64, block_records=4, compression="sequential")
    dataset = Dataset.open(upload(tmp_path, store.root))
    order = Order(split := dataset.split("train"), 4, window_bytes=split.shards[0].record_bytes // 8)
    store.log.clear()
    loader = WindowLoader(dataset, order, BatchLayout(dataset.manifest, split), all_rows, Threads(1))
    assert not any(window.blocks.can_overlap for window in loader.windows(range(16)))
    assert shard_requests(store) == [1, 1]


def stored_bytes(folder):
    return sum(size for name, size in storage.files(str(folder), recursive=True).items() if "reserved" not in name)


@only_s3
@pytest.mark.parametrize("held_bytes", [0, 1 << 20])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_later_epochs_come_from_the_cache_and_damage_there_is_mended(
    store, tmp_path, monkeypatch, held_bytes, compression
):
    samples.numbered(tmp_path / "data", 64, shard_records=32, block_records=4, compression=compression)
    remote = upload(tmp_path / "data", store.root)
    monkeypatch.setattr(blocks, "_MAX_HELD_INDEX_BYTES", held_bytes)
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(tmp_path / "cache"))
    epoch(remote)
    shard_requests(store)
    assert epoch(remote, epoch=1) == epoch(tmp_path / "data", epoch=1) and open_records(remote)[33]["n"] == 33
    assert shard_requests(store) == [0, 0]
    for path in (tmp_path / "cache").glob("*/" + "?" * 32):
        data = path.read_bytes()
        path.write_bytes(data[: len(data) // 2] + bytes(byte ^ 1 for byte in data[len(data) // 2 : -9]))
    assert epoch(remote) == epoch(tmp_path / "data") and shard_requests(store) == [2, 2]
    assert epoch(remote) == epoch(tmp_path / "data") and shard_requests(store) == [0, 0]


@only_s3
def test_the_cache_keeps_what_fits_and_evicts_only_its_own_idle_datasets(store, remote, tmp_path, monkeypatch):
    folder, other = tmp_path / "cache", upload(tmp_path / "data", f"{store.root}/other")
    [first, _] = Dataset.open(remote).split("train").shards
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(folder))
    monkeypatch.setenv(cache.SIZE_VARIABLE, str(size := first.num_bytes + first.index.num_bytes))
    os.makedirs(folder / "the user's own")

    def second_epoch(address):
        epoch(address)
        shard_requests(store)
        assert epoch(address) == epoch(tmp_path / "data") and stored_bytes(folder) == size
        return shard_requests(store)

    assert second_epoch(remote) == [1, 1]
    in_use = open_records(remote)
    assert second_epoch(other) == [2, 2]
    del in_use
    assert second_epoch(other) == [1, 1] and (folder / "the user's own").exists()


@only_s3
@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        (cache.SIZE_VARIABLE, "lots", 'SHARDWRIGHT_CACHE_SIZE: "lots" is not a size'),
        (cache.FOLDER_VARIABLE, "/dev/null/cache", "cannot keep a cache here"),
        (cache.FOLDER_VARIABLE, "gs://bucket", "a folder on this machine"),
    ],
)
def test_a_cache_that_cannot_work_is_refused(remote, tmp_path, monkeypatch, variable, value, words):
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setenv(variable, value)
    with pytest.raises(ShardwrightError, match=words):
        epoch(remote)


def test_files_are_checked_by_one_listing(store, remote):
    dataset = Dataset.open(remote)
    store.log.clear()
    blocks.check_files(dataset, split := dataset.split("train"))
    assert len(store.log) == 1
    storage.delete(dataset.path(split.shards[1]))
    with pytest.raises(blocks.DamagedShardError, match="the file is missing"):
        blocks.check_files(dataset, split)
