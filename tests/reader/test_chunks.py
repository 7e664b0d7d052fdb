"""Any rank gets the right rows for any range of steps, and reads no more than they need."""

import concurrent.futures
import dataclasses
import itertools
from unittest import mock

import google_crc32c
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.reader import chunks
from shardwright.reader.blocks import DamagedShardError
from shardwright.reader.chunks import ChunkReader
from shardwright.reader.decoding.chunk import batches_of
from shardwright.reader.loading import blocks
from shardwright.reader.loading.windows import WindowExchange
from shardwright.reader.ordering import Order
from shardwright.reader.request import RankRows
from tests.reader.conftest import shard_bytes
from tests.reader.test_ordering import records
from tests.tiers import slow
from tests.trainer import samples
from tests.trainer.writing import feature, write_dataset

COUNT = 157
LENGTHS = np.random.default_rng(0).integers(20, size=COUNT)


@pytest.fixture(scope="module", params=[None, *slow("fixed", "gzip", "sequential")])
def dataset(request, tmp_path_factory):
    folder, layout = tmp_path_factory.mktemp("numbered"), {"shard_records": 60, "block_records": 4}
    if request.param == "fixed":
        return write_dataset(folder, {"n": feature("int64")}, {"train": {"n": np.arange(COUNT)}}, **layout)
    return samples.numbered(folder, COUNT, compression=request.param, **layout)


