"""Importing and calling the reader leaves the caller's process as it was."""

from tests.reader.process_state import side_effects
from tests.trainer import samples

IMPORT_ALL = """
import importlib, pkgutil
for package in map(importlib.import_module, {packages}):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
"""
READ = """
from shardwright.reader.chunks import ChunkReader
from shardwright.reader.matrices import fixed_shape_layouts
from shardwright.reader.ordering import Order
from shardwright.schemas.format.manifest import Dataset

dataset = Dataset.open({folder!r})
for layouts in [], fixed_shape_layouts(dataset.manifest.features):
    assert list(ChunkReader(dataset, Order(dataset.split("train"), 8, seed=0), layouts).chunks(0, 30))
assert not {{"apache_beam", "pyarrow", "tensorflow"}} & set(sys.modules)
"""


def test_reading_changes_nothing_and_loads_no_framework(tmp_path):
    code = IMPORT_ALL.format(packages=["shardwright.reader"]) + READ.format(folder=samples.points(tmp_path).folder)
    assert side_effects("import numba, pydantic", code) == ""


def test_importing_schemas_and_records_changes_nothing():
    code = IMPORT_ALL.format(packages=["shardwright.schemas", "shardwright.pipelines.records"])
    assert side_effects("import numba, pyarrow.fs, pydantic", code) == ""


def test_the_check_notices_a_change_and_a_print():
    assert side_effects("", "gc.disable(); print('hello')").startswith("hello\ngc changed")
