"""`gpt` trains and scores on the loss mask alone."""

import numpy as np
import pytest
import tensorflow as tf

from tests.chats import turns, write_model
from tests.pipelines.conftest import prep
from tests.pipelines.running import write_jsonl
from tests.trainer.commands import evaluate, load_trained, trainer

__all__ = ["prep"]


@pytest.mark.parametrize("flags", ["--pack 96", pytest.param("", marks=pytest.mark.slow)])
def test_the_loss_is_that_of_the_replies_one_conversation_at_a_time(prep, flags):
    write_model("gemma")
    rows = [{"messages": turns(f"Number {n}" + "?" * (n % 7), "Hello")} for n in range(40)]
    job = f"{write_jsonl('a.jsonl', rows)} --chat messages --vocab model --split train=rest,dev=4"
    alone = prep.convert(job, "alone").records("dev")
    prep.convert(f"{job} {flags}")
    said = trainer(
        "run --manifest out --run-dir run --units 16 --layers 1 --steps 60 --learning-rate 0.03 --warmup-steps 5"
    )
    assert "model: gpt" in said.output
    model = load_trained("run").model
    losses = [
        -tf.nn.log_softmax(model.next_logits(tf.constant(row["ids"][:at], tf.int64)))[row["ids"][at]]
        for row in alone
        for at in np.flatnonzero(row["ids_loss_mask"])
    ]
    assert evaluate("run")["loss"] == pytest.approx(np.mean(losses), rel=1e-3)
    assert trainer("generate --run-dir run --temperature 0 'Number 3'").stdout == "Hello\n"
    if not flags:
        trainer("export --run-dir run --output export")
