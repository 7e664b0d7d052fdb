"""Runs every command and snippet on the pages in examples/, on small made-up files."""

import functools
import gzip
import itertools
import json
import math
import pathlib
import pickle
import re
import shlex
import struct

import numpy as np
import pandas as pd
import pytest

from tests.media import tone, wav, write_pictures
from tests.pipelines.running import Prep, Written, write, write_jsonl
from tests.pipelines.samples import delimited
from tests.trainer.commands import metrics, trainer

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"


def write_prose(data, rng):
    words = ["she", "opened", "the", "door", "and", "went", "out", "into", "rain", "he"]
    for name in "train/one.txt", "train/two.txt", "dev/three.txt":
        sentences = [" ".join(rng.choice(words, rng.integers(3, 9))).capitalize() + "." for _ in range(40)]
        (data / name).parent.mkdir(exist_ok=True)
        (data / name).write_text("".join(" ".join(sentences[at : at + 4]) + "\n" for at in range(0, 40, 4)))


def write_documents(data, rng):
    for name in "novels/train/one.txt", "novels/dev/two.txt", "shakespeare/train.txt", "shakespeare/dev.txt":
        words = rng.choice(["ROMEO:", "She", "opened", "the", "door", "and\nso"], (30, 8))
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        (data / name).write_text("\n\n".join(map(" ".join, words)))


def write_images(data, rng):
    for prefix, count in ("train", 60), ("t10k", 10):
        pixels = rng.integers(256, size=(count, 28, 28), dtype=np.uint8).tobytes()
        images = struct.pack(">4I", 0x803, count, 28, 28) + pixels
        (data / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        labels = struct.pack(">2I", 0x801, count) + bytes(n % 10 for n in range(count))
        (data / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))


def write_media(data, rng):
    write_pictures(data / "sign-digits/images", 20)
    for digit, speaker, take in itertools.product(range(2), ("ann", "bob", "eve"), (0, 5, 6, 10, 11)):
        write(data / f"spoken-digits/recordings/{digit}_{speaker}_{take}.wav", wav(tone(300 + 900 * digit)))


def write_tables(data, rng):
    ratings = [{"userId": n % 5, "movieId": n % 7, "rating": n % 4 + 0.5, "timestamp": n} for n in range(40)]
    write(data / "movielens/ratings.csv", delimited(ratings))
    films = [{"movieId": n, "title": f"Film {n % 3}", "genres": ["War", "Drama|War"][n % 2]} for n in range(40)]
    write(data / "movielens/movies.csv", delimited(films))
    questions = [{"text": f"Where is card {n}?", "category": ["card_lost", "card_late"][n % 2]} for n in range(20)]
    sentences = [{"tokens": ["a", "b", "c"][n % 3 :], "tags": ["X", "Y", "Y"][n % 3 :]} for n in range(9)]
    for split in "train", "dev", "test":
        write(data / f"banking77/{split}.csv", delimited(questions))
        write_jsonl(data / f"atis/{split}.jsonl", sentences)


