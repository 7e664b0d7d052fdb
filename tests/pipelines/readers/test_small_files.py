"""Small files that are read as one give the same dataset, and the same messages, as when each is read alone."""

import json
import random

import pytest

from shardwright.pipelines.core import sources
from shardwright.pipelines.readers import small_files
from tests.pipelines.running import Written, contents, write

SKIP = "--on-bad-row skip --max-bad-share 1"
KINDS = {
    "txt": (b"", [b"one two", b"", b"Three. Four.", b"caf\xc3\xa9"], [b"\xff", b"lone\rreturn"]),
    "csv": (b"n,word\n", [b"1,a", b'2,"b,\nc,d"', b"", b"x,e", b"n,word"], [b"3", b"4,\xff"]),
    "jsonl": (b"", [b'{"n": 1}', b'{"n": "x", "w": [{"a": 1}]}', b""], [b"{]"]),
    "dat": (b"", [b"1 2", b"3 4", b"# note"], [b"5"]),
}
OPTIONS = {
    "txt": "--sentences --documents blank-line --split-by document --split train=0.7,dev=0.3 --label-from-name folder",
    "csv": "--type n=int64",
    "jsonl": "--type n=int64 --shuffle",
    "dat": "--format matrix --label-from-name file",
}


@pytest.mark.slow
@pytest.mark.parametrize("bad_share", [0, 0.03])
@pytest.mark.parametrize("kind", KINDS)
def test_joined_files_give_what_single_files_give(prep, monkeypatch, kind, bad_share):
    generator, (header, good, bad) = random.Random(kind), KINDS[kind]
    for number in range(40):
        lines = [good[0], *(generator.choice(bad if generator.random() < bad_share else good) for _ in range(3))]
        data = (header + b"\n".join(lines) + generator.choice([b"", b"\n"])).replace(
            b"\n", generator.choice([b"\n"] * 9 + [b"\r\n"])
        )
        write(f"in/part={number % 2}/{number}.{kind}", b"\xef\xbb\xbf" * (number % 7 == 0) + data)
    joins, read_group = [], small_files.JoinedFiles
    monkeypatch.setattr(small_files, "_MAX_JOINED_FILES", 6)
    monkeypatch.setattr(read_group, "locate", lambda *given, real=read_group.locate: joins.append(1) or real(*given))
    arguments = f"in {OPTIONS[kind]} {SKIP}"
    notes, joined = prep.notes(arguments, "joined"), Written("joined")
    assert joins
    monkeypatch.setattr(small_files, "MAX_BYTES", 0)
    assert prep.notes(arguments, "alone") == notes
    files = [contents(folder) | {"manifest.json": None} for folder in ("joined", "alone")]
    assert files[0] == files[1] and joined.manifest["rows"] == Written("alone").manifest["rows"]


def test_a_quote_that_one_file_opens_is_not_closed_by_the_next(prep):
    for name, row in ("a", "1,x"), ("b", '2,"open,'), ("c", '3,shut"'):
        write(f"in/{name}.csv", f"n,word\n{row}\n")
    assert "in/b.csv:2: a quote in this row is not closed" in prep.refuse("in")


def test_the_manifest_of_many_files_is_small_and_an_append_still_knows_them_all(prep, monkeypatch):
    monkeypatch.setattr(sources, "_PAGE_SOURCES", 100)
    for number in range(600):
        write(f"in/{number:03d}.txt", f"line {number}\n")
    first = prep.convert("in --shard-size 4KB")
    assert (len(first.manifest["inputs"]), first.manifest["more_inputs"]["num_inputs"]) == (256, 344)
    assert "already holds this data" in prep.notes("in --shard-size 4KB")
    write("in/new.txt", "line 600\n")
    second = prep.convert("in --append")
    assert second.column("text") == [f"line {number}" for number in range(601)]
    assert "another dataset is there" in prep.run("to-tfrecord 'in/[0-9]*' --shard-size 4KB --output out", 1).stderr
    (listed,) = second.folder.glob("inputs-*")
    assert json.loads(listed.read_text().splitlines()[-1])["name"] == "new.txt"
    listed.write_text(listed.read_text().replace("new", "old"))
    assert "inputs-" in prep.run("verify out --workers 1", 1).stdout
