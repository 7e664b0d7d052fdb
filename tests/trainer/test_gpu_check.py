"""`make gpu-check`, on a CPU, with its smallest model."""

import pathlib
import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

SCRIPT = pathlib.Path(__file__).parents[2] / "benchmarks/gpu_check.py"


def test_it_resumes_a_killed_run_and_prints_rates_beside_keras():
    options = "--device cpu --models linear --precisions float16 --steps 20 --keras batches"
    done = subprocess.run([sys.executable, SCRIPT, *options.split()], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    resumed, rates, total = done.stdout.splitlines()
    assert resumed.endswith("with the weights of an undisturbed run")
    assert re.fullmatch(r"linear float16 +loss .* examples/s +Keras +[\d,]+ +ratio [\d.]+", rates)
    assert total == "2 of 2 checks passed."
