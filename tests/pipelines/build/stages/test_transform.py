"""A user's function between the reader and the rest of a job. test_runners.py runs one on every runner."""

import json
import os
import re
import signal
import subprocess
import threading
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from shardwright.pipelines import ShardwrightError, build_vocab
from shardwright.pipelines.readers import base
from tests.pipelines.running import PREP, Written, contents, write, write_jsonl
from tests.pipelines.samples import delimited, samples, table


def unchanged(batch):
    return batch


def even(batch):
    return batch.filter(pc.equal(pc.bit_wise_and(batch["n"], 1), 0))


def with_double(batch):
    return batch.append_column("double", pc.multiply(batch["n"], 2))


def one_row_a_word(batch):
    words = pc.utf8_split_whitespace(batch["text"])
    return batch.take(pc.list_parent_indices(words)).set_column(1, "text", words.flatten())


def panic(batch):
    raise BaseException("as a library in Rust does")


@pytest.fixture
def rows_csv(to_tfrecord):
    return write("a.csv", delimited(table(40)))


@pytest.mark.parametrize("name", samples())
def test_a_transform_that_changes_nothing_gives_the_same_records_from_every_format(prep, name):
    write("code.py", "def same(batch): return batch")
    arguments = samples()[name].save()
    plain, transformed = prep.convert(arguments, "plain"), prep.convert(f"{arguments} --transform code.py:same")
    assert (transformed.features, transformed.serialized()) == (plain.features, plain.serialized())
    assert "transform" in transformed.manifest.keys() - plain.manifest.keys()


def test_functions_run_in_order_and_options_name_the_columns_that_they_return(to_tfrecord, rows_csv):
    to_tfrecord(rows_csv, "out", transform=[even, with_double], label="double", columns=["x", "double"])
    written = Written("out")
    assert written.records() == [{"x": row["x"], "double": 2 * row["n"]} for row in table(40) if row["n"] % 2 == 0]
    assert written.manifest["transform"]["name"] == "even, with_double"


def test_dropped_and_added_rows_are_both_counted(prep, to_tfrecord):
    write_jsonl("a.jsonl", [{"id": n, "text": text} for n, text in enumerate(["a b c", None, "d", None])])
    to_tfrecord("a.jsonl", "out", transform=one_row_a_word)
    assert Written("out").column("text") == ["a", "b", "c", "d"]
    summary = "Rows: 4 read + 2 added = 4 written + 0 rejected + 2 skipped (dropped by the transform: 2)"
    assert summary in prep.run("inspect out").stdout
    assert json.loads(prep.run("inspect out --json").stdout)["rows"]["added"] == 2


def test_it_runs_once_for_each_row_however_many_passes_follow(to_tfrecord, tmp_path):
    def logged(batch):
        with open(tmp_path / "seen", "a") as log:
            print(*batch["n"].to_pylist(), file=log)
        return batch

    passes = {"text": "note", "vocab": "auto", "label": "label", "split": {"train": 0.5, "dev": 0.5}, "stratify": True}
    to_tfrecord(write("a.csv", delimited(table(400))), "out", transform=logged, shuffle=True, shard_size=2048, **passes)
    assert len(Path("seen").read_text().splitlines()) > 3
    assert sorted(map(int, Path("seen").read_text().split())) == list(range(-5, 395))


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_column_has_one_type_in_every_batch(to_tfrecord, monkeypatch, name):
    monkeypatch.setattr(base, "BATCH_BYTES", 256)
    rows = [{"price": n, "late": None, "zip": "01234", "flag": True} for n in range(99)]
    rows.append({"price": 0.5, "late": 7, "zip": "99999", "flag": False})
    write(name, delimited(rows)) if name == "a.csv" else write_jsonl(name, rows)

    def types_seen(batch):
        return pa.record_batch({"types": [" ".join(map(str, batch.schema.types))], "rows": [len(batch)]})

    to_tfrecord(name, "out", transform=types_seen, shard_size=1024)
    assert len(Written("out").records()) > 2 and sum(Written("out").column("rows")) == 100
    assert set(Written("out").column("types")) == {"double int64 string bool"}


