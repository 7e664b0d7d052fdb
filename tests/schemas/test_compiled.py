"""The cache of compiled loops is used when it is fresh, and never when it is stale."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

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


def run_loop(package, before="pass"):
    """Return the loop's result in a new process, and whether its machine code came from the cache."""
    script = f"import sample.unrelated; from sample.loop import loop; {before}; "
    script += "print(loop(2), len(loop.stats.cache_hits))"
    folder = str(package.parent / "cache")
    environment = os.environ | {"NUMBA_CACHE_DIR": folder, "XDG_CACHE_HOME": folder}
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


def test_a_full_disk_neither_fails_the_run_nor_leaves_stale_machine_code_for_the_next(package):
    assert run_loop(package) == (121, False)
    edit(package / "loop.py", "+ settings", "- settings")
    # There is room for a small index, and not for machine code.
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))"
    assert run_loop(package, full_disk) == (-79, False)
    assert len([path for path in package.parent.glob("cache/**/*") if path.is_file()]) == 1
    assert run_loop(package) == (-79, False)


def test_machine_code_that_is_cut_short_or_unreadable_is_compiled_again(package):
    assert run_loop(package) == (121, False)
    (cached,) = package.parent.glob("cache/**/*.nbc")
    cached.write_bytes(cached.read_bytes()[:-100])
    assert run_loop(package) == (121, False)
    cached.unlink()
    cached.mkdir()
    assert run_loop(package) == (121, False)


def test_each_signature_gets_its_own_machine_code(package):
    assert run_loop(package, "assert loop(0.25) == 103.5") == (121, False)
    assert run_loop(package, "assert loop(0.25) == 103.5 and loop.stats.cache_hits") == (121, True)


def test_a_loop_runs_where_no_folder_for_a_cache_can_be_made(package):
    for folder in (package / "__pycache__", package.parent / "cache"):
        folder.touch()  # Permissions would not stop root.
    assert run_loop(package) == (121, False)


def test_a_file_that_changes_after_it_was_imported_leaves_no_stale_machine_code(package):
    upgrade = "open('sample/constants.py', 'w').write('SCALE = 20')"
    assert run_loop(package, f"import time; time.sleep(0.05); {upgrade}") == (121, False)
    assert run_loop(package) == (141, False)


def test_only_a_loop_that_must_be_compiled_is_announced(package):
    listening = "from shardwright.schemas.kernels.compiled import announcing; said = []; "
    listening += "announcing(lambda: said.append(1))(loop)(2); assert len(said) == {}"
    assert run_loop(package, listening.format(1)) == (121, False)
    assert run_loop(package, listening.format(0)) == (121, True)
