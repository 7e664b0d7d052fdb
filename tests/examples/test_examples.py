"""Runs every command and snippet on the pages in examples/, on small made-up files."""

import gzip
import itertools
import json
import pathlib
import pickle
import re
import struct

import numpy as np
import pytest

from tests.media import tone, wav, write_pictures
from tests.pipelines.running import Prep, write, write_jsonl
from tests.pipelines.samples import delimited
from tests.trainer.commands import evaluate, trainer

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"


def write_prose(data, rng):
    words = ["she", "opened", "the", "door", "and", "went", "out", "into", "rain", "he"]
    for name in "train/one.txt", "train/two.txt", "dev/three.txt":
        sentences = [" ".join(rng.choice(words, rng.integers(3, 9))).capitalize() + "." for _ in range(40)]
        (data / name).parent.mkdir(exist_ok=True)
        (data / name).write_text("".join(" ".join(sentences[at : at + 4]) + "\n" for at in range(0, 40, 4)))


def write_documents(data, rng):
    for name in "novels/train/one.txt", "novels/dev/two.txt", "shakespeare/train.txt", "shakespeare/dev.txt":
        words = rng.choice(["ROMEO:", "She", "opened", "the", "door", "\n"], (30, 8))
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


PAGES = {
    "lines.md": (write_prose, {}),
    "images.md": (write_images, {"fashion-cnn": 5, "fashion-residual": 5}),
    "media.md": (write_media, {"signs-resnet": 2, "digits-audio": 2}),
    "tables.md": (write_tables, {"ratings-deep-fm": 4, "questions-gru": 2, "genres-gru": 4, "atis-gru": 9}),
    "sentences.md": (write_prose, {"novels": 40}),
    "language.md": (write_documents, {}),
    "dense.md": (write_matrix, {"isolet-linear": 12, "isolet-mlp": 12}),
    "sequences.md": (write_sequences, {"vowels-gru": 6}),
}


def test_every_page_and_settings_file_is_used():
    assert {path.name for path in EXAMPLES.glob("*.md")} == {"README.md", *PAGES}
    text = "".join((EXAMPLES / page).read_text() for page in PAGES)
    assert set(re.findall(r"settings/(\S+\.toml)", text)) == {p.name for p in EXAMPLES.glob("settings/*")}


@pytest.mark.parametrize("page", PAGES)
def test_the_page_runs(page, tmp_path, monkeypatch, capsys):
    write_data, dev_examples = PAGES[page]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(EXAMPLES)
    (tmp_path / "data").mkdir()
    write_data(tmp_path / "data", np.random.default_rng(0))
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (EXAMPLES / page).read_text(), re.DOTALL)
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, {})
            assert ("card_l" if page == "tables.md" else "Tensor") in capsys.readouterr().out
            continue
        for line in filter(None, code.replace("\\\n", " ").replace("$DATA", "data").splitlines()):
            program, _, arguments = made_small(line).partition(" ")
            assert (Prep().run if program == "prep" else trainer)(arguments).stdout
    for name, examples in dev_examples.items():
        assert evaluate(f"runs/{name}")["examples"] == examples
    if page == "sequences.md":
        assert 'embeddings = "frozen"' in (tmp_path / "runs/pretrained-gru/config.toml").read_text()
        manifest = json.loads((tmp_path / "datasets/pretrained/manifest.json").read_text())
        assert manifest["vocabulary"]["embeddings"]["found"] >= 8
