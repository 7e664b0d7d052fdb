"""For every error that recommends an option, follow the advice and get a usable dataset."""

import itertools
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from click.testing import CliRunner

from shardwright.pipelines.cli import main
from shardwright.pipelines.readers.base import FIX_THE_ROW
from shardwright.schemas.errors import UsageError
from tests.pipelines.advice import (
    adopt,
    appends,
    documents,
    features,
    media,
    reading,
    rows,
    splits,
    transforms,
    vocabularies,
)
from tests.pipelines.advice.case import Follow
from tests.pipelines.advice.messages import FLAG, messages
from tests.pipelines.running import Written, write

CASES = {
    f"{topic.__name__.rpartition('.')[2]}-{name}": case
    for topic in (reading, rows, features, transforms, splits, vocabularies, documents, media, appends, adopt)
    for name, case in topic.CASES.items()
}
NO_FILE_NAME = "has no file name for"
EXEMPT = {
    "A note or a warning, after which the job goes on": [
        "The dataset keeps the",
        "As when the dataset was made",
        "is mostly numbers",
        "which means regression",
        "only names or numbers the rows",
        "becomes one token",
        "For text with no spaces between its words",
        "are unknown. ",
        "To make a folder the label",
        "Left out the partitions",
        "Took the splits from the paths",
        "Whole clauses became tokens",
        "You may want",
        "Packed rows leave out",
        "Each line is packed as a document",
        "This tokenizer drops line breaks",
        "Give it more text",
        "No pair is left to merge",
        "To drop the repeats",
        "which the trainer embeds",
        "To store it as it is",
        "with the folder that holds them as",
        "and is stored as text. To store the",
        "--label-from-name folder or --label-pattern",
        "To take them from their paths",
        "Took each file's label from its folder",
    ],
    "It makes no dataset, and its own tests cover it": [
        "cannot name a mixture",
        "the file exists, and is no mixture",
        "a mixture adds the feature",
        "cannot be mixed with",
        "Train for more epochs instead",
        "The weights change at",
        "needs no vocabulary. Pass it when",
        "A BPE is written as a tokenizer.json",
    ],
    "It only says that a keyword has the wrong type or value": [
        " cannot be . ",
        "Give a whole number above 0",
        "takes a name, as in",
        "takes a list of strings",
        "takes a function from",
        "takes a path, and was given",
        "takes a fraction, a count or",
        "Choose gzip or none",
        "holds a value of type",
    ],
    "Following it needs a cluster or a cloud service": [
        "needs a bucket for its results",
        "needs a folder for its results",
        "needs a job service",
        "DaskRunner needs a cluster",
        "A job is one batch over the files",
    ],
    "It needs a worker process that runs out of memory": ["If memory ran out", "A worker "],
}


def in_full(command):
    words = shlex.split(command)
    words = words if words[0] in main.commands else ["to-tfrecord", *words]
    if words[0] not in ("head", "verify") and "--output" not in words:
        words += ["--output", "out"]
    return words if words[0] in ("head", "report") else [*words, "--workers", "1"]


def write_files(files):
    for name, content in files.items():
        if content is None:
            Path(name).unlink()
        elif callable(content):
            content(name)
        else:
            write(name, content)


def error_of(command):
    result = CliRunner().invoke(main, in_full(command), catch_exceptions=False)
    errors = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    assert result.exit_code in (1, 2) and len(errors) == 1, f"{command}\n{result.output}"
    return errors[0]


def follow(prep, command, error, way):
    assert set(FLAG.findall(f"{way.add} {way.remove}")) <= set(FLAG.findall(error)), error
    assert way.remove in command
    write_files(way.files)
    command = f"{command.replace(way.remove, '')} {way.add}"
    if isinstance(way.gives, Follow):
        follow(prep, command, error_of(command), way.gives)
        return
    words = in_full(command)
    printed = prep.run(shlex.join(words)).stdout
    output = dict(itertools.pairwise(words)).get("--output", "out")
    if words[0] == "head":
        assert len(printed.splitlines()) == way.gives
    elif words[0] == "build-vocab":
        assert len(Path(output).read_text().splitlines()) == way.gives
    elif words[0] == "infer-schema":
        assert len(json.loads(Path(output).read_text())["features"]) == way.gives
    elif words[0] == "report":
        assert "<html" in Path(output).read_text()
    else:
        dataset = Written(output)
        assert sum(len(dataset.serialized(split)) for split in dataset.manifest["splits"]) == way.gives, command
        assert not way.features or set(dataset.features) == set(way.features.split()), command


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_following_the_advice_works(prep, monkeypatch, tmp_path, case):
    monkeypatch.setattr(sys, "path", list(sys.path))  # Loading a transform adds its folder.
    for name, value in case.limits.items():
        monkeypatch.setattr(f"shardwright.pipelines.{name}", value)
    (failed := tmp_path / "failed").mkdir()
    monkeypatch.chdir(failed)
    for step in [case.files, *case.first]:
        if isinstance(step, str):
            prep.run(shlex.join(in_full(step)))
        elif callable(step):
            step()
        else:
            write_files(step)

    error = error_of(case.command)
    for phrase in case.says:
        assert phrase in error
        for message in messages():
            if message.is_named_by(phrase):
                assert message.longest.lower() in error.lower(), f"{phrase!r} also fits {message.where}"
    assert not (case.every_row and FIX_THE_ROW in error), error
    assert not (case.never and case.never in error), error

    for number, way in enumerate(case.ways):
        monkeypatch.chdir(shutil.copytree(failed, tmp_path / f"way-{number}"))
        follow(prep, case.command, error, way)


def test_a_table_in_memory_gets_its_label_from_a_column(to_tfrecord):
    table = pa.table({"x": [0.5, 1.5], "kind": ["a", "b"]})
    with pytest.raises(UsageError, match=re.escape(f"{NO_FILE_NAME} label_from_name. Use label.")):
        to_tfrecord(table, "out", label_from_name="file")
    to_tfrecord(table, "out", label="kind")
    assert Written("out").column("kind") == [0, 1]


def test_every_message_that_names_an_option_has_a_case():
    """Each case checks that its error holds the longest fragment of every message that its phrases name."""
    phrases = [NO_FILE_NAME, *(phrase for case in CASES.values() for phrase in case.says)]
    lacking = [
        f"{message.where}: {'...'.join(message.fragments)}"
        for message in messages()
        if not any(map(message.is_named_by, phrases)) and not exemptions_of(message)
    ]
    assert not lacking, "Add a case, or an exemption, for:\n" + "\n".join(lacking)


def test_every_exemption_is_for_a_message_that_exists():
    used = {phrase for message in messages() for phrase in exemptions_of(message)}
    assert {phrase for phrases in EXEMPT.values() for phrase in phrases} == used


def exemptions_of(message):
    return [phrase for phrases in EXEMPT.values() for phrase in phrases if phrase in "".join(message.fragments)]
