"""Datasets that are valid, and probably not what was meant."""

import unicodedata

from tests.pipelines.running import write, write_jsonl

COMPOSED, DECOMPOSED = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))


def labelled(name, labels):
    return write_jsonl(name, [{"x": 1, "y": label} for label in labels])


def test_classes_that_are_nearly_alike_stay_apart_and_are_named(prep):
    notes = prep.notes(labelled("a.jsonl", ["cat", "Cat", "cat.", "dog", "C", "C++", "-1", "1"]) + " --label y")
    assert 'punctuation: "Cat", "cat", "cat.". If' in notes
    assert len(prep.convert("a.jsonl --label y").features["y"]["classes"]) == 8


def test_composed_and_decomposed_accents_are_one_class(prep):
    written = prep.convert(labelled("a.jsonl", [DECOMPOSED, "tea", COMPOSED]) + " --label y")
    assert (written.features["y"]["classes"], written.column("y")) == ([COMPOSED, "tea"], [0, 1, 0])
    assert prep.convert(labelled("b.jsonl", [DECOMPOSED]) + " --append").column("y") == [0, 1, 0, 0]


def test_one_class_and_a_minus_one_outside_train_are_pointed_out(prep):
    assert 'only the class "a"' in prep.notes(labelled("a.jsonl", "aa") + " --label y", "one")
    arguments = f"{labelled('b.jsonl', [0, 1])} --input test={labelled('c.jsonl', [-1])} --label y"
    assert "is -1 only outside train" in prep.notes(arguments)
    assert "label" not in prep.notes("b.jsonl --label y", "fine")


def test_text_without_spaces_gets_warnings_whose_remedy_works(prep):
    write("train.txt", "今天天气很好\uff0c我们去公园散步。\n明天我们去学校上课。\n")
    write("dev.txt", "我们今天去学校。\n")
    arguments = "train.txt --input dev=dev.txt --vocab auto"
    notes = prep.notes(arguments)
    assert "Whole clauses became tokens" in notes and '50% of the tokens of "ids" in dev are unknown' in notes
    assert notes.count("--tokenizer char") == 2
    assert "--tokenizer" not in prep.notes(f"{arguments} --tokenizer char", "char")
