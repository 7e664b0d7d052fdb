"""Below `cli/`, the trainer is a library: it does not print, spell flags or change the caller's process."""

import ast
import pathlib
import re
import subprocess
import sys

import pytest

import shardwright.trainer
from shardwright.schemas.errors import UsageError
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer.models.defaults import resolve_settings

# TensorFlow changes the process as it loads, which is not ours to prevent. So it is imported before the comparison.
USE_THE_LIBRARY = """
import gc, logging, os, signal, sys, warnings
import keras, tensorflow as tf

def process_state():
    loggers = logging.root, tf.get_logger(), logging.getLogger("absl")
    return {
        "environment": dict(os.environ),
        "logging": [(logger.level, list(logger.handlers)) for logger in loggers],
        "warning filters": list(warnings.filters),
        "signal handlers": [signal.getsignal(number) for number in sorted(signal.valid_signals())],
        "import system": (list(sys.path), list(sys.meta_path)),
        "blocked modules": [name for name, module in sys.modules.items() if module is None],
        "garbage collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "Keras": (keras.config.dtype_policy().name, keras.config.floatx()),
    }

before = process_state()
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer import Blueprint, load_dataset
from shardwright.trainer.run.settings import Settings

for folder in sys.argv[1:]:
    assert list(load_dataset(folder, batch_size=50, shuffle_seed=0))
    blueprint = Blueprint(Dataset.open(folder).manifest, Settings())
    blueprint.vector(), [blueprint.sequence(name) for name in blueprint.sequences]
print([name for name, value in process_state().items() if value != before[name]])
print([name for name in sys.modules if name.startswith(("shardwright.trainer.cli", "shardwright.schemas.console"))])
"""


def test_using_the_public_names_leaves_the_process_unchanged(sample):
    command = [sys.executable, "-c", USE_THE_LIBRARY, sample("points"), sample("sentences")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "[]\n[]\n", done.stderr[-3000:]


def test_an_error_names_a_keyword_for_a_python_caller(sample):
    with pytest.raises(UsageError, match="mlp has no setting embedding_size"):
        resolve_settings(Dataset.open(sample("points")), {"embedding_size": 4})


@pytest.mark.parametrize("package", ["run", "models", "train", "infer"])
def test_code_below_the_command_neither_prints_nor_spells_a_flag(package):
    paths = list((pathlib.Path(shardwright.trainer.__file__).parent / package).rglob("*.py"))
    assert paths
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                assert node.func.id not in ("print", "flag"), f"{path}:{node.lineno}"
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                outside_commands = re.sub("`(prep|trainer) [^`]*`", "", node.value)
                assert not re.search("--[a-z]", outside_commands), f"{path}:{node.lineno}"
