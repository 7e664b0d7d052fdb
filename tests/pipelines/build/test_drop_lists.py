"""Every dropped row is listed with its line and its reason, and the report shows examples."""

import functools
import html
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines import to_tfrecord
from tests import media
from tests.pipelines.running import Written, contents, write, write_jsonl


def test_each_duplicate_names_the_row_that_stayed_across_files_blocks_and_jobs(prep, monkeypatch):
    monkeypatch.setattr("shardwright.pipelines.build.hash_groups.GROUP_ENTRIES", 16)
    draw = random.Random(0)
    files = {f"{name}.jsonl": draw.choices(range(90), k=70) for name in ("held", "a", "b", "later")}
    for name, values in files.items():
        write_jsonl(name, [{"x": value} for value in values])
    prep.convert("a.jsonl b.jsonl --input test=held.jsonl --dedupe --shard-size 1KB")
    first, expected = {}, set()
    for name, values in files.items():
        for line, value in enumerate(values, 1):
            if first.setdefault(value, (name, line)) != (name, line):
                expected.add((name, line, "repeat", *first[value]))
    listed = [tuple(row.values()) for row in prep.convert("later.jsonl --append").dropped()]
    assert set(listed) == expected and len(listed) == len(expected)


def test_a_duplicate_image_names_both_files(prep):
    for name, seed in ("cat/a", 0), ("cat/b", 1), ("cat/c", 0), ("dog/d", 2):
        write(f"pets/{name}.png", media.encoded(media.pixels(8, 8, seed)))
    assert prep.convert("pets --dedupe").dropped() == [
        {"file": "cat/c.png", "reason": "repeat", "kept_file": "cat/a.png"}
    ]


def test_what_a_transform_drops_is_listed_without_its_text(prep):
    write("a.txt", "one\nthe secret\n\nthree\n")
    to_tfrecord("a.txt", "out", transform=lambda batch: batch.filter(pc.not_equal(batch["text"], "the secret")))
    assert Written("out").dropped() == [{"file": "a.txt", "line": 2, "reason": "dropped by the transform"}]
    assert not any(b"the secret" in data for data in contents("out").values())
    to_tfrecord("a.txt", "untraced", transform=lambda batch: pa.table({"text": ["new", "rows"]}))
    assert Written("untraced").dropped() == [
        {"file": "a.txt", "line": 1, "last_line": 4, "reason": "dropped by the transform"}
    ]


def test_an_example_has_no_column_that_was_left_out(prep):
    prep.convert(f"{write('a.csv', 'name,x,y' + 2 * (chr(10) + 'Secret,1,cat'))} --label last --drop name --dedupe")
    stored = b"".join(contents("out").values())
    assert b"cat" in next(Path("out").glob("drop-examples-*")).read_bytes() and b"Secret" not in stored


def test_a_transform_that_asks_for_it_is_given_the_file(prep):
    def with_file(batch, file):
        return batch.append_column("origin", pa.array([file] * len(batch)))

    def with_own_file(batch, file="default"):
        return batch.append_column(file, batch["text"])

    for name in "ab":
        write(f"texts/{name}.txt", "one\ntwo\n")
    to_tfrecord("texts", "out", transform=[with_file, with_own_file, functools.partial(with_own_file, file="bound")])
    assert Written("out").column("origin") == ["texts/a.txt"] * 2 + ["texts/b.txt"] * 2
    assert list(Written("out").features) == ["text", "origin", "default", "bound"]


def test_the_report_has_a_funnel_and_shows_copies_beside_what_stayed(prep):
    text = " ".join(f"word{n}" for n in range(200))
    texts = [text, text.replace("word150", "<b>changed</b>"), text, "Say, what is the capital of Peru, then?"]
    write("quiz.txt", "What is the capital of Peru?")
    prep.convert(
        f"{write_jsonl('a.jsonl', [{'text': each} for each in texts])} --dedupe --near-dedupe --decontaminate quiz.txt"
    )
    prep.run("report out --output page.html")
    page = Path("page.html").read_text()
    section = html.unescape(page[page.index("Dropped rows") : page.index("Sample records")])
    steps = ["in a benchmark", "3 (75.0%)", "repeat", "2 (50.0%)", "near-duplicate", "1 (25.0%)"]
    assert sorted(steps, key=section.index) == steps and "<b>" not in page
    assert all(
        shown in section
        for shown in ("word149 <b>changed</b>", "word149 word150", texts[3], "capital of Peru?", "quiz.txt:1")
    )
