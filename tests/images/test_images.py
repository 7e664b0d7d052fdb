"""Each Dockerfile's own steps, run in a fresh environment, and then that side's jobs there: `make test-images`.

The steps need a package index, so these tests are not part of `make test`.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.pipelines.running import Prep, contents, upload, write
from tests.pipelines.samples import parquet
from tests.servers import object_store

pytestmark = pytest.mark.timeout(1500)

ROOT = Path(__file__).parents[2]


def install(name, folder):
    """Follow a Dockerfile's COPY and RUN lines. Returns a function that runs a command with what they installed."""
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    work = folder / "work"
    work.mkdir()

    def run(command, cwd=None):
        environment = os.environ | {"PATH": f"{folder}/venv/bin{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}
        environment["PIP_COMPILE"] = "0"  # Compiling takes minutes, and the jobs import few of the modules.
        done = subprocess.run(command, shell=True, cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    for line in (ROOT / f"docker/{name}.Dockerfile").read_text().replace("\\\n", "").splitlines():
        instruction, _, rest = line.partition(" ")
        if instruction == "RUN":
            run(rest, work)
        elif instruction == "COPY":
            *sources, target = rest.split()
            for source in (ROOT / source for source in sources):
                (shutil.copytree if source.is_dir() else shutil.copy)(source, work / target)
    return run


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).integers(256, size=(60, 8, 8), dtype=np.uint8)
    write("in/a.txt", "".join(f"Word {n % 7} and word {n % 5}.\n" for n in range(100)))
    write("in/a.parquet", parquet({"x": list(range(60)), "word": ["a", "b", "c"] * 20, "label": [0, 1] * 30}))
    np.savez("in/a.npz", image=values, label=values[:, 0, 0] % 2)
    yield {"text": "a.txt --vocab auto", "table": "a.parquet --label label", "images": "a.npz --label label"}
    shutil.rmtree(tmp_path)  # It holds gigabytes.


def test_the_workers_image_prepares_data_on_disk_and_in_both_stores(inputs, tmp_path, monkeypatch):
    run = install("prep-worker", tmp_path)
    assert "tensorflow" not in run("pip list")
    for name, job in inputs.items():
        Prep().convert(f"in/{job}", f"expected/{name}")
        run(f"prep to-tfrecord in/{job} --output {name} && prep verify {name}")
        assert contents(name) == contents(f"expected/{name}")
    run("prep build-vocab in/a.txt --output vocab.txt && prep adopt table/*.tfrecord --output adopted")
    for scheme in ("s3", "gs"):
        with object_store(scheme, monkeypatch) as bucket:
            run(f"prep to-tfrecord {upload('in', f'{bucket}/in')}/{inputs['table']} --output {bucket}/out")
            assert contents(f"{bucket}/out") == contents("expected/table")


def test_the_trainers_image_trains_on_disk_and_from_both_stores(inputs, tmp_path, monkeypatch):
    run = install("trainer", tmp_path)
    installed = run("pip list").replace("_", "-")
    assert "apache-beam" not in installed and "nvidia-cudnn" in installed
    for name, job in inputs.items():
        Prep().convert(f"in/{job} --split train=0.8,dev=0.2", name)
        run(f"trainer run --manifest {name} --run-dir runs/{name} --steps 2 && trainer evaluate --run-dir runs/{name}")
    run("trainer predict --run-dir runs/table --output predicted.jsonl")
    run("trainer export --run-dir runs/images --output exported")
    for scheme in ("s3", "gs"):
        with object_store(scheme, monkeypatch) as bucket:
            run(f"trainer run --manifest {upload('images', f'{bucket}/data')} --run-dir {bucket}/run --steps 2")
            assert "metrics.jsonl" in contents(f"{bucket}/run")
