"""JSON arrays and documents, lists of objects, and maps."""

import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.pipelines.readers import base, json_array
from shardwright.schemas.kernels import ndarrays
from tests.pipelines.running import write, write_jsonl
from tests.pipelines.samples import parquet

TEXTS = st.text('a"\\,[]{} \né', max_size=4)
VALUES = st.recursive(
    st.none() | st.integers() | TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=6
)


@settings(max_examples=100)
@given(st.lists(VALUES, max_size=4), st.sampled_from([None, 1, "\t"]), st.integers(1, 9))
def test_an_array_becomes_a_line_for_each_element_wherever_it_is_cut(elements, indent, size):
    text, state = json.dumps(elements, indent=indent).encode(), json_array.start_state()
    parts = [
        json_array.elements_as_lines(ndarrays.as_bytes(text[at : at + size]), state) for at in range(0, len(text), size)
    ]
    lines = b"".join(part.tobytes() for part, _ in parts).rstrip(b" ").splitlines()
    assert list(map(json.loads, lines)) == elements
    assert state[json_array.HAS_ENDED] and not any(has_more for _, has_more in parts)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[{"a": 1}, {"a": 2}, {"a": x}]', "a.json: row 3: character"),
        ('[{"a": 1}, {"a": "two\nlines"}]', "a.json: row 2: character"),
        ('[{"a": 1}, {"a": 2}', "a.json: row 2: the file ends inside this row"),
        ('[{"a": 1}]\n[{"a": 2}]\n', "more text follows the array"),
        ("[[1, 2], [3, 4]]", "not an array of objects"),
        ("[ ]\n", "there are no rows"),
        ('{"version": 2, "data": [{"a": 1}, {"a": 2}]}', "one JSON document"),
        ('{"a": [1, 2], "b": [3, 4]}', "one JSON document"),
        ('{"first": {"a": 1}, "second": {"a": 2}}', "one JSON document"),
        ('{"version": 1, "texts": ["a", "b"], "labels": [0, 1]}', "one JSON document"),
        ('{"name": "s", "index": [0], "data": [5]}', "one JSON document"),
        ('{\n "a": 1\n}\n', "one JSON document"),
    ],
)
def test_json_that_is_not_plainly_rows_is_refused(prep, text, words):
    assert words in prep.refuse(write("a.json", text))


def test_a_folder_of_json_files_with_one_row_each_is_read_and_a_document_among_them_is_found(prep):
    for number in range(3):
        write(f"in/{number}.json", json.dumps({"n": number, "tags": ["a", "b"]}))
    assert prep.convert("in").column("n") == [0, 1, 2]
    write("in/3.json", '{"n": {"0": 3, "1": 4}}')
    assert "in/3.json:1: this is one JSON document" in prep.refuse("in")


def test_a_part_of_one_row_is_a_row_if_a_larger_part_has_several(prep):
    write("in/part-0.json", '{"e": [{"a": 1}, {"a": 2}]}\n' * 2)
    write("in/part-1.json", '{"e": [{"a": 3}, {"a": 4}]}\n')
    assert prep.convert("in").column("e.a")[2] == [3, 4]
    assert "took the file's only line as one row" in prep.notes(write("one.json", '{"a": 1, "b": 2}'), "one")


CHATS = [
    {"id": 1, "messages": [{"role": "user", "meta": {"n": 5}}, {"role": "bot", "score": 1.5}]},
    {"id": 2, "messages": [{"role": "user"}]},
    {"id": 3, "messages": []},
]
PARALLEL = {
    "messages.role": [["user", "bot"], ["user"], []],
    "messages.score": [[0, 1.5], [0], []],
    "messages.score_present": [[0, 1], [0], []],
    "messages.meta.n": [[5, 0], [0], []],
    "messages.meta.n_present": [[1, 0], [0], []],
}


@pytest.mark.parametrize("way", ["one batch", "a batch for each row", "parquet", "transform"])
def test_a_list_of_objects_gives_lists_of_one_length_however_the_rows_are_batched(prep, monkeypatch, way):
    arguments = write_jsonl("a.jsonl", CHATS)
    if way == "a batch for each row":
        monkeypatch.setattr(base, "BATCH_BYTES", 8)
    elif way == "parquet":
        arguments = write("a.parquet", parquet(pa.Table.from_pylist(CHATS)))
    elif way == "transform":
        arguments += f" --transform {write('code.py', 'def same(batch): return batch')}:same"
    written = prep.convert(arguments)
    assert {name: written.column(name) for name in written.features.keys() - {"id"}} == PARALLEL
    score = written.statistics("messages.score")
    assert (score["missing"], score["moments"]["mean"], score["lengths"]["total"]) == (2, [1.5], 3)


def test_flags_for_missing_steps_are_cut_and_padded_with_their_feature(prep):
    write_jsonl("a.jsonl", [{"v": [None, 2, 3]}, {"v": [4]}])
    assert prep.convert("a.jsonl --max-length 2", "cut").column("v_present") == [[0, 1], [1]]
    written = prep.convert("a.jsonl --pad-to 2")
    assert written.records()[1] == {"v": [4, 0], "v_present": [1, 0], "v_mask": [1, 0]}
    assert (written.statistics("v")["missing"], written.statistics("v")["moments"]["mean"]) == (1, [3])
    for folder in ("cut", "out"):
        assert "[(missing), 2]" in prep.run(f"head {folder}").stdout
        prep.run(f"report {folder} --output report.html")
        prep.run(f"verify {folder} --workers 1")


def test_an_object_that_is_null_in_a_whole_batch_gives_no_feature_of_its_own(prep, monkeypatch):
    monkeypatch.setattr(base, "BATCH_BYTES", 8)
    written = prep.convert(write_jsonl("a.jsonl", [{"user": None}, {"user": {"id": 7}}]))
    assert written.records() == [{"user.id": 0, "user.id_present": 0}, {"user.id": 7, "user.id_present": 1}]


def test_a_map_gives_its_keys_and_its_values(prep):
    counts = pa.array([[("a", 1), ("b", 2)], None, []] * 2, pa.map_(pa.string(), pa.int64()))
    written = prep.convert(write("a.parquet", parquet({"h": counts}, row_group_size=4)) + " --shard-size 100")
    assert (written.column("h.key"), written.column("h.value")) == ([["a", "b"], [], []] * 2, [[1, 2], [], []] * 2)
    assert written.column("h.key_present") == [1, 0, 1] * 2