@st.composite
def orders(draw, split):
    lanes = draw(st.sampled_from([1, 1, 2, 3, 4, 8]))
    drop_remainder = draw(st.booleans())
    return Order(
        split,
        batch_size=lanes
        * draw(st.integers(-(-8 // lanes), (40 if drop_remainder or draw(st.booleans()) else 170) // lanes)),
        seed=draw(st.none() | st.integers(0, 9)),
        consecutive=draw(st.booleans()),
        window_bytes=draw(st.sampled_from([300, 900, 4_000, 10**6])),
        lanes=lanes,
        drop_remainder=drop_remainder,
    )


def batches(dataset, order, steps, rank=0, world_size=1, exchange=None):
    reader = ChunkReader(dataset, order, rows=RankRows(rank, world_size))
    return [batch for chunk in reader.chunks(steps, exchange) for batch in batches_of(chunk, reader.layout)]


def as_lists(batches):
    return [{name: array.tolist() for name, array in batch.items()} for batch in batches]


@settings(max_examples=30)
@given(st.data())
def test_every_example_comes_once_an_epoch_and_any_steps_give_the_same_batches(dataset, data):
    order = data.draw(orders(dataset.split("train")))
    count, is_variable = order.steps_per_epoch, bool(dataset.variable_names)
    with mock.patch.object(chunks, "_CHUNK_BYTES", data.draw(st.sampled_from([500, 5_000, 10**6]))):
        whole = as_lists(batches(dataset, order, range(2 * count)))
        first = data.draw(st.integers(0, 2 * count))
        steps = range(first, data.draw(st.integers(first, 2 * count)), data.draw(st.integers(1, 5)))
        assert as_lists(batches(dataset, order, steps)) == [whole[step] for step in steps]
    for epoch in range(2):
        numbers = [batch["n"] for batch in whole[epoch * count : (epoch + 1) * count]]
        expected = records(order, epoch, lengths=LENGTHS if is_variable else None)
        assert sorted(expected) == list(range(COUNT))
        assert list(itertools.chain(*numbers)) == expected[: order.examples_per_epoch]
        assert {len(batch) for batch in numbers[: None if order.drop_remainder else -1]} <= {order.batch_size}
    for batch in whole if is_variable else []:
        for n, ids, length in zip(batch["n"], batch["ids"], batch["ids_length"], strict=True):
            assert length == LENGTHS[n] and ids == [n] * length + [0] * (len(ids) - length)


@settings(max_examples=12)
@given(st.data())
def test_any_number_of_ranks_gets_the_same_global_batches(dataset, data):
    order = data.draw(orders(dataset.split("train")))
    steps = range(data.draw(st.integers(0, order.steps_per_epoch - 1)), order.steps_per_epoch + 1)
    whole = as_lists(batches(dataset, order, steps))
    for world_size in 2, 3, 4, 8:
        by_rank = [batches(dataset, order, steps, rank, world_size) for rank in range(world_size)]
        by_step = list(zip(*by_rank, strict=True))
        joined = [{name: np.concatenate([part[name] for part in parts]) for name in parts[0]} for parts in by_step]
        assert as_lists(joined) == whole
        assert all(np.ptp([len(part["n"]) for part in parts]) <= 1 for parts in by_step)


@pytest.mark.slow
@settings(max_examples=30)
@given(st.data())
def test_recutting_the_last_batches_keeps_the_order_and_gives_every_rank_a_row(dataset, data):
    order, world_size = data.draw(orders(dataset.split("train"))), data.draw(st.integers(2, 8))
    recut = dataclasses.replace(order, min_batch_size=world_size)
    steps = range(2 * recut.steps_per_epoch)
    by_rank = [as_lists(batches(dataset, recut, steps, rank, world_size)) for rank in range(world_size)]
    found = [batch["n"] for parts in zip(*by_rank, strict=True) for batch in parts]
    expected = [n for batch in batches(dataset, order, range(2 * order.steps_per_epoch)) for n in batch["n"]]
    assert all(found) and list(itertools.chain(*found)) == expected
    later = steps[max(recut.steps_per_epoch - data.draw(st.integers(1, 3)), 0) :: data.draw(st.integers(1, 3))]
    assert as_lists(batches(dataset, recut, later, 1, world_size)) == [by_rank[1][step] for step in later]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return samples.numbered(tmp_path_factory.mktemp("large"), 4000, shard_records=1000, block_records=4)


def in_windows(dataset, count, batch_size, **options):
    split = dataset.split("train")
    return Order(split, batch_size, seed=0, window_bytes=split.num_bytes // count + 1, **options)


@pytest.mark.parametrize("lanes", [1, 2])
def test_a_late_start_reads_one_window_and_its_index_entries(large, reads, lanes):
    split = large.split("train")
    for step in (0, 365):
        reads.clear()
        assert len(batches(large, in_windows(large, 20, 10, lanes=lanes), range(step, step + 1))) == 1
        for suffix, total in ((".tfrecord", split.num_bytes), (".index", sum(s.index.num_bytes for s in split.shards))):
            assert 0 < sum(size for path, size in reads if path.endswith(suffix)) < total / 14


@pytest.mark.parametrize("consecutive", [False, True])
def test_with_lanes_each_rank_reads_only_its_share(large, reads, consecutive):
    order = in_windows(large, 4, 32, lanes=8, consecutive=consecutive)
    for rank in range(4):
        reads.clear()
        batches(large, order, range(order.steps_per_epoch), rank, 4)
        assert 0.2 < shard_bytes(reads) / order.split.num_bytes < 0.28


def through_exchange(dataset, order, steps, num_workers, shared=None):
    """Each worker is a thread here, and takes every `num_workers`th step."""
    shared = np.zeros(WindowExchange.bytes_needed(order.window_bytes), np.uint8) if shared is None else shared
    exchanges = [WindowExchange(shared, 5, worker, num_workers) for worker in range(num_workers)]
    with concurrent.futures.ThreadPoolExecutor(num_workers) as pool:
        parts = list(pool.map(lambda e: batches(dataset, order, steps[e.worker :: num_workers], 0, 1, e), exchanges))
    return [batch for turn in itertools.zip_longest(*parts) for batch in turn if batch is not None]


@pytest.mark.parametrize(("num_workers", "lanes"), [(2, 1), (3, 4)])
def test_workers_that_take_turns_read_each_block_once_between_them(large, reads, num_workers, lanes):
    order = in_windows(large, 6, 20, lanes=lanes)
    steps = range(order.steps_per_epoch)
    expected = as_lists(batches(large, order, steps))
    reads.clear()
    assert as_lists(through_exchange(large, order, steps, num_workers)) == expected
    assert 0.99 < shard_bytes(reads) / order.split.num_bytes < 1.1
    assert as_lists(through_exchange(large, order, steps[-1:], num_workers)) == expected[-1:]


def test_wrong_bytes_from_another_worker_are_noticed_and_read_again(large, monkeypatch):
    order, publish = in_windows(large, 6, 20), WindowExchange.publish
    monkeypatch.setattr(WindowExchange, "publish", lambda self, position, data: publish(self, position, data[::-1]))
    assert as_lists(through_exchange(large, order, range(200), 2)) == as_lists(batches(large, order, range(200)))


def test_the_compiled_checksum_is_the_librarys_at_any_size_and_alignment():
    """A wrong one would go unnoticed elsewhere, because a block that fails it is read again in the plain way."""
    rng = np.random.default_rng(0)
    memory, sizes = np.frombuffer(rng.bytes(20_000), np.uint8).copy(), np.r_[:3100, rng.integers(19_000, size=50)]
    starts = rng.integers(1000, size=len(sizes))
    expected = [google_crc32c.value(memory[at : at + size].tobytes()) for at, size in zip(starts, sizes, strict=True)]
    assert blocks.checksums(memory, starts, sizes).tolist() == expected


def test_the_batches_before_a_damaged_window_are_delivered(tmp_path):
    dataset = samples.numbered(tmp_path, 400, shard_records=100)
    next(tmp_path.glob("*-00003.tfrecord")).write_bytes(b"")
    reader, steps = ChunkReader(dataset, Order(dataset.split("train"), 10, window_bytes=1000)), []
    with pytest.raises(DamagedShardError, match=r"00003\.tfrecord: the file has 0 bytes"):
        steps.extend(chunk.num_steps for chunk in reader.chunks(range(40)))
    assert 28 <= sum(steps) <= 30
