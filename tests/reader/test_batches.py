"""`read_batches` and `open_records`."""

import itertools
import pickle
import subprocess
import sys
import warnings

import numpy as np
import psutil
import pytest

from shardwright.reader import open_records, read_batches
from shardwright.schemas.errors import ShardwrightError
from tests import foreign
from tests.pipelines.running import Prep
from tests.reader.conftest import shard_bytes
from tests.trainer import samples
from tests.trainer.writing import feature, write_dataset

LENGTHS = [3, 0, 5, 0, 0]


def write_every_type(folder, **options):
    """Write five rows with a feature of each type and kind of shape. Return the features, and the values to expect."""
    rng, features, columns = np.random.default_rng(0), {}, {}

    def values(dtype, shape):
        if dtype in ("string", "bytes"):
            choices = [b"", "é\n".encode(), b"end\0"] if dtype == "string" else [b"", b"\xff\0"]
            return np.array(np.array(choices, object)[rng.integers(len(choices), size=shape)], object)
        if dtype == "bool":
            return rng.random(shape) > 0.5
        if dtype.startswith("float"):
            return rng.choice([np.nan, -np.inf, 0.1, -3.5], shape).astype(dtype)
        return rng.choice(np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype), shape)

    dtypes = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    dtypes += ["bool", "float16", "float32", "float64", "string", "bytes"]
    for dtype, shape in itertools.product(dtypes, [(), (2, 3), (None,), (None, 2)]):
        for name in [f"{dtype} {shape}", f"another {dtype} {shape}"][: 1 if None in shape else 2]:
            features[name] = feature(dtype, *shape)
            columns[name] = [values(dtype, [n if size is None else size for size in shape]) for n in LENGTHS]
            if dtype == "string" and not shape:
                columns[name] = [value.item().decode() for value in columns[name]]
    write_dataset(folder, features, {"train": columns}, **options)
    for name in "string ()", "another string ()":
        columns[name] = [np.array(value.encode(), object) for value in columns[name]]
    return features, columns


def numbers(batches):
    return [batch["n"].tolist() for batch in batches]


