"""Runs and feeds of every format version must always open. Never regenerate a fixture: add one for a new version."""

import json
import pathlib
import shutil

import pytest

from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer.training.setup import plan_run, training_order
from tests.tiers import slow
from tests.trainer.commands import evaluate, metrics, refused, trainer

FIXTURES = pathlib.Path(__file__).parents[2] / "fixtures"


def copy_of(version, tmp_path):
    return shutil.copytree(FIXTURES / f"run-v{version}", tmp_path / "copy")


@pytest.mark.parametrize(
    ("version", "accuracy", "loss", "later_losses"),
    [
        *slow((1, 3 / 6, 0.612738, [0.497053, 0.77384, 0.660844, 0.469046, 0.664999])),
        *slow((3, 2 / 6, 0.690323, [0.695178, 0.690936, 0.705474, 0.71161, 0.667846])),
        (2, 4 / 6, 0.564166, [0.448765, 0.563886, 0.424792, 0.292392, 0.463769]),
    ],
)
def test_a_run_evaluates_and_resumes_as_it_did_when_it_was_written(tmp_path, version, accuracy, loss, later_losses):
    run = copy_of(version, tmp_path) / "run"
    figures = evaluate(run)
    assert (figures["step"], figures["examples"], figures["accuracy"]) == (7, 6, accuracy)
    assert figures["loss"] == pytest.approx(loss, rel=1e-4)
    trainer(f"run --manifest {run.parent}/dataset --run-dir {run} --steps 12")
    assert [line["loss"] for line in metrics(run)[7:]] == pytest.approx(later_losses, rel=1e-3)
    assert json.loads((run / "run.json").read_text())["format_version"] == 3


@pytest.mark.parametrize(("version", "prices"), [(1, [4, 2, 2.5, 1.5, 3]), (2, [2.5, 2, 2.5, 3, 2, 3])])
def test_a_feed_goes_on_with_the_batch_that_was_next_when_it_was_written(tmp_path, version, prices):
    folder = copy_of(version, tmp_path)
    batch = json.loads(trainer(f"feed --manifest {folder}/dataset --run-dir {folder}/feed --steps 3 --print").stdout)
    assert (batch["step"], batch["features"]["price"]) == (3, prices)


def test_a_feed_on_a_mixture_keeps_version_1_of_the_ordering(tmp_path):
    feed = shutil.copytree(FIXTURES / "feed-mixture-v2", tmp_path / "feed")
    printed = trainer(f"feed --manifest {FIXTURES}/dataset-v2/mixture/mix.json --run-dir {feed} --steps 8 --print")
    assert [ids[0] for ids in json.loads(printed.stdout)["features"]["ids"]] == [105, 53, 113, 57, 121, 51]
    assert json.loads((feed / "feed.json").read_text())["ordering_version"] == 1


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_resumes_with_its_own_version_of_the_ordering(tmp_path, version):
    folder = copy_of(version, tmp_path)
    run = plan_run(str(folder / "run"), Dataset.open(folder / "dataset"), {"steps": 12})
    assert training_order(run).version == run.metadata.ordering_version == 1


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    run = copy_of(2, tmp_path) / "run"
    newer = json.dumps(json.loads((run / "run.json").read_text()) | {"format_version": 4, "more": 1})
    (run / "run.json").write_text(newer)
    for command in "evaluate", f"run --manifest {run.parent}/dataset --steps 12":
        assert "has format version 4, and this Shardwright knows up to 3" in refused(f"{command} --run-dir {run}")
    assert (run / "run.json").read_text() == newer
