"""Importing and calling `load_dataset` leaves the caller's process as it was, except for one exit handler."""

import pytest

from tests.reader.process_state import side_effects

pytestmark = pytest.mark.slow

SETUP = "import numba, pydantic, tensorflow as tf; list(tf.data.Dataset.range(1).map(lambda n: n))"
IMPORT = "from shardwright.trainer import load_dataset\n"


def test_importing_load_dataset_changes_nothing():
    assert side_effects(SETUP, IMPORT) == ""


def test_reading_only_registers_the_handler_that_keeps_exit_from_hanging(sample):
    read = "".join(f"list(load_dataset({sample(name)!r}, batch_size=8))\n" for name in ("images", "sentences"))
    assert side_effects(SETUP, IMPORT + read) == "registrations changed to ['atexit.register']\n"
