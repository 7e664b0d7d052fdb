"""What the `trainer` command prints, and what it imports."""

import pathlib
import subprocess
import sys

import pytest

from tests.trainer import samples
from tests.trainer.commands import evaluate, refused


@pytest.mark.slow
def test_a_run_with_no_options_gets_a_default_name_and_prints_no_tensorflow_logs(sample, tmp_path):
    command = [
        pathlib.Path(sys.executable).with_name("trainer"),
        "run",
        "--manifest",
        f"{sample('points')}/manifest.json",
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout.startswith("runs/points-table: finished at step 1,300"), done.stderr
    assert done.stderr.startswith("model: table")
    assert {line.split()[0] for line in done.stderr.splitlines()} <= {
        "model:",
        "label:",
        "device:",
        "data:",
        "run:",
        "epoch",
        "step",
    }
    assert evaluate(tmp_path / "runs/points-table")["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: next(folder.glob("dev*.tfrecord")).unlink(), ".tfrecord: the file is missing"),
        (lambda folder: edit(folder, "train*.tfrecord", lambda data: data[:-5]), "it was cut short"),
        (lambda folder: edit(folder, "train*.tfrecord", lambda data: data[::-1]), "fail their checksum"),
        (lambda folder: edit(folder, "dev*.tfrecord", lambda data: data[::-1]), "fail their checksum"),
        (lambda folder: edit(folder, "manifest.json", lambda data: data[:200]), "not valid JSON"),
        (lambda folder: edit(folder, "manifest.json", lambda data: data.replace(b": 1,", b": 4,", 1)), "Upgrade"),
        (lambda folder: (folder / "manifest.json").unlink(), "no manifest here"),
    ],
)
def test_bad_data_gives_a_one_line_error_that_names_the_file(tmp_path, damage, message):
    samples.points(tmp_path / "data")
    damage(tmp_path / "data")
    line = refused(f"run --manifest {tmp_path}/data --model linear --run-dir {tmp_path}/run --steps 2")
    assert line.startswith(f"error: {tmp_path}/data")
    assert message in line


def edit(folder, pattern, change):
    path = next(folder.glob(pattern))
    path.write_bytes(change(path.read_bytes()))
