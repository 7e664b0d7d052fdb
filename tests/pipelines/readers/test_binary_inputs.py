"""Arrays, Parquet and pickles."""

import base64
import datetime
import decimal
import os
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import tensorflow as tf

from tests.pipelines.running import write
from tests.pipelines.samples import binary, idx, parquet, saved

IMAGES = np.random.default_rng(0).integers(256, size=(10, 28, 28), dtype="u1")


def test_images_are_stored_compactly_with_the_labels_beside_them(prep):
    write("in/train-labels-idx1-ubyte", idx(np.arange(10)))
    images = write("in/train-images-idx3-ubyte", idx(IMAGES))
    for output, arguments in enumerate(
        [images, "in --shard-size 4KB", f"{images} --labels in/train-labels-idx1-ubyte"]
    ):
        written = prep.convert(arguments, f"out{output}")
        assert written.types() == {"image": ("uint8", [28, 28]), "label": ("int64", [])}
        wanted = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}
        parsed = tf.io.parse_example(written.serialized(), wanted)
        assert (tf.io.decode_raw(parsed["image"], tf.uint8).numpy() == IMAGES.reshape(10, -1)).all()
        assert parsed["label"].numpy().tolist() == list(range(10))
        assert sum(shard["num_bytes"] for shard in written.shards()) < 10 * (784 + 60)


@pytest.mark.parametrize("size", ["1MB", "4KB"])
@pytest.mark.parametrize(
    ("count", "message"),
    [(9, "there are 9 labels for x, and row 10 has none"), (11, "there are 11 labels for x, and it has 10 rows")],
)
def test_a_labels_file_must_have_one_label_for_each_row(prep, size, count, message):
    write("x", idx(IMAGES))
    assert f"y: {message}" in prep.refuse(f"x --labels {write('y', idx(np.arange(count)))} --shard-size {size}")


@pytest.mark.parametrize("size", ["1MB", "2KB"])
def test_a_truncated_array_or_trailing_data_is_refused(prep, size):
    error = prep.refuse(write("x", idx(IMAGES)[:-800]) + f" --shard-size {size}")
    assert "x: the data ends at byte 7,056, inside row 9 of 10" in error
    assert "more data follows the 10 rows" in prep.refuse(write("x", idx(IMAGES) + b"!") + f" --shard-size {size}")


