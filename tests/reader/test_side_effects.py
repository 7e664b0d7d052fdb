"""Importing and calling the reader leaves the caller's process as it was."""

import pytest

from tests.reader.process_state import side_effects
from tests.trainer import samples

pytestmark = pytest.mark.slow

IMPORT_ALL = """
import importlib, pkgutil
for package in map(importlib.import_module, {packages}):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if module.name != "shardwright.reader.torch":
            importlib.import_module(module.name)
"""
READ = """
from shardwright.reader import open_records, read_batches

assert list(read_batches({folder!r}, batch_size=8, shuffle_seed=0)) and list(open_records({folder!r}))
assert not {{"apache_beam", "pyarrow", "tensorflow"}} & set(sys.modules)
"""


def test_reading_changes_nothing_and_loads_no_framework(tmp_path):
    code = IMPORT_ALL.format(packages=["shardwright.reader"]) + READ.format(folder=samples.points(tmp_path).folder)
    assert side_effects("import numba, pydantic", code) == ""


def test_importing_schemas_and_records_changes_nothing():
    code = IMPORT_ALL.format(packages=["shardwright.schemas", "shardwright.pipelines.records"])
    assert side_effects("import botocore.session, google.cloud.storage, numba, pyarrow, pydantic", code) == ""


def test_the_check_notices_a_change_and_a_print():
    assert side_effects("", "gc.disable(); print('hello')").startswith("hello\ngc changed")