def test_nested_json_reaches_the_function_whole(to_tfrecord):
    chats = [{"messages": [{"role": "user", "content": "hi"}, {"role": "bot", "content": word}]} for word in "ab"]

    def as_text(batch):
        chats = batch["messages"].to_pylist()
        return pa.record_batch({"text": [" ".join(turn["content"] for turn in chat) for chat in chats]})

    to_tfrecord(write_jsonl("a.jsonl", chats), "out", transform=as_text)
    assert Written("out").column("text") == ["hi a", "hi b"]


@pytest.mark.parametrize("values", [(["a"], "bc"), (0.5, True)])
def test_nested_json_of_mixed_kinds_arrives_as_its_text_and_is_not_coerced(to_tfrecord, values):
    to_tfrecord(write_jsonl("a.jsonl", [{"outer": {"v": value}} for value in values]), "out", transform=unchanged)
    assert [json.loads(text)["v"] for text in Written("out").column("outer")] == list(values)


def test_a_function_may_return_a_data_frame(to_tfrecord, rows_csv):
    to_tfrecord(rows_csv, "out", transform=lambda batch: batch.to_pandas().query("n in [0, 1, 7]")[["n", "note"]])
    assert Written("out").records() == [{"n": n, "note": table(40)[n + 5]["note"]} for n in (0, 1, 7)]


def test_the_documented_way_through_pandas_keeps_large_integers_beside_a_gap(to_tfrecord):
    write("a.csv", f"id,x\n{2**53 + 1},1\n,2\n")
    to_tfrecord("a.csv", "out", transform=lambda batch: batch.to_pandas(types_mapper=pd.ArrowDtype).dropna())
    assert Written("out").records() == [{"id": 2**53 + 1, "x": 1}]
    with pytest.raises(ShardwrightError, match=f'integers of "id" into floats, which cannot hold {2**53 + 1}'):
        to_tfrecord("a.csv", "rounded", transform=lambda batch: batch.to_pandas().dropna())


def test_a_column_that_is_declared_as_text_for_the_function_may_be_dropped_by_it(to_tfrecord):
    def minor(batch):
        return pa.record_batch({"minor": [int(text.split(".")[1]) for text in batch["version"].to_pylist()]})

    to_tfrecord(write("a.csv", "version,x\n3.10,1\n3.1,1\n"), "out", transform=minor, types={"version": "string"})
    assert Written("out").column("minor") == [10, 1]
    with pytest.raises(ShardwrightError, match='types "versoin" matches no column'):
        to_tfrecord("a.csv", "typo", transform=unchanged, types={"versoin": "string"})


def test_columns_that_differ_between_batches_are_refused(to_tfrecord):
    inputs = [write_jsonl(f"{colour}.jsonl", [{"colour": colour}]) for colour in ("red", "blue")]
    with pytest.raises(ShardwrightError, match=r'blue\.jsonl: the transform returned no column "colour_red"'):
        to_tfrecord(inputs, "out", transform=lambda batch: pd.get_dummies(batch.to_pandas()))


def test_filtered_text_keeps_its_documents_and_feeds_the_vocabulary(to_tfrecord):
    def no_headings(batch):
        return batch.filter(pc.invert(pc.starts_with(batch["text"], "#")))

    write("a.txt", "# one\na b\nb\n\n# two\nc\n")
    to_tfrecord("a.txt", "out", transform=no_headings, vocab="auto", documents="blank-line")
    assert Written("out").tokens() == [["a", "b"], ["b"], ["c"]]
    assert Written("out").manifest["splits"]["train"]["num_documents"] == 2
    vocabulary = build_vocab("a.txt", "vocab.txt", transform=no_headings, workers=1)
    assert Path(vocabulary).read_text().split() == Written("out").vocabulary() == ["[PAD]", "[UNK]", "b", "a", "c"]


def test_a_bad_row_after_a_filter_is_reported_at_its_own_line(to_tfrecord):
    write("a.csv", "n,x\n1,300\n2,5\n3,300\n4,300\n6,7\n")
    with pytest.raises(ShardwrightError, match=r'a.csv:5: column "x": "300" does not fit uint8'):
        to_tfrecord("a.csv", "out", transform=even, types={"x": "uint8"})
    to_tfrecord("a.csv", "out", transform=even, types={"x": "uint8"}, on_bad_row="skip", max_bad_share=0.5)
    assert [reject["line"] for reject in Written("out").rejects()] == [5]


