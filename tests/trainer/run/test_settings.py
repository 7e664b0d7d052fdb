"""Settings from flags and from TOML files."""

import tomllib

import pytest

from shardwright.schemas.io import storage
from tests.trainer.commands import last_arrays, refused, trainer


def test_flags_override_the_config_file_and_a_saved_config_reproduces_its_run(sample, tmp_path):
    (tmp_path / "given.toml").write_text('hidden = [5, 4]\nepochs = 9\nseed = 3\noptimizer = "rmsprop"\n')
    command = f"run --manifest {sample('points')} --run-dir {tmp_path}"
    said = trainer(f"{command}/first --config {tmp_path}/given.toml --steps 3 --seed 4 --momentum 0.5").stderr
    assert "warning: --momentum has no effect without --optimizer sgd" in said
    saved = tomllib.loads((tmp_path / "first/config.toml").read_text())
    assert saved.items() >= {"model": "table", "hidden": [5, 4], "steps": 3, "seed": 4, "batch_size": 16}.items()
    assert not {"epochs", "units", "momentum"} & saved.keys()
    trainer(f"{command}/twin --config {tmp_path}/first/config.toml")
    assert last_arrays(tmp_path / "twin") == last_arrays(tmp_path / "first")


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ("learning_rat = 0.1", "", 'c.toml: there is no setting "learning_rat". Did you mean "learning_rate"?'),
        ("dropout = 1.5", "", 'c.toml: dropout cannot be "1.5". Input should be less than 1.'),
        ("epochs = ", "", "c.toml: this is not valid TOML"),
        ("", "--model linaer", 'There is no model "linaer". Did you mean "linear"?'),
        ("", "--batch-size 0", '--batch-size cannot be "0"'),
        ("", "--learning-rate nan", '--learning-rate cannot be "nan"'),
        ("", "--hidden 4,x", '--hidden cannot be "x"'),
        ("", "--epochs 1 --steps 1", "Give only one of them"),
        (
            "",
            "--units 4",
            "table has no setting --units. These models have it: forecast, audio, gru, quick-thoughts, gpt.",
        ),
        ("", "--inputs label", '--inputs: "label" is not an input feature'),
        ("", "--name ../up", "is not a valid folder name"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_written(sample, tmp_path, monkeypatch, config, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.toml").write_text(config)
    assert message in refused(f"run --manifest {sample('points')} --config c.toml {options}", 2)
    assert list(storage.files(".", recursive=True)) == ["c.toml"]
