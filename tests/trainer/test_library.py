"""Below `cli/`, the trainer is a library: it does not spell flags or change the caller's process."""

import subprocess
import sys

import pytest

from shardwright.schemas.errors import UsageError
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer.models.defaults import resolve_settings

# TensorFlow changes the process as it loads, which is not ours to prevent. So it is imported before the comparison.
USE_THE_LIBRARY = """
import gc, logging, os, random, signal, sys, tempfile, warnings
import keras, numpy as np, tensorflow as tf
from tensorflow.python.framework.config import is_op_determinism_enabled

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
        "seeds": (random.getstate(), np.random.get_state()[1].tolist(), tf.compat.v1.get_seed(0)),
        "determinism": is_op_determinism_enabled(),
    }

before = process_state()
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer import Blueprint, load_dataset
from shardwright.trainer.run.settings import Settings

for folder in sys.argv[1:]:
    assert list(load_dataset(folder, batch_size=50, shuffle_seed=0))
    blueprint = Blueprint(Dataset.open(folder).manifest, Settings())
    blueprint.vector(), [blueprint.sequence(name) for name in blueprint.sequences]
print([name for name in sys.modules if name.startswith(("shardwright.trainer.cli", "shardwright.schemas.console"))])
from shardwright.trainer import train

before["seeds"] = process_state()["seeds"]  # Making a Keras layer draws from Python's generator.
for folder in sys.argv[1:]:
    with tempfile.TemporaryDirectory() as run:
        result = train(folder, run_dir=run, steps=2, deterministic=True, verbose=False)
        result.evaluate(), result.predict([{}]), result.export(run + "/export")
print([name for name, value in process_state().items() if value != before[name]])
"""


@pytest.mark.slow
def test_using_the_public_names_leaves_the_process_unchanged(sample):
    command = [sys.executable, "-c", USE_THE_LIBRARY, sample("points"), sample("sentences")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "[]\n[]\n", done.stderr[-3000:]


def test_an_error_names_a_keyword_for_a_python_caller(sample):
    with pytest.raises(UsageError, match="table has no setting embedding_size"):
        resolve_settings(Dataset.open(sample("points")), {"embedding_size": 4})
