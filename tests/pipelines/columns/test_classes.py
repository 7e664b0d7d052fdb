"""A class is one class, however each file spells it."""

import pandas as pd
import pytest

from tests.pipelines.running import Written, write, write_jsonl


def labelled(name, labels):
    if name.endswith(".csv"):
        return write(name, "x,y\n" + "".join(f"1,{label}\n" for label in labels))
    return write_jsonl(name, [{"x": 1, "y": label} for label in labels])


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_case_spaces_and_a_final_stop_between_files_make_no_new_class(prep, to_tfrecord, kind):
    a, b = (
        labelled(f"a.{kind}", ["<=50K", ">50K", "not known"]),
        labelled(f"b.{kind}", [">50K.", "Not  Known", "<= 50k"]),
    )
    classes, ids = ["<=50K", ">50K", "not known"], [1, 2, 0]
    split = prep.convert(f"--input test={b} --input train={a} --label y", "split")
    assert (split.features["y"]["classes"], split.column("y", "test")) == (classes, ids)
    together = prep.convert(f"{a} {b} --label y", "together")
    assert (together.features["y"]["classes"], together.column("y")[3:]) == (classes, ids)
    prep.convert(f"{a} --label y")
    assert '">50K." as ">50K"' in prep.notes(f"{b} --like out", "alike") and Written("alike").column("y") == ids
    prep.convert(f"{b} {labelled(f'c.{kind}', ['>50K'])} --append --allow-overlap")
    to_tfrecord(pd.DataFrame({"x": [1], "y": [" <=50K."]}), "out", append=True)
    assert Written("out").column("y")[3:] == [*ids, 1, 0]


def test_spellings_at_two_ends_of_one_long_file_stay_apart(prep):
    files = [labelled("a.csv", ["b"]), labelled("b.csv", ["a", *"x" * 3000, "A"]), labelled("c.csv", ["B"])]
    dataset = prep.convert(f"{' '.join(files)} --label y --shard-size 4KB")
    assert dataset.features["y"]["classes"] == ["A", "a", "b", "x"]


def test_spellings_within_one_of_many_small_files_stay_apart(prep):
    for number, labels in enumerate(["b", "aA", "B", "a"]):
        labelled(f"in/{number}.jsonl", labels)
    assert prep.convert("in --label y").features["y"]["classes"] == ["A", "a", "b"]


def test_folders_that_differ_in_case_stay_apart(prep):
    write("in/a/1.txt", "small\n")
    write("in/A/2.txt", "capital\n")
    assert prep.convert("in/a in/A --label-from-name folder").features["label"]["classes"] == ["A", "a"]


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_an_append_does_not_merge_what_its_file_tells_apart(prep, kind):
    prep.convert(labelled(f"a.{kind}", "ab") + " --label y")
    error = prep.run(f"to-tfrecord {labelled(f'b.{kind}', 'aA')} --append --output out", 1).stderr
    assert '"A" is no known class' in error and Written("out").column("y") == [0, 1]


def test_one_value_is_one_class_but_codes_keep_their_zeros(prep):
    dataset = prep.convert(labelled("a.csv", ["1", "1.0", "True", "TRUE", "2.1", "2.10", "other"]) + " --label y")
    assert dataset.features["y"]["classes"] == ["1", "2.1", "2.10", "True", "other"]
    assert dataset.column("y") == [0, 0, 3, 3, 1, 2, 4]


def test_a_file_that_spells_its_integer_labels_as_floats_makes_no_regression(prep):
    dataset = prep.convert(f"{labelled('a.csv', '01')} {labelled('b.csv', ['1.0', '0.0'])} --label y")
    assert (dataset.features["y"]["dtype"], dataset.column("y")) == ("int64", [0, 1, 1, 0])
    assert prep.convert(f"a.csv {labelled('c.csv', ['0.5'])} --label y", "floats").features["y"]["dtype"] == "float32"


def test_na_among_numbers_is_no_class(prep):
    files = f"{labelled('a.csv', '12')} --input test={labelled('b.csv', ['2.0', 'NA'])}"
    dataset = prep.convert(f"{files} --label y --categorical y")
    assert dataset.features["y"]["classes"] == ["1", "2"]
    assert (dataset.column("y", "test"), dataset.column("y_present", "test")) == ([1, 0], [1, 0])


def test_classes_that_train_never_had_are_named(prep):
    notes = prep.notes(f"{labelled('a.csv', 'ab')} --input test={labelled('b.csv', 'ac')} --label y")
    assert 'cannot learn them: "c".' in notes
    assert 'cannot predict them: "c".' in prep.notes(labelled("c.csv", "bc") + " --like out", "alike")
    refusal = prep.run(f"to-tfrecord {labelled('d.csv', 'ayz')} --like out --output unknown", 1).stderr
    assert 'cannot predict them: "y", "z".' in refusal
    prep.convert(labelled("e.csv", "01") + " --label y", "integers")
    assert 'cannot predict them: "2".' in prep.notes(labelled("f.csv", ["1.0", "2"]) + " --like integers", "more")
    prep.convert(labelled("g.csv", ["True", "false"]) + " --label y", "booleans")
    assert "never had" not in prep.notes("g.csv --like booleans", "same")
