"""Dropping the rows of train that hold a benchmark's items."""

import random

import numpy as np
import pyarrow as pa

from shardwright.pipelines.dataset.drops import stored_examples
from shardwright.pipelines.text import phrases
from shardwright.schemas.format.manifest import Dataset
from tests.pipelines.running import write, write_jsonl

LONG = "Natalia's e-mail says she sold 3,000 clips to her friends in April, and then half as many clips in May."
SHORT = "Which river flows through Vienna?"
CHINESE = "长江是亚洲最长的河流，全长约六千三百公里，最后在上海附近注入东海。"
BENCHMARK = [
    {"id": "q1", "question": LONG, "choices": ["none of the above", "4,500"], "answer": "yes"},
    {"id": "q2", "question": SHORT, "choices": ["the Danube", "the Rhine"], "answer": "A"},
    {"id": "q3", "question": CHINESE, "choices": [], "answer": "B"},
    {"id": "q4", "question": "New York?", "choices": [], "answer": "C"},
]


def convert(prep, texts, more="", output="out"):
    write_jsonl("quiz.jsonl", BENCHMARK)
    source = write_jsonl(f"{output}.jsonl", [{"text": text} for text in texts])
    return prep.convert(f"{source} --decontaminate quiz.jsonl {more}", output)


def test_items_are_found_whatever_their_case_spacing_and_punctuation(prep):
    planted = {
        "Solve: NATALIAS EMAIL SAYS SHE SOLD 3000 CLIPS TO HER FRIENDS IN APRIL AND so on": 1,
        "...sold 3 000 clips\nto her friends in April -- and then half as many, they say": 1,
        "Quiz night!  which RIVER flows\tthrough Viénna ... Nobody knew.": 2,
        f"据说{CHINESE.replace('，', ' ')}真的": 3,
        "new york": 4,
    }
    clean = [
        "She sold 3,000 clips to her friends in April, and then went home.",
        "Which river flows through Viennaville?",
        "Yes, none of the above: the Danube is not in New York.",
        "yes",
        "长江是亚洲最长的河流。",
    ]
    written = convert(prep, [*planted, *clean])
    assert written.column("text") == clean
    assert [(row["matched_file"], row["matched_line"]) for row in written.dropped()] == [
        ("quiz.jsonl", n) for n in planted.values()
    ]


def test_a_short_item_is_found_beside_a_longer_cell(prep):
    rows = [{"text": LONG, "class": "a"}, {"text": "Please transfer money abroad", "class": "a_class_with_a_long_name"}]
    flags = f"--decontaminate {write_jsonl('intents.jsonl', rows)}"
    flags += f" --decontaminate {write_jsonl('reading.jsonl', [{'passage': LONG, 'ask': 'Who bought those clips?'}])}"
    written = convert(
        prep, ["So please transfer money abroad now", "And who bought those clips, then?", "clean"], flags
    )
    assert written.column("text") == ["clean"]


def test_the_index_finds_what_a_search_of_every_ngram_finds():
    draw = random.Random(0)
    vocabulary = ["".join(draw.choices("abcdefgh", k=5)) for _ in range(50)]
    items = [draw.choices(vocabulary, k=draw.randint(4, 30)) for _ in range(40)]
    texts = [
        [*draw.choices(vocabulary, k=9), *draw.choice(items)[draw.randrange(3) :][: draw.randint(10, 16)], "end"]
        for _ in range(200)
    ]
    entries = phrases.phrases_of(
        pa.array(map(" ".join, items), pa.large_string()), np.arange(len(items)), np.zeros(len(items), int)
    )
    found = phrases.PhraseIndex(phrases.PhraseIndex.distinct(entries)).find(
        pa.array(map(" ".join, texts), pa.large_string())
    )
    grams = [" ".join(item[at : at + 13]) for item in items for at in range(max(len(item) - 12, 1))]
    expected = [n for n, text in enumerate(texts) if any(gram in " ".join(text) for gram in grams)]
    assert found.texts.tolist() == expected and 40 < len(expected) < 160


def test_only_train_is_checked_and_each_benchmark_has_its_count(prep):
    prep.convert(f"{write('other.txt', SHORT)} --tokenizer byte", "stored")
    write("unused.csv", "question\nHow tall is the tallest mountain on Mars?\n")
    write_jsonl("held.jsonl", [{"text": SHORT}])
    convert(prep, [LONG, SHORT, "clean"], "--input test=held.jsonl --decontaminate stored --decontaminate unused.csv")
    lines = [line.split() for line in prep.run("inspect out").stdout.splitlines()]
    assert all(line in lines for line in (["quiz.jsonl", "2"], ["stored", "(train)", "1"], ["unused.csv", "0"]))
    assert [line[:2] for line in lines[1:3]] == [["train", "1"], ["test", "1"]]


def test_a_changed_benchmark_makes_another_dataset_and_an_append_needs_the_same_ones(prep):
    convert(prep, [LONG, "clean"])
    more = f"to-tfrecord {write_jsonl('b.jsonl', [{'text': SHORT}, {'text': 'fresh'}])} --output out --append"
    assert "checked against quiz.jsonl, and new rows must be too" in prep.run(more, 2).stderr
    flags = f"--decontaminate quiz.jsonl --decontaminate {write('new.txt', 'fresh')}"
    assert "were not checked against new.txt" in prep.run(f"{more} {flags}", 2).stderr
    convert(prep, [LONG, "clean"], output="kept")
    assert prep.convert("b.jsonl --append --decontaminate quiz.jsonl").column("text") == ["clean", "fresh"]
    write_jsonl("quiz.jsonl", BENCHMARK[1:])
    assert (
        "another dataset is there"
        in prep.run("to-tfrecord kept.jsonl --decontaminate quiz.jsonl --output kept", 1).stderr
    )


def test_a_benchmark_that_cannot_be_used_whole_is_an_error(prep):
    write("a.txt", f"{LONG}\n")
    assert "quiz.jsonl:2" in prep.refuse(f"a.txt --decontaminate {write('quiz.jsonl', '{}' + chr(10) + '{broken')}")
    assert "there is no text in it" in prep.refuse(f"a.txt --decontaminate {write_jsonl('quiz.jsonl', [{'n': 1}])}")
    assert "no file matches" in prep.refuse("a.txt --decontaminate absent.jsonl")
    assert "Every row matches a.txt" in prep.refuse("a.txt --decontaminate a.txt")


def test_an_example_shows_the_row_of_the_benchmark_that_was_matched(prep):
    other = "Name the largest lake in southern Africa"
    more = "--decontaminate " + write("more.csv", f"n,question,answer\n1,{other},Malawi\n")
    convert(prep, [f"Tell me: {SHORT}", other, "clean"], more)
    [examples] = stored_examples(Dataset.open("out")).values()
    assert [each.other_text for each in examples] == [f"q2\n{SHORT}\nthe Danube\nthe Rhine\nA", f"1\n{other}\nMalawi"]
