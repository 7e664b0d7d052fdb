"""The package as users get it."""

import importlib
import importlib.metadata
import os
import re
import shutil
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.machine_code import share_machine_code
from tests.pipelines.running import write

ROOT = Path(__file__).parents[1]
FOLDERS = ("schemas", "reader", "pipelines", "trainer")
PINS = dict(line.split("==") for line in (ROOT / "requirements/dev.txt").read_text().split())


@pytest.mark.slow
def test_a_built_wheel_runs_all_three_commands_beside_the_users_own_modules(tmp_path):
    source, installed, home = tmp_path / "source", tmp_path / "site", tmp_path / "my project"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
        write(home / folder / "__init__.py", "raise SystemExit('ours was shadowed')")
    shutil.copytree(ROOT / "requirements", source / "requirements")
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    files = {f"shardwright/{path.relative_to(source)}" for path in source.glob("*/**/*") if path.is_file()}
    files = {name for name in files if not name.startswith("shardwright/requirements/")}
    build = ["pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index", "--wheel-dir", tmp_path, source]
    subprocess.run([sys.executable, "-m", *build], check=True, capture_output=True)
    (wheel,) = tmp_path.glob("shardwright-*-py3-none-any.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("shardwright/")} == files
    zipfile.ZipFile(wheel).extractall(installed)
    share_machine_code(installed)

    # Without `site`, the editable installation is not on the path.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(installed), *site.getsitepackages()])}
    write(home / "a.txt", "".join(f"Word {n % 7} and word {n % 5}.\n" for n in range(100)))
    for side, arguments in [
        ("pipelines", "build-vocab a.txt --output vocab.txt"),
        ("pipelines", "to-tfrecord a.txt --vocab vocab.txt --output data --workers 2"),
        ("trainer", "run --manifest data/manifest.json --steps 1"),
    ]:
        script = f"from shardwright.{side} import cli; assert {str(installed)!r} in cli.__file__; cli.main()"
        command = [sys.executable, "-S", "-c", script, *arguments.split()]
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert list(home.glob("runs/*/metrics.jsonl"))


@pytest.mark.parametrize("side", ["pipelines", "trainer"])
def test_help_loads_nothing_heavy(side):
    script = (
        f"import sys; from shardwright.{side}.cli import main\n"
        "for words in [[], *([name] for name in main.commands)]: main([*words, '--help'], standalone_mode=False)\n"
        "sys.exit(sorted({'apache_beam', 'tensorflow', 'numba', 'pyarrow', 'numpy', 'rich'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "") and "Usage:" in done.stdout


def test_the_pins_are_within_the_declared_ranges():
    declared = list(map(Requirement, importlib.metadata.requires("shardwright")))
    assert len(declared) > 15 and all(needed.specifier.contains(PINS[needed.name]) for needed in declared)


def test_the_images_have_the_pinned_beam_and_python():
    (python,) = set(re.findall(r"--python-version (\S+)", (ROOT / "Makefile").read_text()))
    worker, trainer = ((ROOT / f"docker/{name}.Dockerfile").read_text() for name in ("prep-worker", "trainer"))
    assert f"\nFROM apache/beam_python{python}_sdk:{PINS['apache-beam']}\n" in worker
    assert f"\nFROM python:{python}-" in trainer
    assert all("requirements/dev.txt" in image and "--constraint" in image for image in (worker, trainer))


@pytest.mark.parametrize("package", ["pipelines", "reader", "trainer"])
def test_every_public_name_can_be_imported(package):
    module = importlib.import_module(f"shardwright.{package}")
    assert [getattr(module, name).__name__ for name in module.__all__] == module.__all__


@pytest.mark.slow
def test_the_benchmarks_start():
    script = Path(__file__).parents[1] / "benchmarks/run.py"
    assert "starting" in subprocess.run([sys.executable, script, "--help"], capture_output=True, text=True).stdout
