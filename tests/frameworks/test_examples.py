"""The programs in examples/frameworks, and `open_records` under Grain's own checkpoints and workers."""

import subprocess
import sys

import grain

from shardwright.reader import open_records
from tests.frameworks.conftest import ROOT, prep
from tests.frameworks.processes import ranks
from tests.guide import blocks, needs_another_framework

EXAMPLES = ROOT / "examples/frameworks"


def output(script, *arguments):
    return subprocess.run(
        [sys.executable, EXAMPLES / script, *arguments], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def accuracy(text):
    return float(text.removeprefix("dev accuracy "))


def test_pytorch_learns_on_two_ranks_and_one_process_takes_up_their_checkpoint(images, tmp_path):
    with ranks(2, EXAMPLES / "with_torch.py", images, tmp_path / "checkpoint") as processes:
        said = [process.stdout.read() for process in processes]
        assert [process.wait() for process in processes] == [0, 0]
    assert accuracy(said[0]) > 0.95 and said[1] == ""
    assert output("with_torch.py", images, tmp_path / "checkpoint") == said[0]


def test_jax_learns(images):
    assert accuracy(output("with_jax.py", images)) > 0.95


def test_grain_reads_every_example(images):
    assert output("with_grain.py", images) == "1,800 examples in 15 batches\n"


def test_grains_loader_resumes_from_its_own_state(numbered):
    def iterator():
        sampler = grain.samplers.IndexSampler(403, shuffle=True, num_epochs=1, seed=0)
        return iter(grain.DataLoader(data_source=open_records(numbered), sampler=sampler))

    first, second = iterator(), iterator()
    begun = [next(first)["n"] for _ in range(100)]
    second.set_state(first.get_state())
    assert sorted(begun + [record["n"] for record in second]) == list(range(403))


def test_the_guides_pytorch_and_grain_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sales.csv").write_text("price,returned\n" + "".join(f"{n}.5,{n % 2}\n" for n in range(160)))
    prep("sales.csv", "--label", "returned", "--output", "data")
    names = {}
    for _, code in blocks("reading.md"):
        if needs_another_framework(code):
            exec(code, names)
    assert (names["state"]["epoch"], names["state"]["step"]) == (2, 5)
    assert sorted(price for batch in names["batches"] for price in batch["price"]) == [n + 0.5 for n in range(160)]