def write_matrix(data, rng):
    rows = [[*(rng.normal(size=7) + label).round(3), label] for label in range(3) for _ in range(20)]
    (data / "isolet.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))


def write_sequences(data, rng):
    (data / "japanese-vowels").mkdir()
    for split in "train", "test":
        rows = [{"frames": rng.normal(size=(7 + n % 3, 12)).tolist(), "speaker": 1 + n % 3} for n in range(30)]
        (data / f"japanese-vowels/{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def function(number):
        types = [["int"], ["char*", "int"], ["float", "enum e", "func_ptr"]][number % 3]
        body = [[72, int(byte)] for byte in rng.integers(8, size=9)]
        return {"num_args": len(types), "args_type": types, "inst_bytes": body}

    names = [f"f{number}" for number in range(40)]
    binary = {
        "functions": {name: function(number) for number, name in enumerate(names)},
        "function_calls": {name: [{"caller": "f0", "call_instr_indices": [6]}] for name in names},
    }
    (data / "functions/pickles").mkdir(parents=True)
    (data / "functions/pickles/a.pkl").write_bytes(pickle.dumps(binary, 2))
    for mode, suffix in ("callee", ""), ("caller", "#f0#6"):
        entries = [f"a.pkl#{name}{suffix}" for name in names]
        split = {"train": entries[:33], "test": entries[33:]}
        (data / f"functions/split_{mode}.pkl").write_bytes(pickle.dumps(split, 2))


def made_small(command):
    """The command for 60 images, and for two steps of a narrow model."""
    command = command.replace("train=55000,dev=5000", "train=55,dev=5").replace("2048,2048", "8,8")
    if command.startswith("trainer run"):
        command = re.sub(r" --(epochs|steps) \d+", "", command) + " --steps 2"
        if re.search("(functions|sentences).toml", command):
            command += " --units 8 --no-bidirectional --no-xla"
        if re.search("characters|mixed|digits|questions|genres|atis", command):
            command += " --units 8 --layers 1"
    return command


FUNCTIONS = 30, 3, 7
PAGES = {
    "lines.md": (write_prose, {"lines": (20, 10, 0)}),
    "images.md": (write_images, {"fashion": (55, 5, 10)}),
    "media.md": (write_media, {"signs": (16, 2, 2), "digits": (22, 2, 6), "new-speakers": (20, 10, 0)}),
    "tables.md": (
        write_tables,
        {"ratings": (32, 4, 4), "questions": (18, 2, 20), "genres": (32, 4, 4), "atis": (9, 9, 9)},
    ),
    "sentences.md": (write_prose, {"novels": (80, 40, 0)}),
    "language.md": (write_documents, {"characters": (1, 1, 0), "books": (30, 30, 0), "plays": (30, 30, 0)}),
    "dense.md": (write_matrix, {"isolet": (36, 12, 12)}),
    "sequences.md": (
        write_sequences,
        {"vowels": (24, 6, 30)} | dict.fromkeys(["callee", "caller", "type0", "pretrained"], FUNCTIONS),
    ),
}
"""What writes each page's inputs, and the examples or documents that each dataset must have in train, dev and test."""


def test_every_page_and_settings_file_is_used():
    assert {path.name for path in EXAMPLES.glob("*.md")} == {"README.md", *PAGES}
    text = "".join((EXAMPLES / page).read_text() for page in PAGES)
    assert set(re.findall(r"settings/(\S+\.toml)", text)) == {p.name for p in EXAMPLES.glob("settings/*")}


def sizes_of(dataset):
    """Counted by TensorFlow's reader, except for the documents within packed rows."""
    sizes = dict.fromkeys(["train", "dev", "test"], 0)
    for name, split in dataset.manifest["splits"].items():
        records = dataset.records(name)
        packing = split["statistics"].get("ids", {}).get("packing")
        sizes[name] = packing["documents"] if packing else len(records)
    return tuple(sizes.values())


def check_command(words, printed):
    """What a command made or printed must fit the data that it was given."""
    flags = dict(itertools.pairwise(words))
    if words[0] in ("evaluate", "predict"):
        manifest = json.loads(pathlib.Path("runs", flags["--name"], "manifest.json").read_text())
        split = flags.get("--split", "test" if words[0] == "predict" and "test" in manifest["splits"] else "dev")
        count = manifest["splits"][split]["num_examples"]
    if words[0] == "evaluate":
        assert re.search(rf"^examples +{count}$", printed, re.MULTILINE) and "nan" not in printed
    if words[0] == "predict":
        read = {".npy": np.load, ".csv": pd.read_csv, ".jsonl": functools.partial(pd.read_json, lines=True)}
        rows = pd.DataFrame(read[pathlib.Path(flags["--output"]).suffix](flags["--output"]))
        assert len(rows) == count and rows.notna().all(axis=None)
    if words[0] == "generate":
        assert printed.startswith(words[-1])
    if words[0] == "export":
        assert any(pathlib.Path(flags["--output"]).rglob("saved_model.pb"))
    if words[0] == "feed" and "--print" in words:
        lines = {line for path in pathlib.Path("data/train").iterdir() for line in path.read_text().splitlines()}
        assert all(set(json.loads(batch)["features"]["text"]) <= lines for batch in printed.splitlines())


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_the_page_runs(page, tmp_path, monkeypatch, capsys):
    write_data, sizes = PAGES[page]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(EXAMPLES)
    (tmp_path / "data").mkdir()
    write_data(tmp_path / "data", np.random.default_rng(0))
    text = (EXAMPLES / page).read_text()
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, {})
            assert ("card_l" if page == "tables.md" else "Tensor") in capsys.readouterr().out
            continue
        for line in filter(None, code.replace("\\\n", " ").replace("$DATA", "data").splitlines()):
            program, _, arguments = made_small(line).partition(" ")
            printed = (Prep().run if program == "prep" else trainer)(arguments).stdout
            check_command(shlex.split(arguments), printed)

    datasets = {path.parent.name: Written(path.parent) for path in tmp_path.glob("datasets/*/manifest.json")}
    assert {name: sizes_of(dataset) for name, dataset in datasets.items()} == sizes
    runs = [path.parent for path in tmp_path.glob("runs/*/config.toml")]
    assert len(runs) == text.count("\ntrainer run ")
    for run in runs:
        last, dev = metrics(run)[-1], json.loads((run / "manifest.json").read_text())["splits"]["dev"]
        assert (last["step"], last["dev_examples"]) == (2, dev["num_examples"])
        assert 0 < last["loss"] < math.inf and 0 < last["dev_loss"] < math.inf
    if page == "language.md":
        characters = "".join(itertools.chain(*datasets["characters"].tokens())).replace("\\n", "\n")
        assert characters.startswith((tmp_path / "data/shakespeare/train.txt").read_text())
    if page == "sequences.md":
        assert 'embeddings = "frozen"' in (tmp_path / "runs/pretrained-gru/config.toml").read_text()
        assert datasets["pretrained"].manifest["vocabulary"]["embeddings"]["found"] >= 8
