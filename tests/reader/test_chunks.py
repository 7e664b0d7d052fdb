"""Chunks hold the right records for any range of steps, and reading them touches no other window."""

import itertools
from unittest import mock

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.reader import chunks
from shardwright.reader.chunks import ChunkReader
from shardwright.reader.matrices import fixed_shape_layouts
from shardwright.reader.ordering import Order
from tests.trainer import samples


@pytest.fixture(scope="module", params=[None, "gzip", "sequential"])
def stored(request, tmp_path_factory):
    """A dataset, and its records as TensorFlow's own reader finds them."""
    folder = tmp_path_factory.mktemp("numbered")
    dataset = samples.numbered(folder, 157, shard_records=60, block_records=4, compression=request.param)
    paths = [dataset.path(shard) for shard in dataset.split("train").shards]
    return dataset, list(tf.data.TFRecordDataset(paths, request.param and "GZIP").as_numpy_iterator())


@settings(max_examples=60)
@given(
    batch_size=st.integers(1, 170),
    seed=st.none() | st.integers(0, 9),
    consecutive=st.booleans(),
    window_bytes=st.sampled_from([100, 900, 4_000, 10**6]),
    long_record_bytes=st.sampled_from([1, 10**6]),
    decodes=st.booleans(),
    data=st.data(),
)
def test_any_range_of_steps_gives_the_same_batches_as_reading_from_the_start(
    stored, batch_size, seed, consecutive, window_bytes, long_record_bytes, decodes, data
):
    dataset, expected = stored
    order = Order(dataset.split("train"), batch_size, seed, consecutive, window_bytes)
    layouts = fixed_shape_layouts({"n": dataset.manifest.features["n"]}) if decodes else []
    if decodes:
        expected = [
            tf.train.Example.FromString(record).features.feature["n"].int64_list.value[0] for record in expected
        ]

    def batches(first, last):
        found = []
        with mock.patch.multiple(chunks, _LONG_RECORD_BYTES=long_record_bytes, _CHUNK_BYTES=500):
            reader = ChunkReader(dataset, order, layouts)
        for chunk in reader.chunks(first, last):
            records = [chunk.data[at : at + size] for at, size in zip(chunk.starts, chunk.sizes, strict=True)]
            records = chunk.matrices[0].ravel().tolist() if decodes else records
            found += [records[at : at + batch_size] for at in range(0, len(records), batch_size)]
        return found

    steps = order.steps_per_epoch
    whole = batches(0, 2 * steps)
    for epoch in whole[:steps], whole[steps:]:
        assert sorted(itertools.chain(*epoch)) == sorted(expected)
        assert {len(batch) for batch in epoch[:-1]} <= {batch_size}
    first = data.draw(st.integers(0, 2 * steps))
    last = data.draw(st.integers(first, 2 * steps))
    assert batches(first, last) == whole[first:last]


def test_a_late_start_reads_one_window_and_its_index_entries(tmp_path, reads):
    dataset = samples.numbered(tmp_path, 4000, shard_records=1000)
    split = dataset.split("train")
    order = Order(split, 10, seed=0, window_bytes=split.num_bytes // 20 + 1)
    for step in (0, 365):
        reads.clear()
        next(ChunkReader(dataset, order).chunks(step, 400))
        for suffix, total in ((".tfrecord", split.num_bytes), (".index", sum(s.index.num_bytes for s in split.shards))):
            assert 0 < sum(size for path, size in reads if path.endswith(suffix)) < total / 14
