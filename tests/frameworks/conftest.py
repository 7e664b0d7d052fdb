"""`make test-reader` runs these tests, in an environment with PyTorch, JAX and Grain, and no TensorFlow or Beam."""

import json
import pathlib
import subprocess

import numpy as np
import pytest

ROOT = pathlib.Path(__file__).parents[2]


def prep(*arguments):
    """Run the `prep` of the full environment."""
    subprocess.run([ROOT / ".venv/bin/prep", "to-tfrecord", *arguments], check=True, capture_output=True)


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    """Row n has n, its name, and a sequence. There are 403 rows."""
    folder = tmp_path_factory.mktemp("numbered")
    rows = ({"n": n, "name": f"row {n}", "x": [n / 2] * (n * 7 % 11 + 1)} for n in range(403))
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    prep(folder / "rows.jsonl", "--output", folder / "data")
    return folder / "data"


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """Noise in which one row of pixels, chosen by the label, is bright."""
    folder, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    labels, pixels = rng.integers(10, size=2000), rng.integers(64, size=(2000, 28, 28), dtype=np.uint8)
    pixels[np.arange(2000), labels] = 255
    np.savez(folder / "images.npz", image=pixels, label=labels)
    prep(folder / "images.npz", "--label", "label", "--split", "train=0.9,dev=0.1", "--output", folder / "data")
    return folder / "data"
