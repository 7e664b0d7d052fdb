"""`load_dataset` and the tf.data pipeline behind it."""

import itertools
import pathlib
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from shardwright.reader.ordering import Order
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer import load_dataset
from shardwright.trainer.data.loading import Batches, Share
from shardwright.trainer.data.parsing import padded_lengths
from tests.trainer import samples
from tests.trainer.writing import feature, write_dataset


def numbers(dataset):
    return [batch["n"].tolist() for batch in dataset.as_numpy_iterator()]


def test_epoch_and_start_step_select_slices_of_one_sequence_of_batches(tmp_path):
    folder = samples.numbered(tmp_path, 50, shard_records=20).folder
    options = {"batch_size": 8, "shuffle_seed": 3}
    dataset = load_dataset(folder, epochs=3, **options)
    whole = numbers(dataset)
    assert dataset.cardinality() == 21
    assert [len(batch) for batch in whole] == ([8] * 6 + [2]) * 3
    assert numbers(dataset) == whole
    assert whole[:7] != whole[7:14]
    assert numbers(load_dataset(folder, epoch=1, epochs=2, start_step=9, **options)) == whole[16:]
    assert numbers(load_dataset(folder, epochs=3, start_step=21, **options)) == []
    assert numbers(load_dataset(folder, batch_size=np.int64(8), shuffle_seed=np.int64(3))) == whole[:7]
    assert numbers(load_dataset(tmp_path / "manifest.json", batch_size=30)) == [[*range(30)], [*range(30, 50)]]


@pytest.mark.parametrize("decodes", [False, True])
def test_every_type_and_shape_comes_back_as_it_was_written(tmp_path, decodes):
    rng = np.random.default_rng(0)
    features, columns, lengths = {}, {}, [3, 0, 5, 0, 0]

    def values(dtype, shape):
        if dtype in ("string", "bytes"):
            choices = ["", "é\n", "end\0"] if dtype == "string" else [b"", b"\xff\0"]
            return np.array(choices, object)[rng.integers(len(choices), size=shape)]
        if dtype == "bool":
            return rng.random(shape) > 0.5
        if dtype.startswith("float"):
            return rng.choice([np.nan, -np.inf, 0.1, -3.5], shape).astype(dtype)
        return rng.choice(np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype), shape)

    dtypes = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    dtypes += ["bool", "float16", "float32", "float64", "string", "bytes"]
    for dtype, shape in itertools.product(dtypes, [(), (2, 3), (None,), (None, 2)]):
        name = f"{dtype} {shape}"
        if decodes and (None in shape or dtype in ("string", "bytes")):
            continue
        features[name] = feature(dtype, *shape)
        columns[name] = [values(dtype, [n if size is None else size for size in shape]) for n in lengths]
    write_dataset(tmp_path, features, {"train": columns})

    batches = list(load_dataset(tmp_path, batch_size=3).as_numpy_iterator())
    for name, f in features.items():
        for row, written in enumerate(columns[name]):
            batch = batches[row // 3]
            found = batch[name][row % 3]
            if f.is_variable:
                assert batch[f"{name}_length"][row % 3] == lengths[row]
                found, padding = np.split(found, [lengths[row]])
                assert not any(padding.ravel()), name
            if f.dtype == "string":
                written = np.frompyfunc(str.encode, 1, 1)(np.array(written, object))
            assert not f.is_numeric or batch[name].dtype == f.dtype
            np.testing.assert_array_equal(
                np.array(found, batch[name].dtype), np.array(written, batch[name].dtype), name
            )


def test_tokens_are_padded_with_pad_id_to_a_few_bucket_lengths(sample):
    widths = set()
    for batch in load_dataset(sample("sentences"), batch_size=4, shuffle_seed=0).as_numpy_iterator():
        padding = np.arange(batch["ids"].shape[1]) >= batch["ids_length"][:, None]
        np.testing.assert_array_equal(batch["ids"] == samples.VOCABULARY.pad_id, padding)
        widths.add(batch["ids"].shape[1])
    assert widths == {4, 8, 11}
    assert padded_lengths(500) == [4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 500]
    assert padded_lengths(0) == [1]


def test_document_start_marks_documents_and_not_shard_boundaries(tmp_path):
    columns = {"n": np.arange(40), "_starts": np.isin(np.arange(40), [0, 7, 20, 33])}
    write_dataset(tmp_path, {"n": feature("int64")}, {"train": columns}, shard_records=10, block_records=4)
    batches = list(load_dataset(tmp_path, batch_size=6, shuffle_seed=1, consecutive=True).as_numpy_iterator())
    assert sorted(n for batch in batches for n in batch["n"][batch["document_start"]]) == [0, 7, 20, 33]
    firsts = [batch["n"][0] for batch in batches]
    assert firsts != sorted(firsts) == list(range(0, 40, 6))


def test_many_iterators_of_one_dataset_do_not_disturb_each_other(tmp_path):
    dataset = samples.numbered(tmp_path, 60)
    order = Order(dataset.split("train"), 4, seed=0, window_bytes=500)
    batches = Batches(dataset, order, range(30)).dataset(Share(), lambda batch: batch.features)
    expected = numbers(batches)
    for step, found in enumerate(zip(*(batches.skip(n).as_numpy_iterator() for n in range(7)), strict=False)):
        assert [batch["n"].tolist() for batch in found] == expected[step : step + 7]


EXIT_WHILE_READING = """
import sys, threading, time
from shardwright.schemas.io import storage
from shardwright.trainer import load_dataset

batches = load_dataset(sys.argv[1], batch_size=8, epochs=9)
read, reading = storage.read, threading.Event()

def slowly(*arguments):
    reading.set()
    time.sleep(0.05)
    return read(*arguments)

storage.read = slowly
left_open = iter(batches)
next(left_open)
reading.clear()
reading.wait()
"""


def test_a_program_that_ends_while_the_next_window_is_read_does_not_hang(tmp_path):
    samples.numbered(tmp_path, 40)
    done = subprocess.run([sys.executable, "-c", EXIT_WHILE_READING, tmp_path], capture_output=True, timeout=90)
    assert done.returncode == 0, done.stderr


def test_keras_fit_works_without_steps_per_epoch(sample):
    pairs = load_dataset(sample("images"), batch_size=16, shuffle_seed=0, as_supervised=True)
    keras.utils.set_random_seed(0)
    image = keras.Input((8, 9), name="image")
    model = keras.Model({"image": image}, keras.layers.Dense(2)(keras.layers.Flatten()(image / 255)))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.05), loss, metrics=["accuracy"])
    history = model.fit(pairs, epochs=2, verbose=0, shuffle=False).history
    assert model.optimizer.iterations.numpy() == 2 * 13
    assert history["accuracy"][-1] > 0.95