@pytest.mark.parametrize(
    ("dtype", "stored"),
    [
        ("f8", "float64"),
        (">f4", "float32"),
        ("f2", "float16"),
        ("i1", "int8"),
        (">u2", "uint16"),
        ("i4", "int64"),
        ("u8", "uint64"),
        ("?", "bool"),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_arrays_keep_every_value_in_any_byte_or_axis_order(prep, dtype, stored, order):
    array = (np.arange(24).reshape(4, 2, 3) / 3).astype(dtype, order=order)
    written = prep.convert(write("a.npy", saved(np.save, array)))
    assert (written.types()["features"], written.column("features")) == ((stored, [2, 3]), array.tolist())


def test_values_that_are_not_finite_are_kept_and_left_out_of_the_statistics(prep):
    written = prep.convert(write("a.npy", saved(np.save, np.array([[1, np.nan], [3, np.inf], [1e308, -1e308]]))))
    assert np.isnan(written.column("features")[0][1]) and written.column("features")[1] == [3, np.inf]
    moments = written.statistics("features")["moments"]
    assert (moments["count"], moments["non_finite"], moments["max"]) == ([3, 1], 2, 1e308)


def test_an_arrays_last_column_or_a_second_array_is_the_label(prep):
    write("x.npy", saved(np.save, np.array([[0.5, 2], [1.5, 7]], "f4")))
    assert prep.convert("x.npy --label last").records() == [
        {"features": [0.5], "label": 2},
        {"features": [1.5], "label": 7},
    ]
    write("y.npy", saved(np.save, np.array(["b", "a"])))
    assert prep.convert("x.npy --labels y.npy", "named").column("label") == [1, 0]


def test_arrays_of_objects_or_of_two_lengths_are_refused(prep):
    assert "pickled objects" in prep.refuse(write("a.npy", saved(np.save, np.array([{}], object))))
    write("a.npz", saved(np.savez, x=np.zeros(3), y=np.arange(3), x_test=np.zeros(2)))
    assert "Choose arrays of one length with --columns" in prep.refuse("a.npz")
    assert prep.convert("a.npz --columns x --label y").column("y") == [0, 1, 2]


def test_parquet_types_become_features(prep):
    columns = {
        "small": pa.array([1, None], pa.int8()),
        "exact": [0.1, 0.2],
        "blob": [b"\xff\0", b""],
        "kind": pa.array(["b", "a"]).dictionary_encode(),
        "day": [datetime.date(2020, 1, 2), None],
        "price": [decimal.Decimal("1.50"), decimal.Decimal("2.25")],
        "frames": [[[1.0, 2.0]], []],
        "user": [{"id": 7}, None],
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8, dtype="u1").reshape(2, 2, 2)),
        "wait": [datetime.timedelta(1), None],
    }
    write("a.parquet", parquet(columns))
    assert 'a.parquet: row 1: column "wait" holds' in prep.refuse("a.parquet")
    written = prep.convert("a.parquet --label kind --drop wait")
    first, second = written.records()
    assert first == {
        "small": 1, "small_present": 1, "exact": 0.1, "blob": b"\xff\0", "kind": 1, "day": "2020-01-02",
        "day_present": 1, "price": 1.5, "frames": [[1.0, 2.0]], "user.id": 7, "user.id_present": 1,
        "tensor": [[0, 1], [2, 3]],
    }  # fmt: skip
    assert (second["frames"], second["small_present"], second["user.id_present"]) == ([], 0, 0)


def test_a_split_file_gives_callee_and_caller_examples(prep):
    write("in/a.pkl", pickle.dumps(binary(8)))
    lists = {"train": ["a.pkl#f1", "a.pkl#f3#f5#2", "a.pkl#f2"], "test": ["a.pkl#f0"]}
    arguments = f"in --split-file {write('in/split.pkl', pickle.dumps(lists))}"
    written = prep.convert(arguments)
    assert written.records()[:2] == [{"tokens": ["488901", "55"], "label": 1}, {"tokens": ["55", "488905"], "label": 3}]
    assert written.records("test") == [{"tokens": ["488900"], "label": 2}]
    typed = prep.convert(f"{arguments} --label type#0 --vocab auto --max-length 1", "typed")
    assert typed.features["label"]["classes"] == ["char", "int", "float", "pointer", "enum", "struct", "union"]
    assert (typed.column("label"), typed.column("label", "test"), typed.tokens("tokens")) == (
        [4, 2],
        [3],
        [["488901"], ["55"]],
    )
    assert typed.manifest["rows"]["skipped_because"] == {"function with no argument 0": 1}
    assert typed.statistics("tokens")["lengths"]["truncated"] == 2


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("a.pkl#gone", "the pickle has no 'gone'"),
        ("a.pkl#f0#f1#9", "the caller has 2 instructions"),
        ("b.pkl#f0", '"b.pkl", which is not an input'),
    ],
)
def test_split_file_entries_that_match_nothing_are_errors(prep, entry, message):
    write("a.pkl", pickle.dumps(binary(2)))
    assert message in prep.refuse(f"a.pkl --split-file {write('split.pkl', pickle.dumps({'train': [entry]}))}")


def test_python_2_pickles_load(prep):
    # This is how Python 2 pickles a str with bytes that are not ASCII.
    text = b"(dp0\nS'functions'\np1\n(dp2\nS'caf\\xe9'\np3\n(dp4\n"
    text += b"S'num_args'\np5\nL2L\nsS'inst_bytes'\np6\n(lp7\n(lp8\nI85\naasss."
    assert prep.convert(write("a.pkl", text)).records() == [{"tokens": ["55"], "label": 2}]


