"""`init_from`: which weights a new run takes from an earlier one."""

import keras
import numpy as np
import pytest

from shardwright.trainer import train
from tests.pipelines.running import write_jsonl
from tests.trainer.commands import assert_close, load_trained, refused, trainer

STILL = {"steps": 1, "learning_rate": 1e-12}
QUICK = {"steps": 20, "learning_rate": 0.05, "warmup_steps": 0}
TEXT = "--text word --vocab auto"


def rows_of(words, classes="ab", count=60):
    return [
        {"word": words[n % len(words)], "x": n % 4 / 2, "y": classes[n % len(words) % len(classes)]}
        for n in range(count)
    ]


def trained(prep, name, rows, flags, **settings):
    prep.convert(f"{write_jsonl(f'{name}.jsonl', rows)} --label y {flags}", name)
    return train(name, name=name, **settings)


@pytest.mark.parametrize(
    ("flags", "settings", "rows"),
    [
        ("", {"hidden": [4], "members": 2}, 'the rows of 4 of 6 values of "word"'),
        ("", {"model": "linear"}, "the rows of 4 of 6 input columns"),
        pytest.param("--categorical word", {"hidden": [4]}, 'values of "word"', marks=pytest.mark.slow),
        pytest.param(TEXT, {"units": 4, "embedding_size": 4, "ngrams": False}, "5 of 7 tokens", marks=pytest.mark.slow),
    ],
)
def test_rows_follow_their_values_into_a_dataset_that_numbers_them_otherwise(prep, capsys, flags, settings, rows):
    first = trained(prep, "first", rows_of(["elm", "fir", "oak", "yew"]), flags, **settings, **QUICK)
    second = trained(prep, "second", rows_of(["ash", "yew", "box", "oak", "elm"]), flags, init_from="first", **STILL)
    said = capsys.readouterr().err
    assert rows in said and "made anew" not in said
    if "categorical" in flags:  # Its model also takes each category's rank, which has changed.
        old, new = (
            [
                each.get_weights()[0]
                for each in load_trained(run.run_dir).model.network.layers
                if type(each) is keras.layers.Embedding
            ]
            for run in (first, second)
        )
        for before, after in zip(old, new, strict=True):  # By count, and then by name.
            np.testing.assert_allclose(after[[3, 4, 5]], before[[1, 3, 4]], atol=1e-6)
        return
    shared = [{"word": word, "x": 0.5} for word in ("elm", "oak", "yew")]
    assert_close(second.predict(shared), first.predict(shared))


@pytest.mark.slow
def test_a_head_whose_classes_differ_is_made_anew_and_the_run_needs_its_source_no_more(prep, capsys, tmp_path):
    first = trained(prep, "first", rows_of(["elm", "fir"]), TEXT, units=2, embedding_size=4, **QUICK)
    second = trained(prep, "second", rows_of(["elm", "fir"], "cd"), TEXT, init_from=first.run_dir, **STILL)
    assert "made anew: the head, since the label or its classes differ\n" in capsys.readouterr().err
    for old, new in zip(*(load_trained(run.run_dir).model.network.layers for run in (first, second)), strict=True):
        is_head = isinstance(new, keras.layers.Dense) or new.name.startswith("ngrams")
        if new.weights:
            assert np.allclose(old.weights[0], new.weights[0], atol=1e-6) != is_head
    (tmp_path / first.run_dir).rename("gone")
    assert "resuming" in trainer("run --manifest second --name second --init-from runs/first --steps 2").stderr


@pytest.mark.slow
def test_quantiles_are_found_anew_for_other_columns(prep, capsys):
    trained(prep, "first", rows_of(["elm", "fir"]), "", hidden=[4], **STILL)
    other = [{"word": row["word"], "z": 1e6 + n, "y": row["y"]} for n, row in enumerate(rows_of(["elm", "fir"]))]
    second = trained(prep, "second", other, "", init_from="first", **STILL)
    assert "1 layer of another shape, or for other features" in capsys.readouterr().err
    slopes, intercepts = load_trained(second.run_dir).model.network.get_layer("quantile_bins").get_weights()
    assert -intercepts[0, 0] / slopes[0, 0] == pytest.approx(1e6 + 29.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "sizes"), [("packed", "--units 8 --layers 1"), ("pictures", "--filters 2,2"), ("prose", "--units 4")]
)
def test_on_the_same_dataset_every_weight_is_carried_over(prep, sample, data, sizes):
    trainer(f"run --manifest {sample(data)} --name first --steps 2 {sizes}")
    said = trainer(f"run --manifest {sample(data)} --init-from first --steps 1").stderr
    total = load_trained("runs/first").model.network.count_params()
    assert f"{total:,} of {total:,} weights" in said and "-from-first" in said


def test_a_run_of_another_model_is_refused(prep, sample):
    assert "there is no run here" in refused(f"run --manifest {sample('points')} --init-from first")
    trainer(f"run --manifest {sample('points')} --name first --model linear --steps 1")
    assert "is a run of linear" in refused(f"run --manifest {sample('points')} --init-from first --model mlp", 2)
