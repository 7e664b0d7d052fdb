import hashlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.reader import ordering
from shardwright.reader.ordering import Order
from shardwright.schemas.format.manifest import File, Shard, Split


def split_of(*shards, record_bytes=100):
    """Describe a split that has no files. Each shard is a pair of its record count and its records per block."""
    file = File(path="nowhere", num_bytes=1, checksum="crc32c:00000000")
    described = [
        Shard(**file.model_dump(), index=file, num_examples=n, block_records=block, record_bytes=n * record_bytes)
        for n, block in shards
    ]
    return Split(num_examples=sum(n for n, _ in shards), shards=described, statistics={})


def records(order, epoch=0, position=0, lengths=None):
    """The numbers of an epoch's records from `position` on, found without the order's block arithmetic."""
    blocks, first = [], 0
    for shard in order.split.shards:
        numbers = np.arange(first, first := first + shard.num_examples)
        blocks += np.split(numbers, range(shard.block_records, len(numbers), shard.block_records))
    found = []
    for window in order.windows(epoch, position):
        held = np.concatenate([blocks[block] for block in window.blocks])
        arranged = held[window.record_order(None if lengths is None else lengths[held])]
        found += arranged[position + len(found) - window.start :].tolist()
    return found


orders = st.builds(
    Order,
    st.lists(st.tuples(st.integers(1, 150), st.sampled_from([1, 2, 8, 64])), min_size=1, max_size=5).map(
        lambda shards: split_of(*shards)
    ),
    batch_size=st.integers(1, 40),
    seed=st.none() | st.integers(0, 2**31),
    consecutive=st.booleans(),
    window_bytes=st.sampled_from([50, 1_000, 7_000, 10**6]),
)


@settings(max_examples=200)
@given(orders, st.integers(0, 3), st.booleans(), st.data())
def test_an_epoch_has_each_record_once_and_can_resume_at_any_position(order, epoch, vary, data):
    count = order.split.num_examples
    lengths = np.random.default_rng(0).integers(300, size=count) if vary else None
    whole = records(order, epoch, lengths=lengths)
    assert sorted(whole) == list(range(count))
    position = data.draw(st.integers(0, count - 1))
    assert records(order, epoch, position, lengths) == whole[position:]
    if order.seed is None:
        assert whole == list(range(count))
    elif order.consecutive:
        batches = [whole[at : at + order.batch_size] for at in range(0, count, order.batch_size)]
        assert all(batch == list(range(batch[0], batch[0] + len(batch))) for batch in batches)


@pytest.mark.parametrize("consecutive", [False, True])
def test_seed_and_epoch_each_change_the_order(consecutive):
    def first(seed, epoch):
        return tuple(records(Order(split_of((2000, 8)), 10, seed, consecutive, 20_000), epoch)[:100])

    assert len({first(seed, epoch) for seed in range(3) for epoch in range(3)}) == 9


def test_every_window_of_sorted_data_has_each_class_in_proportion():
    order = Order(split_of((30_000, 16), (21_200, 16)), 32, seed=1, window_bytes=512_000)
    labels = np.array(records(order)) // 5120
    starts = [window.start for window in order.windows(0)]
    assert len(starts) == 10
    for window in np.split(labels, starts[1:]):
        assert np.abs(np.bincount(window, minlength=10) / len(window) - 0.1).max() < 0.005
    assert np.mean([len(set(batch)) for batch in labels.reshape(-1, 32)]) > 9.5  # 9.66 if fully shuffled.


def test_sorted_data_is_mixed_even_with_more_classes_than_a_window_holds():
    order = Order(split_of((10_000, 1)), 10, seed=1, window_bytes=10_000)
    first_tenth = np.array(records(order)[:1000])
    assert len(set(first_tenth // 20)) > 400  # Of 500 classes; 432 if fully shuffled.


def test_similar_lengths_share_batches_and_the_batches_are_shuffled():
    lengths = np.random.default_rng(0).geometric(0.02, size=8192)
    batches = lengths[records(Order(split_of((8192, 64)), 32, seed=0), lengths=lengths)].reshape(-1, 32)
    longest = batches.max(axis=1)
    assert longest.sum() * 32 < 1.3 * lengths.sum()  # 4 times with no sorting.
    assert 0.4 < np.mean(np.diff(longest) > 0) < 0.6


def test_a_terabyte_has_windows_of_the_usual_size():
    order = Order(split_of(*[(2_500_000, 1024)] * 4000), 256, seed=0)
    window = next(order.windows(0, 9 * 10**9))
    held = order.blocks.sizes(window.blocks).sum()
    assert window.start <= 9 * 10**9 < window.start + held
    assert held * 100 == pytest.approx(ordering.WINDOW_BYTES, rel=0.02)


def test_the_order_changes_only_with_its_version():
    """If this fails, runs in progress would skip and repeat examples: increase VERSION, or undo the change."""
    split, lengths = split_of((3000, 16), (1234, 64), record_bytes=40_000), np.arange(4234) * 7919 % 83
    found = [records(Order(split, 24, 5, consecutive), 2, lengths=lengths) for consecutive in (False, True)]
    assert (ordering.VERSION, hashlib.sha256(repr(found).encode()).hexdigest()[:16]) == (1, "b959ec7040f6c429")
