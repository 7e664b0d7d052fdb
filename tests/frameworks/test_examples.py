"""The programs in examples/frameworks, and `open_records` under Grain's own checkpoints and workers."""

import json
import subprocess
import sys

import grain
import pytest
import torch
import transformers

from shardwright.reader import open_records
from tests.chats import turns, write_model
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


def test_a_packed_batch_has_the_loss_of_its_conversations_and_fine_tuning_lowers_it(tmp_path):
    rows = ({"messages": turns(f"Number {n}" + "?" * (n % 7), "Hello", "And?", f"a {n % 3}")} for n in range(60))
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    job = tmp_path / "a.jsonl", "--chat", "messages", "--vocab", write_model("gemma", tmp_path / "tokenizer")
    for name, flags in ("packed", ["--pack", "160"]), ("alone", []):
        prep(*job, "--split", "train=rest,dev=8", "--output", tmp_path / name, *flags)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=400, initializer_range=0.5, **sizes))
    model.save_pretrained(tmp_path / "model")
    losses = []
    for row in open_records(tmp_path / "alone", "dev"):
        ids, is_learned = torch.tensor(row["ids"]), torch.tensor(row["ids_loss_mask"])
        each = torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
        losses += each[is_learned[1:]].tolist()
    said = output("fine_tune.py", tmp_path / "model", tmp_path / "packed", tmp_path / "tuned")
    before, after = (float(line.split()[-1]) for line in said.splitlines())
    assert after < before == pytest.approx(sum(losses) / len(losses), abs=2e-4)
