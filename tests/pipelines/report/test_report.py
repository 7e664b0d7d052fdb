import base64
import collections
import html.parser
import random
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from shardwright.pipelines.report import sampling
from shardwright.schemas.format import index
from shardwright.schemas.format.manifest import Dataset
from tests.foreign import adopt, example, refusal, unpacked, write_records
from tests.pipelines.running import write, write_jsonl

ADVICE = " To drop the duplicates among them, which were equal as read, label included, use --dedupe."
ALIKE = "also in train, as far as a model's inputs show"


class Page(html.parser.HTMLParser):
    """The report of the dataset in `out`, parsed into its elements and text."""

    def __init__(self, prep, options=""):
        super().__init__()
        self.elements, self.texts = [], []
        output = prep.run(f"report out --output report.html {options}").stdout
        self.warnings = re.findall("warning: (.*)", output)
        self.feed(Path("report.html").read_text())
        self.text = " | ".join(self.texts)
        assert set(self.warnings) <= set(self.texts)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def images(self):
        sources = [attributes["src"] for tag, attributes in self.elements if tag == "img"]
        return [tf.io.decode_image(base64.b64decode(source.partition(",")[2])).numpy() for source in sources]


def convert(prep, train, test, options=""):
    return prep.convert(f"{write_jsonl('a.jsonl', train)} --input test={write_jsonl('b.jsonl', test)} {options}")


def points(count, seed):
    rng = random.Random(seed)
    return [{"x": [rng.random(), rng.random()], "name": f"{seed}-{n}", "y": n % 2} for n in range(count)]


def test_planted_leaks_are_found_whatever_their_labels_and_near_misses_are_not(prep):
    train, test = points(500, 0), points(100, 1)
    test[5], test[6], test[70] = train[321], train[8] | {"y": 1}, train[499]
    test[7] = train[9] | {"name": "another"}
    test[8] = train[10] | {"x": train[10]["x"][::-1]}
    convert(prep, train, test, "--label y --shard-size 8KB")
    assert Page(prep).warnings == [f"3 examples of test (3.00%) are {ALIKE}: test[5] equals train[321].{ADVICE}"]


def test_categories_that_share_a_hash_bucket_are_no_leak(prep):
    train = [{"user": user, "tags": tags} for user, tags in [("a", ["x"]), ("a", ["x", "y"]), ("b", ["x"])]]
    test = [{"user": user, "tags": tags} for user, tags in [("c", ["x"]), ("a", ["x", "z"]), ("a", ["x"])]]
    convert(prep, train, test, "--categorical user,tags --min-count 2")
    page = Page(prep)
    assert page.warnings == [f"1 example of test (33.33%) is {ALIKE}: test[2] equals train[0].{ADVICE}"]
    assert "Not compared between splits: 4 records with a category in a hash bucket." in page.texts


def test_leaks_are_found_by_value_and_not_by_serialization(prep):
    write_records("a", [example(a=[1, 2], b=[3]), example(a=[1], b=[2, 3], s=["ab", "c"])])
    write_records("b", [example(a=[1], b=[2, 3], s=["a", "bc"]), unpacked(b=[3], a=[1, 2])])
    adopt(prep, "a --input test=b")
    page = Page(prep)
    assert page.warnings == [f"1 example of test (50.00%) is {ALIKE}: test[1] equals train[0]."]
    assert "Records without the feature | feature | count | s | 2 (50.0%)" in page.text


def test_constant_features_and_absent_classes_give_warnings(prep):
    def rows(labels, first):
        return [
            {"one": 0.1, "same": "x" * 300, "gaps": 2 if n % 2 else None, "v": [n, 7], "big": 2**60 + n, "y": y}
            for n, y in enumerate(labels, first)
        ]

    convert(prep, rows("abab", 0), rows("acc", 4), "--label y")
    assert Page(prep).warnings == [
        '1 of the 2 elements of "v" never change.',
        '"one", "same", "gaps" each have the same value in every record.',
        'train has no example of 1 class: "c".',
        'test has no example of 1 class: "b".',
    ]


@pytest.mark.parametrize("options", ["", "--pad-to 5"])
def test_figures_leave_out_padding_and_missing_values(prep, options):
    train = [
        {"text": "a a a b", "age": 10, "city": "Oslo", "y": "p"},
        {"text": "a", "age": None, "city": "Oslo", "y": "q"},
        {"text": "b c", "age": 12, "city": "Rome", "y": "p"},
    ]
    convert(prep, train, [train[0] | {"text": "z"}], f"--label y --vocab auto --text text {options}")
    page = Page(prep)
    for expected in [
        "Class balance | y | train | test | p | 2 (66.7%) | 1 (100.0%) | q | 1 (33.3%) | 0 (0.0%)",
        "Records by length | 1: 2 | 2: 1 | 4: 1 |",
        "padding | 1 | 50.0% | 50.0% | 0.0% | 2 | 25.0% | 25.0% | 25.0% | 4 | 0.0% | 0.0% | 50.0%",
        "token | count | a | 4 (50.0%) | b | 2 (25.0%) | [UNK] | 1 (12.5%) | c | 1 (12.5%) | 4 distinct",
        "age | from 10: 2 | from 12: 1 |",
        "city | value | count | Oslo | 3 (75.0%) | Rome | 1 (25.0%)",
        "Missing values | feature | train | test | age | 1 (33.3%) | 0 (0.0%)",
        "train[1] | a | (missing) | ",
    ]:
        assert expected in page.text
    assert "From a sample" not in page.text


