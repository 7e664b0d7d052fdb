"""`to_tfrecord` and `build_vocab`, as a script or a notebook calls them."""

import inspect
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from shardwright import pipelines
from shardwright.pipelines import ShardwrightError
from tests.pipelines.running import Written, contents, write
from tests.pipelines.samples import delimited, table
from tests.reader.process_state import side_effects


def test_help_shows_each_keyword_and_a_mistyped_one_is_refused(to_tfrecord):
    for function in pipelines.to_tfrecord, pipelines.WriteDataset:
        assert "as in split={'train': 0.8, 'dev': 0.2}" in pydoc.render_doc(function)
        assert inspect.signature(function).parameters["shuffle"].default is False
    with pytest.raises(TypeError, match="unexpected keyword argument 'lable'"):
        to_tfrecord("a.csv", "out", lable="x")
    with pytest.raises(TypeError, match="'pack'"):
        pipelines.build_vocab("a.txt", "vocab.txt", pack=8)


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        (
            "--label label --drop note --split train=0.8,dev=0.2 --stratify --shuffle --seed 3 --shard-size 1KB",
            {"label": "label", "drop": ["note"], "split": {"train": 0.8, "dev": 0.2}, "stratify": True}
            | {"shuffle": True, "seed": 3, "shard_size": 1024},
        ),
        (
            "--join pair=n,x --type label=int32 --text note --vocab auto --split train=rest,dev=5 --compression none",
            {"join": {"pair": ["n", "x"]}, "types": {"label": "int32"}, "text": "note", "vocab": "auto"}
            | {"split": {"train": "rest", "dev": 5}},
        ),
    ],
)
def test_python_values_give_the_bytes_that_flags_give(prep, to_tfrecord, flags, keywords):
    prep.convert(f"{write('a.csv', delimited(table(60)))} {flags}", "command")
    result = to_tfrecord(Path("a.csv"), Path("call"), **keywords)
    assert contents("call") == contents("command")
    assert result.manifest_path == "call/manifest.json" and result.is_finished
    assert result.num_examples == {split: len(Written("call").records(split)) for split in ("train", "dev")}


def test_a_vocabulary_result_serves_as_its_path(to_tfrecord):
    inputs = {"train": [write("a.txt", "b a b"), write("b.txt", "b")], "dev": write("c.txt", "c a")}
    vocabulary = pipelines.build_vocab(inputs, "vocab.txt", workers=1)
    assert (vocabulary.size, Path(vocabulary).read_text().split()) == (4, ["[PAD]", "[UNK]", "b", "a"])
    assert to_tfrecord(inputs, "out", vocab=vocabulary).num_examples == {"train": 2, "dev": 1}
    assert Written("out").tokens(split="dev") == [["[UNK]", "a"]]


def test_progress_and_notes_reach_the_caller_and_not_the_terminal(to_tfrecord, capfd):
    seen = []
    result = to_tfrecord(write("a.txt", "one two"), "out", vocab="auto", progress=seen.append)
    assert result.notes == ["Reading 1 file as text", "Found 2 distinct tokens."]
    assert [str(progress) for progress in seen if progress.total is None] == result.notes
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"max_size": 10}, "max_size and min_count shape a new vocabulary. Add vocab='auto'."),
        ({"stratify": True}, "as in split={'train': 0.8, 'dev': 0.2}"),
        ({"split": "train=0.8"}, "split takes a fraction, a count or `rest` for each split"),
        ({"split": {"train": True}}, "split takes a fraction"),
        ({"label": "lable"}, 'label "lable" is not a column. Did you mean "label"?'),
        ({"types": {"note": "int64"}}, "or leave it out with drop."),
        ({"max_length": 0}, "max_length cannot be 0"),
        ({"compression": "zip"}, "Choose gzip or none."),
        ({"label": 1}, "label cannot be 1. Input should be a valid string."),
        ({"schema": 3}, "schema takes a path"),
        ({"workers": 0}, "workers cannot be 0"),
        ({"runner": "Dask", "beam_options": "--x"}, "beam_options takes a list of strings"),
        ({"transform": "clean.py:clean"}, "transform takes a function"),
        ({"transform_version": "2"}, "goes with a transform"),
    ],
)
def test_errors_name_keywords_and_leave_nothing(to_tfrecord, keywords, words):
    with pytest.raises(ShardwrightError, match=re.escape(words)) as raised:
        to_tfrecord(write("a.csv", delimited(table(9))), "out", **keywords)
    assert not re.search(r"--[a-z]+-|\0", str(raised.value)) and not Path("out").exists()


@pytest.mark.parametrize("inputs", [[{"a": 1}], {"a": [1, 2]}, b"a.csv", pd.Series([1, 2])])
def test_what_is_neither_a_path_nor_a_table_is_refused(to_tfrecord, inputs):
    with pytest.raises(ShardwrightError, match=r"Give a path or a table|cannot read this as a table"):
        to_tfrecord(inputs, "out")
    assert not Path("out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_call_prints_nothing_and_leaves_the_process_as_it_was(tmp_path, workers):
    write(tmp_path / "a.csv", delimited(table(900)).encode() + b"1,2,\xff,0\n")
    call = f"""
from shardwright.pipelines import to_tfrecord
to_tfrecord({str(tmp_path / "a.csv")!r}, {str(tmp_path / "out")!r}, workers={workers}, shard_size="16KB",
            on_bad_row="skip", transform=lambda batch: batch)
assert "apache_beam" not in sys.modules
"""
    assert side_effects("import numba, pandas, pyarrow.compute, pydantic", call) == ""
    assert Written(tmp_path / "out").manifest["rows"]["written"] == 900


_UNGUARDED = """
import pandas as pd, pyarrow.compute as pc
from shardwright.pipelines import to_tfrecord

print("the script began")
limit = 300
frame = pd.DataFrame({"n": range(900), "word": ["a", "b", "c"] * 300})
small = lambda batch: batch.filter(pc.less(batch["n"], limit))
print(to_tfrecord({"train": frame, "dev": frame[250:]}, "out", transform=small, runner="local").num_examples)

from apache_beam.io.filesystems import FileSystems
print(type(FileSystems.get_filesystem("gs://bucket/file")).__name__)
"""


@pytest.mark.slow
@pytest.mark.parametrize("how", [["script.py"], ["-"]])
def test_a_script_needs_no_main_guard_and_no_file(tmp_path, how):
    write(tmp_path / "script.py", _UNGUARDED)
    done = subprocess.run([sys.executable, *how], input=_UNGUARDED, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("the script began\n{'train': 300, 'dev': 50}\nGCSFileSystem\n", "")