@pytest.mark.parametrize("compression", [None, "gzip", "sequential"])
def test_every_type_and_shape_comes_back_as_it_was_written(tmp_path, compression):
    features, columns = write_every_type(tmp_path, block_records=2, compression=compression)
    batches, records = list(read_batches(tmp_path, batch_size=3)), list(open_records(tmp_path))
    for name, f in features.items():
        for row, written in enumerate(columns[name]):
            batch = batches[row // 3]
            found = batch[name][row % 3, ...]
            if f.is_variable:
                assert batch[f"{name}_length"][row % 3] == LENGTHS[row]
                found, padding = np.split(found, [LENGTHS[row]])
                assert not any(padding.ravel()), name
            np.testing.assert_array_equal(found, written, name, strict=True)
            record = records[row][name]
            np.testing.assert_array_equal(record if f.is_numeric else np.array(record, object), written, strict=True)


def test_the_batches_have_a_length_and_repeat_and_survive_pickling(tmp_path):
    samples.numbered(tmp_path, 50, shard_records=20)
    options = {"batch_size": 8, "shuffle_seed": 3, "lanes": 2}
    batches = read_batches(tmp_path, epochs=3, **options)
    whole = numbers(batches)
    assert len(batches) == 21 and [len(batch) for batch in whole] == ([8] * 6 + [2]) * 3
    assert numbers(batches) == numbers(pickle.loads(pickle.dumps(batches))) == whole and whole[:7] != whole[7:14]
    assert numbers(read_batches(tmp_path, epoch=1, epochs=2, start_step=9, **options)) == whole[16:]
    assert numbers(read_batches(tmp_path, epochs=2, drop_remainder=True, **options)) == whole[:6] + whole[7:13]


@pytest.mark.filterwarnings("ignore:.*each of the")
@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize(
    ("count", "batch_size", "sizes"), [(17, 8, [8, 5, 4]), (20, 8, [8, 8, 4]), (9, 4, [4, 5]), (5, 8, [5])]
)
def test_no_rank_gets_an_empty_batch_and_each_example_comes_once(tmp_path, lanes, count, batch_size, sizes):
    samples.numbered(tmp_path, count, block_records=2)
    options = {"batch_size": batch_size, "lanes": lanes, "world_size": 4}
    ranks = [read_batches(tmp_path, rank=rank, **options) for rank in range(4)]
    steps = list(zip(*map(numbers, ranks), strict=True))
    assert all(map(all, steps)) and [sum(map(len, parts)) for parts in steps] == sizes and len(ranks[0]) == len(sizes)
    assert sorted(n for parts in steps for part in parts for n in part) == list(range(count))


def test_columns_chooses_features_and_does_not_change_the_order(tmp_path):
    samples.numbered(tmp_path, 200)
    chosen = list(read_batches(tmp_path, batch_size=8, shuffle_seed=0, columns=["n"]))
    assert list(chosen[0]) == ["n"] and numbers(chosen) == numbers(read_batches(tmp_path, batch_size=8, shuffle_seed=0))
    assert list(next(iter(read_batches(tmp_path, batch_size=8, columns="ids")))) == ["ids", "ids_length"]
    assert open_records(tmp_path, columns=["n"])[7] == {"n": 7}


def test_a_feature_that_is_not_asked_for_is_not_decoded(tmp_path):
    features = {"n": feature("int64"), "wrong": feature("int64", 2, classes=("a", "b"))}
    write_dataset(tmp_path, features, {"train": {"n": [0, 1], "wrong": [[0, 1], [1]]}})
    assert numbers(read_batches(tmp_path, batch_size=2, columns=["n"])) == [[0, 1]]
    for read in lambda: list(read_batches(tmp_path, batch_size=2)), lambda: open_records(tmp_path)[1]:
        with pytest.raises(ShardwrightError, match=r"00000\.tfrecord: record 1 does not have the features"):
            read()


def test_records_are_found_by_position_across_shards(tmp_path, reads):
    dataset = samples.numbered(tmp_path, 50, shard_records=20)
    records = pickle.loads(pickle.dumps(open_records(tmp_path)))
    assert len(records) == 50 and [record["n"] for record in records] == list(range(50))
    assert shard_bytes(reads) == dataset.split("train").num_bytes
    assert [records[index]["n"] for index in (-1, np.int32(20), -50)] == [49, 20, 0]
    with pytest.raises(IndexError, match="no record 50: the split has 50"):
        records[50]


@pytest.mark.parametrize("open_files", [0, 1])
def test_a_record_of_a_verified_block_is_read_alone_and_is_still_checked(tmp_path, reads, monkeypatch, open_files):
    monkeypatch.setattr("shardwright.reader.records._MAX_OPEN_FILES", open_files)
    dataset = samples.numbered(tmp_path, 60, block_records=10)
    records, order = open_records(tmp_path), np.random.default_rng(0).permutation(60).tolist()
    [batch] = read_batches(tmp_path, batch_size=60)
    assert [records[number]["n"] for number in range(59, -1, -10)] == [59, 49, 39, 29, 19, 9]
    reads.clear()
    for number in order:
        assert records[number]["ids"].tolist() == batch["ids"][number, : batch["ids_length"][number]].tolist()
    assert shard_bytes(reads) < dataset.split("train").num_bytes and bool(reads) != bool(open_files)
    shard = tmp_path / dataset.split("train").shards[0].path
    whole = shard.read_bytes()
    shard.write_bytes(whole[:-5] + bytes([whole[-5] ^ 1]) + whole[-4:])
    with pytest.raises(ShardwrightError, match=r"record 59 \(from byte .*\) fails its checksum"):
        records[59]
    shard.write_bytes(whole[:-5])
    with pytest.raises(ShardwrightError, match=f"{len(whole) - 5:,} bytes"):
        records[59]


def test_records_close_their_files_once_they_are_dropped(tmp_path):
    samples.numbered(tmp_path, 20, block_records=10)
    records, before = open_records(tmp_path), psutil.Process().num_fds()
    assert records[3]["n"] == 3 and psutil.Process().num_fds() == before + 1
    del records
    assert psutil.Process().num_fds() == before


def test_adopted_shards_are_read_whatever_their_serialization(tmp_path):
    rows = [{"n": [n], "x": [n / 2] * (n % 3 + 1)} for n in range(30)]
    writers = itertools.cycle([foreign.example, foreign.unpacked])
    foreign.write_records(
        tmp_path / "theirs.tfrecord", [write(**row) for write, row in zip(writers, rows, strict=False)]
    )
    Prep().run(f"adopt {tmp_path}/theirs.tfrecord --output {tmp_path}/data")
    [batch] = read_batches(tmp_path / "data", batch_size=30, shuffle_seed=0, lanes=3)
    found = {
        n: x[:length] for n, x, length in zip(*(batch[key].tolist() for key in ("n", "x", "x_length")), strict=True)
    }
    assert found == {n: row["x"] for n, row in enumerate(rows)}


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_no_flipped_bit_and_no_cut_gives_other_values(tmp_path, compression):
    samples.numbered(tmp_path, 5, block_records=2, compression=compression)

    def everything():
        return [{name: a.tolist() for name, a in batch.items()} for batch in read_batches(tmp_path, batch_size=4)]

    expected = everything()
    for path in tmp_path.glob("train-*"):
        data, refused = path.read_bytes(), 0
        changed = [data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :] for at in range(len(data))]
        for damaged in [*changed, *(data[:size] for size in range(0, len(data), 7))]:
            path.write_bytes(damaged)
            try:
                assert everything() == expected
            except ShardwrightError as error:
                assert path.name in str(error)
                refused += 1
        assert refused > 0.8 * len(data)
        path.write_bytes(data)


