"""Runs the commands and the Python of the guide, and compares what they print with what it shows."""

import re
import shlex
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from shardwright.pipelines import cli as prep_cli
from shardwright.trainer import cli as trainer_cli
from tests.annotations import scenes, write_voc
from tests.chats import turns, write_model
from tests.guide import GUIDE, blocks, needs_another_framework
from tests.media import encoded, pixels, tone, wav
from tests.pipelines.running import Prep, write, write_jsonl
from tests.tiers import slow
from tests.trainer.commands import trainer


def write_tables(rng):
    def sales(first, count):
        price = rng.uniform(5, 50, count).round(2)
        columns = {"id": range(first, first + count), "region": rng.choice(["north", "south", "west"], count)}
        columns |= {"price": price, "width": rng.integers(10, 60, count), "height": rng.integers(10, 60, count)}
        return pd.DataFrame(columns | {"returned": np.where(price + rng.normal(0, 5, count) > 35, "yes", "no")})

    (table := sales(1, 200)).to_csv("sales.csv", index=False)
    sales(201, 50).to_csv("more-sales.csv", index=False)
    sales(251, 10).drop(columns="returned").to_csv("new-sales.csv", index=False)
    write("messy.csv", Path("sales.csv").read_text() + "201,north,ask,20,20,no\n")
    with zipfile.ZipFile("exported.zip", "w") as archive:
        archive.writestr("sales/year=2024/part-0.csv", table.to_csv(index=False))
    with pd.ExcelWriter("sales.xlsx") as book:
        table[:100].to_excel(book, sheet_name="May", index=False)
        table[100:].to_excel(book, sheet_name="June", index=False)
    ratings = {"user": rng.integers(20, size=200), "item": rng.integers(30, size=200)}
    ratings |= {"rating": rng.integers(2, 11, 200) / 2, "date": pd.date_range("2024-01-01", periods=200)}
    pd.DataFrame(ratings).to_csv("ratings.csv", index=False)
    items = [{"name": "tea", "count": 2}, {"name": "jam", "count": 1}]
    orders = [{"buyer": {"age": 20 + n, "zip": f"0{n}123"}, "items": items[n % 2 :]} for n in range(10)]
    write_jsonl("orders.jsonl", orders)
    np.save("X.npy", np.eye(6)), np.save("y.npy", np.arange(6) % 2)


def write_text(rng):
    def sentence():
        parts = ["She", "He", "They"], ["opened", "closed", "found", "liked"], ["the", "a"], ["door", "book", "box"]
        return " ".join(map(rng.choice, parts)) + "."

    for name in "one", "two", "three":
        write(f"books/{name}.txt", "".join(f"{sentence()} {sentence()}\n" for _ in range(50)))
    write_jsonl("reviews.jsonl", [{"review": sentence(), "stars": 1 + n % 5} for n in range(100)])
    words = [
        start + end for start in ("sta", "mor", "lin", "ver", "cal") for end in ("ble", "ning", "den", "tic", "ry")
    ]
    pages = [" ".join(rng.choice([*words, "the", "and", "of"], 120)) + "." for _ in range(80)]
    pages += [f"Posted by Ann. {page}" for page in pages[:10]] + ["Page not found."] * 6
    pages += [
        f"{' '.join(page.split()[::-1])} Of the rivers, which one flows through Vienna? And why" for page in pages[:4]
    ]
    write_jsonl("pages.jsonl", [{"text": page} for page in pages])
    write_jsonl("quiz.jsonl", [{"question": "Which one flows through Vienna?", "answer": "the Danube"}])


def write_labelled(rng):
    write_model("gemma")
    write_jsonl("chats.jsonl", [{"messages": turns(f"What is {n} and {n}?", f"It is {2 * n}.")} for n in range(40)])
    write_jsonl(
        "pairs.jsonl", [{"question": f"Is {n} odd?", "chosen": "Yes", "rejected": "No"} for n in range(1, 80, 2)]
    )
    write("news.conll", "Ada B-PER\nvisits O\nOslo B-LOC\n\n" * 5)
    write_voc("cells", scenes(12))
    for split, numbers in ("train", range(9)), ("val", range(9, 12)):
        write(f"cells/ImageSets/Main/{split}.txt", "\n".join(map(str, numbers)))
    write("scans.csv", "scan,outline\ncells/JPEGImages/0.png,cells/SegmentationClass/0.png\n")
    days = pd.date_range("2024-01-01", periods=200)
    visits = ({"shop": shop, "date": days, "visits": rng.poisson(40 + 30 * (days.weekday > 4))} for shop in "AB")
    pd.concat(map(pd.DataFrame, visits)).to_csv("visits.csv", index=False)


def write_media():
    files = [f"photos/{kind}/{n}.jpg" for kind in ("elm", "oak") for n in range(10)]
    for seed, name in enumerate(files):
        write(name, encoded(pixels(400, 500, seed), "JPEG"))
    write("catalogue.csv", "file,kind\n" + "".join(f"{name},{name.split('/')[1]}\n" for name in files))
    for digit in range(2):
        for speaker in "ann", "bob", "eve":
            write(f"clips/{digit}_{speaker}_0.wav", wav(tone(300 + 900 * digit)))


def write_records(rng):
    Path("old").mkdir()
    for name, count in ("train-0", 60), ("test-0", 20):
        with tf.io.TFRecordWriter(f"old/{name}") as writer:
            for number in range(count):
                example = tf.train.Example()
                example.features.feature["image"].bytes_list.value.append(rng.bytes(784))
                example.features.feature["label"].int64_list.value.append(number % 10)
                writer.write(example.SerializeToString())


def write_inputs():
    rng = np.random.default_rng(0)
    write_tables(rng)
    write_text(rng)
    write_media()
    write_records(rng)
    write_labelled(rng)


def run(line):
    """What a command prints. One that needs a cluster or a bucket only has its flags parsed."""
    program, _, arguments = re.sub(r"^TF_CONFIG='.*' +", "", line).partition(" ")
    if program not in ("prep", "trainer"):
        return ""
    if "://" in arguments:
        name, *words = shlex.split(arguments)
        (prep_cli if program == "prep" else trainer_cli).main.commands[name].make_context(name, words)
        return ""
    if program == "prep":
        return Prep().run(arguments).output
    return trainer(arguments + " --steps 8" * arguments.startswith("run")).output


def comparable(text, is_exact):
    """Sizes depend on the build of a codec, and the trainer's figures on the CPU and on the number of steps."""
    text = re.sub(r"\d[\d,.]*(?= [KM]?B)" if is_exact else r"-?\d[\d,.e-]*", "0", text)
    return [" ".join(line.split()) for line in text.splitlines()]


SLOW = "training.md", "predicting.md", "reading.md", "python.md", "scale.md", "media.md", "series.md"


@pytest.mark.parametrize("page", [*sorted({each.name for each in GUIDE.iterdir()} - set(SLOW)), *slow(*SLOW)])
def test_the_page_runs_and_prints_what_it_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    for language, code in blocks(page):
        if language == "sh":
            printed, is_exact = "".join(map(run, code.replace("\\\n", " ").splitlines())), code.startswith("prep")
        elif language == "text":
            lines = iter(comparable(printed, is_exact))
            assert all(line in lines for line in comparable(code, is_exact) if line != "..."), printed
        elif name := re.match(r"# (\w+\.py)", code):
            write(name[1], code)
        elif not needs_another_framework(code):
            exec(code, {})
    assert list(tmp_path.glob("*/manifest.json"))