def test_replicas_slices_make_up_the_global_batch(tmp_path):
    dataset = samples.numbered(tmp_path, 15)
    batches = Batches(dataset, Order(dataset.split("train"), 7, seed=0), range(3))
    first, others = (list(batches.dataset(share)) for share in (Share(0, 1, 3), Share(1, 2, 3)))
    for step, whole in enumerate(batches.dataset(Share())):
        slices = [first[step], *others[2 * step : 2 * step + 2]]
        assert len({tuple(part.features["ids"].shape) for part in slices}) == 1
        real = np.concatenate([part.features["ids"][part.real] for part in slices])
        np.testing.assert_array_equal(real, whole.features["ids"])


def test_the_cardinality_is_known_without_opening_a_shard(tmp_path, reads):
    samples.numbered(tmp_path, 50)
    reads.clear()
    assert len(load_dataset(tmp_path, batch_size=8, shuffle_seed=0, epochs=2)) == 14
    assert [pathlib.Path(path).name for path, _ in reads] == ["manifest.json"]


@pytest.mark.parametrize(("suffix", "cause"), [(".tfrecord", "fail their checksum"), (".index", "index")])
def test_a_flipped_bit_is_an_error_that_names_the_file(tmp_path, suffix, cause):
    samples.numbered(tmp_path, 50, shard_records=20)
    [path] = tmp_path.glob(f"*-00001{suffix}")
    data = bytearray(path.read_bytes())
    data[-30] ^= 1
    path.write_bytes(data)
    with pytest.raises(tf.errors.OpError, match=f"{path.name}.*{cause}"):
        numbers(load_dataset(tmp_path, batch_size=8))


def test_reading_a_dataset_that_was_overwritten_gives_an_error_that_says_so(tmp_path):
    samples.numbered(tmp_path, 20)
    dataset = load_dataset(tmp_path, batch_size=8)
    for path in tmp_path.glob("train-*"):
        path.unlink()
    samples.numbered(tmp_path, 20, generation="ffffffffffff")
    with pytest.raises(tf.errors.OpError, match="overwritten"):
        numbers(dataset)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "trian"}, 'Did you mean "train"'),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"start_step": 28}, "only 26 steps"),
        ({"as_supervised": True}, "needs a label. Prepare the dataset with label='COLUMN'"),
    ],
)
def test_bad_arguments_fail_at_the_call(sample, options, message):
    with pytest.raises(ShardwrightError, match=message):
        load_dataset(sample("prose"), **{"batch_size": 8} | options)


def test_a_record_that_does_not_match_the_manifest_is_named_in_the_error(tmp_path):
    rows = [[1, 2]] * 11 + [[3]]
    write_dataset(tmp_path, {"x": feature("int64", 2, classes=("a", "b", "c", "d"))}, {"train": {"x": rows}})
    with pytest.raises(tf.errors.OpError, match=r"00000\.tfrecord: record 11 does not have the features"):
        list(load_dataset(tmp_path, batch_size=5))


def test_batches_that_are_kept_are_not_overwritten_by_later_windows(tmp_path):
    values = np.arange(200 * 16, dtype=np.float32).reshape(200, 16)
    write_dataset(tmp_path, {"x": feature("float32", 16)}, {"train": {"x": values}})
    dataset = Dataset.open(tmp_path)
    batches = Batches(dataset, Order(dataset.split("train"), 4, window_bytes=1000), range(50)).dataset(Share())
    kept = [batch.features["x"] for step, batch in enumerate(batches) if step % 7 == 0]
    np.testing.assert_array_equal(kept, values.reshape(50, 4, 16)[::7])