def test_batches_that_are_kept_or_changed_do_not_affect_others(tmp_path):
    samples.numbered(tmp_path, 40)
    kept = []
    for step, batch in enumerate(read_batches(tmp_path, batch_size=10, epochs=20)):
        if step % 9 == 0:
            kept.append(batch)
        else:
            batch["n"][:] = batch["ids"][:] = -1
    assert numbers(kept) == [list(range(step % 4 * 10, step % 4 * 10 + 10)) for step in range(0, 80, 9)]
    assert all(batch["ids"].min() >= 0 for batch in kept)


def test_ranks_that_would_each_read_everything_are_told_once_how_not_to(tmp_path):
    samples.numbered(tmp_path, 50)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for rank in range(4):
            read_batches(tmp_path, batch_size=10, rank=rank, world_size=4)
            read_batches(tmp_path, batch_size=12, lanes=4, rank=rank, world_size=4)
    [warning] = caught
    assert "each of the 4 ranks reads the whole split. With lanes=4 and batch_size=12, each" in str(warning.message)
    assert warning.filename == __file__


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["idz"]}, 'there is no feature "idz". Did you mean "ids"'),
        ({"columns": []}, "columns is empty"),
        ({"lanes": 3}, "lanes=3 does not divide the batch size, 8, .* Pass batch_size=9"),
        ({"lanes": 0}, "lanes is 0. It must be at least 1"),
        ({"rank": 2, "world_size": 2}, "Ranks count from 0"),
        ({"world_size": 9}, "leaves some of the 9 ranks no example"),
        ({"batch_size": 51, "drop_remainder": True}, "drop_remainder leaves no batch of 51"),
        ({"batch_size": 51, "world_size": 51}, "has 50 examples, which leaves some of the 51 ranks none"),
        ({"batch_size": 2.5}, "batch_size is 2.5. It must be a whole number"),
        ({"threads": 0}, "threads is 0"),
    ],
)
def test_bad_arguments_fail_at_the_call(tmp_path, options, message):
    samples.numbered(tmp_path, 50)
    with pytest.raises(ShardwrightError, match=message):
        read_batches(tmp_path, **{"batch_size": 8} | options)


AFTER_THE_MAIN_THREAD = """
import sys, threading
from shardwright.reader import read_batches

batches = read_batches(sys.argv[1], batch_size=10, epochs=50)
left_open, begun = iter(batches), iter(batches)
next(left_open), next(begun)
threading.Thread(target=lambda: threading.main_thread().join() or print(1 + sum(1 for _ in begun))).start()
"""


@pytest.mark.slow
def test_a_thread_reads_on_after_the_main_thread_ends_and_an_open_iterator_does_not_delay_exit(tmp_path):
    samples.numbered(tmp_path, 40)
    done = subprocess.run([sys.executable, "-c", AFTER_THE_MAIN_THREAD, tmp_path], capture_output=True, timeout=90)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"200\n", b"")
