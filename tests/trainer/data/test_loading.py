"""`load_dataset` and the tf.data pipeline behind it."""

import collections
import contextlib
import pathlib
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from shardwright.reader import read_batches
from shardwright.reader.layout import padded_lengths
from shardwright.reader.ordering import Order
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer import load_dataset
from shardwright.trainer.data.batches import Batches, Share
from tests.pipelines.running import Prep, write_jsonl
from tests.reader.test_batches import write_every_type
from tests.tiers import slow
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
    assert numbers(dataset) == numbers(load_dataset(folder, epoch=3, epochs=3, **options))
    assert whole[:7] != whole[7:14]
    assert numbers(load_dataset(folder, epoch=1, epochs=2, start_step=9, **options)) == whole[16:]
    assert numbers(load_dataset(folder, epochs=3, start_step=21, **options)) == []
    assert numbers(load_dataset(folder, batch_size=np.int64(8), shuffle_seed=np.int64(3))) == whole[:7]
    assert numbers(load_dataset(tmp_path / "manifest.json", batch_size=30)) == [[*range(30)], [*range(30, 50)]]


@pytest.mark.parametrize(
    "options", [{}, {"lanes": 3, "rank": 2, "world_size": 3}, {"columns": ["string (None, 2)"], "drop_remainder": True}]
)
def test_the_tensors_equal_the_arrays_of_read_batches(tmp_path, options):
    write_every_type(tmp_path)
    options |= {"batch_size": 3, "shuffle_seed": 0}
    dataset = load_dataset(tmp_path, **options)
    for tensors, arrays in zip(dataset.as_numpy_iterator(), read_batches(tmp_path, **options), strict=True):
        assert list(tensors) == list(arrays)
        for name, array in arrays.items():
            np.testing.assert_array_equal(tensors[name], array, name, strict=True)
            assert dataset.element_spec[name].shape.is_compatible_with(array.shape)
    assert dataset.element_spec["string (None, 2)"].shape.as_list() == [None, None, 2]


def test_a_fractional_seed_is_refused(tmp_path):
    samples.numbered(tmp_path, 20)
    with pytest.raises(ShardwrightError, match="shuffle_seed"):
        load_dataset(tmp_path, batch_size=6, shuffle_seed=6.5)


def test_as_supervised_adds_the_label_to_the_chosen_columns(sample):
    [(features, labels)] = load_dataset(sample("table"), "dev", batch_size=45, columns=["town"], as_supervised=True)
    assert (list(features), labels.shape) == (["town"], (45,))


def test_as_supervised_does_not_give_a_missing_label_as_zero(tmp_path):
    train = write_jsonl(tmp_path / "train.jsonl", [{"x": 0, "y": 1.5}])
    dev = write_jsonl(tmp_path / "dev.jsonl", [{"x": 1, "y": 2.5}, {"x": 2, "y": None}])
    Prep().convert(f"--input train={train} --input dev={dev} --label y", tmp_path / "data")
    options = {"batch_size": 2, "as_supervised": True}
    assert len(load_dataset(tmp_path / "data", **options)) == 1
    with pytest.raises(ShardwrightError, match='List the inputs and "y_present" in columns'):
        load_dataset(tmp_path / "data", "dev", **options)
    [(features, labels)] = load_dataset(tmp_path / "data", "dev", columns=["x", "y_present"], **options)
    assert labels[features["y_present"] > 0].numpy().tolist() == [2.5]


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


def test_each_lane_starts_a_document_so_that_lanes_are_not_taken_for_neighbours(tmp_path):
    write_dataset(tmp_path, {"n": feature("int64")}, {"train": {"n": np.arange(40), "_starts": np.arange(40) == 0}})
    for batch in load_dataset(tmp_path, batch_size=6, shuffle_seed=1, consecutive=True, lanes=2).as_numpy_iterator():
        continues = ~batch["document_start"][1:]
        assert (np.diff(batch["n"])[continues] == 1).all() and continues.sum() == len(batch["n"]) - 2


def test_many_iterators_of_one_dataset_do_not_disturb_each_other(tmp_path):
    dataset = samples.numbered(tmp_path, 60)
    order = Order(dataset.split("train"), 4, seed=0, window_bytes=500)
    batches = Batches(dataset, order, range(30)).dataset(Share(), lambda batch: batch.features)
    expected = numbers(batches)
    for step, found in enumerate(zip(*(batches.skip(n).as_numpy_iterator() for n in range(7)), strict=False)):
        assert [batch["n"].tolist() for batch in found] == expected[step : step + 7]


EXIT_WHILE_READING = """
import sys, threading, time
from shardwright.reader.loading import blocks
from shardwright.trainer import load_dataset

batches = load_dataset(sys.argv[1], batch_size=8, epochs=999)
read, reading = blocks.read_ranges, threading.Event()

def slowly(*arguments):
    reading.set()
    time.sleep(0.05)
    return read(*arguments)

blocks.read_ranges = slowly
left_open = iter(batches)
next(left_open)
reading.clear()
while not reading.is_set():
    next(left_open)
"""


@pytest.mark.slow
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


class Recorder(keras.Model):
    """Keeps the rows that `fit` gives it."""

    def call(self, batch):
        return batch

    def train_step(self, batch):
        tf.numpy_function(lambda n: self.rows.append(n.tolist()), [batch["n"]], [])
        return {"loss": tf.constant(0.0)}


@pytest.mark.parametrize(
    ("batch_size", "start_step", "strategy"), [(4, 0, None), *slow((50, 0, None), (4, 3, None), (4, 0, "CPU:0"))]
)
def test_each_epoch_of_keras_fit_is_the_next_epoch(tmp_path, batch_size, start_step, strategy):
    """Under a strategy, Keras first looks at a batch."""
    samples.numbered(tmp_path, 50)
    options = {"batch_size": batch_size, "shuffle_seed": 0, "start_step": start_step}
    with tf.distribute.OneDeviceStrategy(strategy).scope() if strategy else contextlib.nullcontext():
        model = Recorder()
        model.compile(jit_compile=False)
    model.rows, dataset = collections.deque(), load_dataset(tmp_path, **options)
    model.fit(dataset.map(lambda batch: batch).prefetch(1), epochs=4, verbose=0, shuffle=False)
    expected = [batch["n"].tolist() for batch in read_batches(tmp_path, epochs=4, **options)]
    assert list(model.rows) == expected[: 4 * len(dataset)]


def test_a_look_at_the_first_batch_uses_up_no_epoch_and_repeat_goes_on(tmp_path):
    samples.numbered(tmp_path, 10)
    dataset = load_dataset(tmp_path, batch_size=5, shuffle_seed=0)
    expected = [batch["n"].tolist() for batch in read_batches(tmp_path, batch_size=5, shuffle_seed=0, epochs=3)]
    assert next(iter(dataset))["n"].numpy().tolist() == expected[0]
    assert numbers(dataset.repeat(3)) == expected


def test_each_pass_has_the_augmentation_of_its_epoch(sample):
    options = {"batch_size": 500, "augment": "flip"}
    [first], [second] = map(list, [load_dataset(sample("images"), **options)] * 2)
    [expected] = read_batches(sample("images"), epoch=1, **options)
    assert np.array_equal(second["image"], expected["image"]) and not np.array_equal(first["image"], second["image"])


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
