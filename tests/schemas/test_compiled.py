"""The cache of compiled loops is used when it is fresh, and never when it is stale."""

import os
import subprocess
import sys

import pytest

FILES = {
    "__init__.py": "",
    "constants.py": "SCALE = 10\n",
    "settings.py": "OFFSET = 100\n",
    "unrelated.py": "OTHER = 1\n",
    "shared.py": """
from shardwright.schemas.kernels.compiled import inlined
from sample.constants import (
    SCALE,
)

@inlined
def scaled(x):
    return x * SCALE + 1
""",
    "loop.py": """
from shardwright.schemas.kernels.compiled import compiled
from sample import settings
from .shared import scaled

@compiled
def loop(x):
    return scaled(x) + settings.OFFSET
""",
}


@pytest.fixture
def package(tmp_path):
    (tmp_path / "sample").mkdir()
    for name, source in FILES.items():
        (tmp_path / "sample" / name).write_text(source)
    return tmp_path / "sample"


def run_loop(package):
    """Return the loop's result in a new process, and whether its machine code came from the cache."""
    script = "import sample.unrelated; from sample.loop import loop; print(loop(2), len(loop.stats.cache_hits))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(package.parent / "cache")}
    done = subprocess.run(
        [sys.executable, "-B", "-c", script], cwd=package.parent, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    result, hits = map(int, done.stdout.split())
    return result, bool(hits)


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_an_edit_to_a_function_or_constant_in_another_file_recompiles_the_loop(package):
    assert run_loop(package) == (121, False)
    edit(package / "shared.py", "+ 1", "+ 2")
    assert run_loop(package) == (122, False)
    edit(package / "constants.py", "10", "20")
    assert run_loop(package) == (142, False)
    edit(package / "settings.py", "100", "200")
    assert run_loop(package) == (242, False)


def test_an_edit_to_a_file_that_the_loop_does_not_import_keeps_the_cache(package):
    assert run_loop(package) == (121, False)
    edit(package / "unrelated.py", "1", "2")
    assert run_loop(package) == (121, True)