def test_a_bad_row_that_cannot_be_traced_is_shown_with_its_range(to_tfrecord):
    write("a.csv", "n\n1\n2\n3\n")
    with pytest.raises(ShardwrightError, match=re.escape('a.csv:2-4: the row {"x": 300}: column "x"')):
        to_tfrecord("a.csv", "out", transform=lambda _: pa.record_batch({"x": [1, 300]}), types={"x": "uint8"})


def test_a_line_that_cannot_be_read_is_rejected_before_the_function(to_tfrecord):
    write("a.csv", "n,x\n2,1\n3,1,9\n4,1\n")
    with pytest.raises(ShardwrightError, match=r"a.csv:3: "):
        to_tfrecord("a.csv", "out", transform=even)
    to_tfrecord("a.csv", "out", transform=even, on_bad_row="skip", max_bad_share=0.5)
    assert (Written("out").column("n"), Written("out").rejects()[0]["line"]) == ([2, 4], 3)


def test_an_exception_shows_the_users_own_traceback_with_the_file_and_rows(prep):
    write("code.py", "def check(n):\n    raise ValueError('no \\x1b[2J')\n\ndef clean(batch):\n    check(batch)\n")
    write("a.csv", "n,m\n1,2\n3,4\n")
    result = prep.run("to-tfrecord a.csv --output out --transform code.py:clean", 1)
    assert result.stderr.partition("error: ")[2].splitlines() == [
        "a.csv:2-3: the transform clean raised ValueError on these rows. Mend the function, or the rows.",
        "Traceback (most recent call last):",
        f'  File "{Path("code.py").absolute()}", line 5, in clean',
        "    check(batch)",
        f'  File "{Path("code.py").absolute()}", line 2, in check',
        "    raise ValueError('no \\x1b[2J')",
        "ValueError: no \\x1b[2J",
        "The batch had 2 rows of n (int64), m (int64).",
    ]
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda batch: None, "<lambda> returned NoneType. Return a pyarrow.RecordBatch."),
        (lambda batch: batch[:0], "The transform dropped all 40 rows."),
        (lambda batch: batch.select([]), "returned rows with no columns"),
        (lambda batch: batch.append_column("N", batch["n"]), 'two columns have one name, "N"'),
        (lambda batch: exit(), "raised SystemExit"),
        (panic, "the transform panic raised BaseException"),
        (lambda batch, lock=threading.Lock(): batch, "cannot be sent to workers (TypeError: cannot pickle"),  # noqa: B008
    ],
)
def test_a_function_that_cannot_work_is_explained(to_tfrecord, rows_csv, function, words):
    with pytest.raises(ShardwrightError, match=re.escape(words)):
        to_tfrecord(rows_csv, "out", transform=function)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("reference", "code", "words"),
    [
        ("code.py", 2, "Give one like clean.py:clean."),
        ("code.py:claen", 2, 'code.py: there is no function "claen". Did you mean "clean"?'),
        ("absent.py:clean", 1, "absent.py: no such file."),
    ],
)
def test_a_wrong_reference_is_explained(prep, rows_csv, reference, code, words):
    write("code.py", "def clean(batch): return batch")
    assert words in prep.refuse(f"{rows_csv} --transform {reference}", code)


@pytest.mark.parametrize("keywords", [{"output": "out", "append": True}, {"output": "new", "like": "out"}])
def test_append_and_like_need_the_transform_that_the_dataset_was_made_with(to_tfrecord, rows_csv, keywords):
    to_tfrecord(rows_csv, "out", transform=even)
    before, more = contents("out"), write("b.csv", delimited(table(50)[40:]))
    with pytest.raises(ShardwrightError, match=r"made with the transform even, .* Pass it as transform\."):
        to_tfrecord(more, **keywords)
    with pytest.raises(ShardwrightError, match="this is unchanged") as raised:
        to_tfrecord(more, **keywords, transform=unchanged)
    assert contents("out") == before and not Path("new").exists()
    (version,) = re.findall(r"transform_version='(\w+)'", str(raised.value))
    to_tfrecord(more, **keywords, transform=lambda batch: even(batch), transform_version=version)
    assert Written(keywords["output"]).column("n")[-5:] == [36, 38, 40, 42, 44]
    assert Written(keywords["output"]).manifest["transform"] == json.loads(before["manifest.json"])["transform"]


