"""A run of format version 1 must always open. Never regenerate the fixture: add another for a new version."""

import json
import pathlib
import shutil

import pytest

from tests.trainer.commands import evaluate, metrics, refused, trainer

FIXTURE = pathlib.Path(__file__).parents[2] / "fixtures/run-v1"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "copy") / "run"


def test_version_1_evaluates_and_resumes_as_it_did_when_it_was_written(run):
    figures = evaluate(run)
    assert (figures["step"], figures["examples"], figures["accuracy"]) == (7, 6, 0.5)
    assert figures["loss"] == pytest.approx(0.612738, rel=1e-4)
    trainer(f"run --manifest {run.parent}/dataset --run-dir {run} --steps 12")
    undisturbed = [0.497053, 0.77384, 0.660844, 0.469046, 0.664999]
    assert [line["loss"] for line in metrics(run)[7:]] == pytest.approx(undisturbed, rel=1e-3)


def test_a_newer_format_is_refused_and_left_alone(run):
    newer = json.dumps(json.loads((run / "run.json").read_text()) | {"format_version": 2, "more": 1})
    (run / "run.json").write_text(newer)
    for command in "evaluate", f"run --manifest {run.parent}/dataset --steps 12":
        assert "has format version 2, and this Shardwright knows up to 1" in refused(f"{command} --run-dir {run}")
    assert (run / "run.json").read_text() == newer
