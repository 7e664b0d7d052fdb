"""For errors that recommend an option, follow the advice and get a usable dataset."""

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
from shardwright.schemas.columns.row_batch import FIX_THE_ROW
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
from tests.pipelines.running import Written, write

CASES = {
    f"{topic.__name__.rpartition('.')[2]}-{name}": case
    for topic in (reading, rows, features, transforms, splits, vocabularies, documents, media, appends, adopt)
    for name, case in topic.CASES.items()
}
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z_-]*")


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
    assert not (case.every_row and FIX_THE_ROW in error), error
    assert not (case.never and case.never in error), error

    for number, way in enumerate(case.ways):
        monkeypatch.chdir(shutil.copytree(failed, tmp_path / f"way-{number}"))
        follow(prep, case.command, error, way)


def test_a_table_in_memory_gets_its_label_from_a_column(to_tfrecord):
    table = pa.table({"x": [0.5, 1.5], "kind": ["a", "b"]})
    with pytest.raises(UsageError, match=re.escape("has no file name for label_from_name. Use label.")):
        to_tfrecord(table, "out", label_from_name="file")
    to_tfrecord(table, "out", label="kind")
    assert Written("out").column("kind") == [0, 1]