class Harmful:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    "value",
    [
        Harmful(os.mkdir, ("made",)),
        Harmful(eval, ("open('made', 'w')",)),
        Harmful(np.save, ("made", 1)),
        np.array([{}], object),
    ],
    ids=["mkdir", "eval", "numpy.save", "object array"],
)
@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_that_names_a_callable_is_refused_and_nothing_runs(prep, value, protocol):
    error = prep.refuse(write("a.pkl", pickle.dumps({"functions": value}, protocol)))
    assert "a.pkl: the pickle asks for" in error and "Nothing in it was run" in error
    assert [path.name for path in Path().iterdir()] == ["a.pkl"]


def test_int96_times_keep_their_year_and_their_nanoseconds(prep):
    far = pa.array([datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1), None], pa.timestamp("us"))
    columns = {
        "far": far,
        "near": pa.array([1, 2, 3], pa.timestamp("ns")),
        "lists": pa.ListArray.from_arrays([0, 1, 2, 2], far),
    }
    written = prep.convert(
        write("a.parquet", parquet(columns, use_deprecated_int96_timestamps=True, store_schema=False))
    )
    assert [text[:10] for text in written.column("far")] == ["9999-12-31", "0001-01-01", ""]
    assert written.column("near")[0] == "1970-01-01 00:00:00.000000001"
    assert written.column("lists")[0] == ["9999-12-31 00:00:00.000000"]


@pytest.mark.parametrize("plaintext_footer", [True, False])
def test_encrypted_parquet_is_refused_in_one_line(prep, plaintext_footer):
    from pyarrow.parquet import encryption

    class KeysInTheFile(encryption.KmsClient):
        def wrap_key(self, key, _):
            return base64.b64encode(key)

    settings = encryption.EncryptionConfiguration("f", column_keys={"c": ["x"]}, plaintext_footer=plaintext_footer)
    factory = encryption.CryptoFactory(lambda _: KeysInTheFile())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    write("a.parquet", parquet({"x": [1], "y": [2]}, encryption_properties=properties))
    assert prep.refuse("a.parquet") == "error: a.parquet: the file is encrypted. Write a copy that is not."


def test_an_index_that_pandas_saved_with_no_name_is_left_out_with_a_note(prep):
    assert "left out the index" in prep.notes(write("a.parquet", parquet({"x": [1], "__index_level_0__": [7]})))


def test_npy_version_3_is_read(prep):
    array = np.array([(1, 0.5)], [("数", "i8"), ("é", "f4")])
    write("a.npy", saved(lambda file: np.lib.format.write_array(file, array, version=(3, 0))))
    assert prep.convert("a.npy").records() == [{"数": 1, "é": 0.5}]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
@pytest.mark.parametrize(
    "settings", [{}, {"dictionary_pagesize_limit": 50, "write_batch_size": 7}, {"use_dictionary": False}]
)
def test_strings_are_the_same_however_parquet_coded_them(prep, each_implementation, kind, settings):
    texts = [f"{'é' * (n % 13)}{n % 40}x"[: n % 17] for n in range(200)]
    gaps = [None if n % 9 == 0 else text for n, text in enumerate(texts)]
    table = pa.table({"a": pa.array(texts, kind), "n": range(200), "b": pa.array(gaps, kind)})
    pyarrow.parquet.write_table(table, "t.parquet", row_group_size=150, **settings)
    written = prep.convert("t.parquet")
    assert written.column("a") == texts and written.column("b") == [text or "" for text in gaps]
    assert written.column("b_present") == [int(text is not None) for text in gaps]


def test_a_parquet_dictionary_that_is_not_utf8_is_refused(prep):
    pyarrow.parquet.write_table(pa.table({"a": pa.array([b"ok", b"\xff"]).view(pa.string())}), "t.parquet")
    assert "t.parquet: cannot read this as Parquet" in prep.refuse("t.parquet")