def test_appended_rows_reach_the_function_with_the_types_that_the_first_rows_had(to_tfrecord):
    def halved(batch):
        return pa.record_batch({"half": pc.divide(batch["x"], 2), "code": pc.utf8_length(batch["code"])})

    to_tfrecord(write("a.csv", "x,code\n0.5,ab\n"), "out", transform=halved)
    to_tfrecord(write("b.csv", "x,code\n1,123\n"), "out", transform=halved, append=True)
    assert Written("out").records() == [{"half": 0.25, "code": 2}, {"half": 0.5, "code": 3}]


def test_a_dataset_made_without_a_transform_takes_no_append_with_one(to_tfrecord, rows_csv):
    to_tfrecord(rows_csv, "out")
    with pytest.raises(ShardwrightError, match="made with no transform"):
        to_tfrecord(write("b.csv", delimited(table(3))), "out", transform=even, append=True)


def test_opening_a_dataset_never_runs_its_transform(prep, rows_csv):
    write("code.py", "open('ran', 'w').close()\ndef clean(batch): return batch")
    prep.convert(f"{rows_csv} --transform code.py:clean")
    Path("ran").unlink()
    for command in ("inspect out", "head out", "verify out --workers 1", "report out --output page.html"):
        prep.run(command)
    assert not Path("ran").exists() and not any(b"code.py" in data for data in contents("out").values())


_DIES_ONCE = """
import os, signal, pyarrow.compute as pc

def clean(batch):
    first = batch["n"][0].as_py()
    if first > 400 and os.environ.get("DIE"):
        os.kill(os.getpid(), signal.SIGKILL)
    with open("calls", "a") as log:
        print(first, file=log)
    return batch.append_column("scaled", pc.multiply(batch["n"], 2))
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_vouched_for", [False, True])
def test_a_rerun_keeps_a_killed_transforms_work_only_if_a_version_vouches_for_it(prep, is_vouched_for):
    write("code.py", _DIES_ONCE)
    arguments = f"{write('a.csv', delimited(table(900)))} --transform code.py:clean --shard-size 8KB"
    arguments += " --transform-version 1" * is_vouched_for
    command = [PREP, "to-tfrecord", *arguments.split(), "--output", "out", "--workers", "1"]
    assert subprocess.run(command, env=os.environ | {"DIE": "1"}, capture_output=True).returncode == -signal.SIGKILL
    finished = set(Path("calls").read_text().split())
    Path("calls").unlink()
    prep.convert(arguments)
    assert finished and finished & set(Path("calls").read_text().split()) == (set() if is_vouched_for else finished)
    prep.convert(arguments, "undisturbed")
    assert contents("out") == contents("undisturbed")


def with_copies(batch):
    return pa.concat_batches([batch, batch.set_column(1, "text", pc.utf8_upper(batch["text"]))])


@pytest.mark.parametrize("way", [{}, {"stratify": True}, {"shuffle": True, "shard_size": 2048}, {"dedupe": True}])
def test_a_row_and_its_changed_copy_stay_in_one_split(to_tfrecord, monkeypatch, way):
    monkeypatch.setattr(base, "BATCH_BYTES", 500)
    write_jsonl("a.jsonl", [{"n": n, "text": f"row {n}", "y": n % 2} for n in range(100)])
    to_tfrecord("a.jsonl", "out", transform=with_copies, label="y", split={"train": 0.8, "dev": 0.2}, **way)
    train, dev = (Written("out").column("n", split) for split in ("train", "dev"))
    assert (len(train), len(dev)) == (160, 40) and not set(train) & set(dev)


def test_copies_that_cannot_be_traced_need_a_group(to_tfrecord):
    def doubled(batch):
        stems = batch["text"].to_pylist() * 2
        return pa.record_batch({"changed": [f"{stem} {n}" for n, stem in enumerate(stems)], "stem": stems})

    write_jsonl("a.jsonl", [{"text": f"row {n}"} for n in range(50)])
    with pytest.raises(ShardwrightError, match=r"a\.jsonl:1-50: the transform added rows.* group='COLUMN'"):
        to_tfrecord("a.jsonl", "out", transform=doubled, split={"train": 0.8, "dev": 0.2})
    to_tfrecord("a.jsonl", "out", transform=doubled, split={"train": 0.8, "dev": 0.2}, group="stem")
    assert not set(Written("out").column("stem")) & set(Written("out").column("stem", "dev"))
