import hashlib
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.reader import ordering
from shardwright.reader.ordering import Order
from shardwright.reader.ordering.assignment import BatchRuns, WindowAssignment
from shardwright.reader.ordering.lanes import part_edges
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


splits = st.lists(st.tuples(st.integers(1, 150), st.sampled_from([1, 2, 8, 64])), min_size=1, max_size=5).map(
    lambda shards: split_of(*shards)
)
orders = st.sampled_from([1, 1, 2, 3, 8]).flatmap(
    lambda lanes: st.builds(
        Order,
        splits,
        batch_size=st.integers(1, 40 // lanes).map(lanes.__mul__),
        seed=st.none() | st.integers(0, 2**31),
        consecutive=st.booleans(),
        window_bytes=st.sampled_from([50, 1_000, 7_000, 10**6]),
        lanes=st.just(lanes),
    )
)


@pytest.mark.slow
@settings(max_examples=300)
@given(orders, st.integers(0, 3), st.booleans(), st.data())
def test_an_epoch_has_each_record_once_and_can_resume_at_any_position(order, epoch, vary, data):
    count = order.split.num_examples
    lengths = np.random.default_rng(0).integers(300, size=count) if vary else None
    whole = records(order, epoch, lengths=lengths)
    assert sorted(whole) == list(range(count))
    position = data.draw(st.integers(0, count - 1))
    assert records(order, epoch, position, lengths) == whole[position:]
    if order.seed is None and order.lanes == 1:
        assert whole == list(range(count))
    elif order.consecutive or order.seed is None:
        for batch in np.split(whole, range(order.batch_size, count, order.batch_size)):
            assert all((np.diff(part) == 1).all() for part in np.split(batch, part_edges(len(batch), order.lanes)))


@settings(max_examples=100)
@given(splits, st.integers(1, 30), st.integers(0, 99), st.none() | st.integers(1, 20))
def test_the_starts_of_windows_are_the_sums_of_their_pieces(split, num_windows, key, run_batch_size):
    pieces = Order(split, 1).blocks
    if run_batch_size:
        pieces = BatchRuns(pieces, run_batch_size, split.num_examples // run_batch_size)
    assignment = WindowAssignment(pieces, num_windows, key)
    held = [assignment.pieces_of(window) for window in range(assignment.num_windows)]
    sizes = [(pieces.first_record(numbers + 1) - pieces.first_record(numbers)).sum() for numbers in held]
    assert assignment.starts.tolist() == np.cumsum([0, *sizes[:-1]]).tolist()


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


def test_every_lane_of_sorted_data_gives_each_window_the_classes_in_proportion():
    order = Order(split_of((51_200, 4)), 32, seed=1, window_bytes=512_000, lanes=8)
    labels = (np.array(records(order)) // 5120).reshape(10, -1, 8, 4)  # By window, step, lane and row.
    for window, lane in itertools.product(range(10), range(8)):
        assert np.abs(np.bincount(labels[window, :, lane].ravel(), minlength=10) / 640 - 0.1).max() < 0.025
    assert np.mean([len(set(batch)) for batch in labels.reshape(-1, 32)]) > 9.5


def test_sorted_data_is_mixed_even_with_more_classes_than_a_window_holds():
    order = Order(split_of((10_000, 1)), 10, seed=1, window_bytes=10_000)
    first_tenth = np.array(records(order)[:1000])
    assert len(set(first_tenth // 20)) > 400  # Of 500 classes; 432 if fully shuffled.


@pytest.mark.parametrize(("lanes", "most_steps"), [(1, 1.3), (4, 1.45)])
def test_similar_lengths_share_batches_and_the_batches_are_shuffled(lanes, most_steps):
    lengths = np.random.default_rng(0).geometric(0.02, size=8192)
    batches = lengths[records(Order(split_of((8192, 64)), 32, seed=0, lanes=lanes), lengths=lengths)].reshape(-1, 32)
    longest = batches.max(axis=1)
    assert longest.sum() * 32 < most_steps * lengths.sum()  # 4 times with no sorting.
    assert 0.4 < np.mean(np.diff(longest) > 0) < 0.6


@pytest.mark.parametrize("lanes", [1, 8])
def test_a_terabyte_has_windows_of_the_usual_size(lanes):
    order = Order(split_of(*[(2_500_000, 1024)] * 4000), 256, seed=0, lanes=lanes)
    window = next(order.windows(0, 9 * 10**9))
    held = order.blocks.sizes(window.blocks).sum()
    assert window.start <= 9 * 10**9 < window.start + held
    assert held * 100 == pytest.approx(ordering.WINDOW_BYTES, rel=0.03)


@pytest.mark.parametrize(("lanes", "digest"), [(1, "b959ec7040f6c429"), (4, "bd765213051baffc")])
def test_the_order_changes_only_with_its_version(lanes, digest):
    """If this fails, runs in progress would skip and repeat examples: increase VERSION, or undo the change."""
    split, lengths = split_of((3000, 16), (1234, 64), record_bytes=40_000), np.arange(4234) * 7919 % 83
    found = [
        records(Order(split, 24, 5, consecutive, lanes=lanes), 2, lengths=lengths) for consecutive in (False, True)
    ]
    assert (ordering.VERSION, hashlib.sha256(repr(found).encode()).hexdigest()[:16]) == (2, digest)