def test_the_histogram_of_floats_is_numpys_and_extremes_do_not_break_it(prep):
    values = np.random.default_rng(0).normal(size=(300, 20))
    np.savez("a.npz", x=values, wild=np.resize([1.7e308, -1.7e308, np.nan, np.inf], (300, 20)))
    prep.convert("a.npz")
    sample = sampling.take_sample(Dataset.open("out"), "train", None)
    assert sample.histograms["x"].tolist() == np.histogram(values, sampling.BINS)[0].tolist()
    assert sample.histograms["wild"][[0, -1]].tolist() == [1500, 1500]
    curves = [attributes["points"] for tag, attributes in Page(prep).elements if tag == "polyline"]
    assert curves
    assert all(re.fullmatch("[0-9., ]+", curve) for curve in curves)


@pytest.mark.parametrize("limit", ["--sample", "MAX_RECORDS", "MAX_BYTES"])
def test_a_large_split_is_sampled_evenly_and_the_page_says_so(prep, monkeypatch, limit):
    monkeypatch.setattr(index, "BLOCK_BYTES", 400)  # It then holds the minimum of 16 records.
    written = convert(prep, [{"x": n % 100} for n in range(4000)], [{"x": n} for n in range(100)])
    max_records = 400 if limit == "--sample" else None
    if not max_records:
        monkeypatch.setattr(sampling, limit, written.shards()[0]["num_bytes"] // 10 if "BYTES" in limit else 400)
    positions = sampling.take_sample(Dataset.open("out"), "train", max_records).positions
    assert collections.Counter((positions // 800).tolist()) == dict.fromkeys(range(5), 80)
    page = Page(prep, f"--sample {max_records}" if max_records else "")
    assert "Values | From a sample of 500 of the 4,100 records." in page.text
    assert re.fullmatch(r"At least \d+ examples of test are .* Only samples were compared\." + ADVICE, page.warnings[0])


@pytest.mark.parametrize("shape", [(9, 12), (9, 12, 3)])
def test_images_are_shown_pixel_for_pixel(prep, shape):
    images = np.random.default_rng(0).integers(256, size=(3, *shape), dtype=np.uint8)
    np.savez("a.npz", image=images, label=np.arange(3))
    prep.convert("a.npz --label label")
    assert np.array_equal(np.reshape(Page(prep).images(), images.shape), images)


def test_encoded_images_are_shown_and_other_bytes_are_not(prep):
    image = np.random.default_rng(0).integers(256, size=(4, 4, 3), dtype=np.uint8)
    write_records("a", [example(file=tf.io.encode_png(image).numpy()), example(file=b"<svg onload=x>\xff")])
    adopt(prep, "a")
    assert np.array_equal(Page(prep).images(), [image])


def test_markup_in_tokens_labels_names_and_values_stays_text_and_nothing_is_fetched(prep):
    def attack(location):
        return f"\"'></title></style><script>{location}</script><img/src=//127.0.0.1:9/a>"

    def row(n):
        return {
            "text": attack("token"),
            attack("column"): [0.5] * (20 + n),
            attack("constant"): attack("value"),
            attack("gap"): n or None,
            "y": attack(f"label{n}"),
        }

    convert(prep, [row(0), row(1)], [row(1)], "--label y --text text --vocab auto --tokenizer whitespace")
    page = Page(prep)
    for location in ("token", "column", "constant", "value", "gap", "label0"):
        assert attack(location) in page.texts
    assert not {"script", "img", "link", "a", "iframe"} & {tag for tag, _ in page.elements}
    names = {name for _, attributes in page.elements for name in attributes}
    assert not [name for name in names if name in ("src", "href") or name.startswith("on")]
    assert not re.search(r"url\(|@import", page.text)
    assert any(attributes.get("content", "").startswith("default-src 'none'") for _, attributes in page.elements)


def test_a_damaged_shard_or_a_wrong_output_writes_nothing(prep):
    (shard,) = prep.convert(write("a.txt", "one\ntwo\n")).shards()
    assert "report.html" in refusal(prep, "report out --output out/manifest.json", code=2)
    write(f"out/{shard['path']}", bytes(shard["num_bytes"]))
    assert "fail their checksum" in refusal(prep, "report out --output report.html")
    assert not Path("report.html").exists()
