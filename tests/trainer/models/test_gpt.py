"""gpt treats each packed document as if it were alone, and trains, resumes and generates from a mixture."""

import json

import numpy as np
import pytest
import tensorflow as tf

from shardwright.reader import read_batches
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer import load_dataset
from shardwright.trainer.data.batches import Batch
from shardwright.trainer.models import building, defaults
from tests.pipelines.running import Prep, write_jsonl
from tests.trainer.commands import evaluate, finish, last_arrays, metrics, refused, start, trainer
from tests.trainer.training.test_resuming import last_logged, wait_until

MODEL = "--units 16 --layers 1 --heads 2 --dropout 0.05 --learning-rate 0.03 --warmup-steps 5 --lanes 2"
TEXTS = {"letters": "abc\tde\n", "digits": "12\x1b3"}


def test_a_rows_loss_is_the_sum_over_its_documents_of_each_token_given_those_before(sample):
    dataset = Dataset.open(sample("packed"))
    model = building.build(dataset, defaults.resolve_settings(dataset, {"units": 6, "heads": 2, "layers": 2}))
    for weight in model.network.trainable_variables:  # At their initial size, attention hardly matters.
        weight.assign(np.random.default_rng(0).normal(size=weight.shape))
    features = next(iter(load_dataset(dataset.folder, batch_size=3)))
    losses = model.compute_loss(Batch(features, tf.constant([True, True, False]), None, None), None, training=False)
    next_logits = tf.function(model.next_logits, [tf.TensorSpec([None], tf.int64)])
    for row in range(2):
        ids, segments = features["ids"][row].numpy(), features["ids_segment"][row].numpy()
        documents = [ids[segments == number] for number in range(1, segments.max() + 1)]
        each = [-tf.nn.log_softmax(next_logits(d[:n]))[d[n]] for d in documents for n in range(1, len(d))]
        assert (float(losses.loss[row]), losses.weight[row]) == (pytest.approx(np.sum(each), rel=1e-4), len(each))
    assert (losses.loss[2], losses.weight[2]) == (0, 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It has a mixture of two texts that are each repeated, and a finished run on it."""
    folder = tmp_path_factory.mktemp("gpt")
    for name, text in TEXTS.items():
        rows = write_jsonl(folder / f"{name}.jsonl", [{"text": text}] * 40)
        Prep().convert(
            f"{rows} --tokenizer byte --eos END --pack 16 --packing best-fit --split train=0.8,dev=0.2", folder / name
        )
    Prep().run(f"mix {folder}/letters=2 {folder}/digits=1 --examples 500 --output {folder}/mix.json")
    trainer(f"run --manifest {folder}/mix.json --run-dir {folder}/run {MODEL} --steps 100")
    return folder


@pytest.mark.slow
def test_a_killed_run_on_a_mixture_ends_with_the_same_weights(folder, tmp_path):
    run = tmp_path / "run"
    command = f"run --manifest {folder}/mix.json --run-dir {run} {MODEL} --steps 100"
    process = start(f"{command} --checkpoint-every 1", log=tmp_path / "log")
    wait_until(lambda: last_logged(run)["step"] >= 10, process)
    assert finish(process, 0) == -9
    assert "resuming from step" in trainer(command).stderr
    assert last_arrays(run) == last_arrays(folder / "run")


def test_each_source_is_scored_as_it_would_be_alone(folder):
    results, alone = evaluate(folder / "run"), evaluate(folder / "run", f"--manifest {folder}/digits")
    assert results["perplexity"] == pytest.approx(np.exp(results["loss"])) and "sources" not in alone
    for key in "examples", "scored", "loss", "perplexity":
        assert results["sources"]["digits"][key] == pytest.approx(alone[key], rel=1e-4)
    assert results["scored"] == 8 * (7 + 4) == sum(source["scored"] for source in results["sources"].values())
    [best] = [line for line in metrics(folder / "run") if line["step"] == results["step"]]
    assert best["dev_loss/digits"] == pytest.approx(alone["loss"], rel=1e-4)


def test_a_prompt_is_continued_to_the_end_token_and_stays_text(folder, tmp_path):
    command = f"generate --run-dir {folder}/run"
    assert trainer(f"{command} ab --temperature 0").stdout == "abc\tde\n\n"
    assert trainer(f"{command} 1 --top-k 1 --max-tokens 2").stdout == "12\\x1b\n"
    assert "Give the start of a text" in refused(f"{command} ''")
    assert "trainer generate" in refused(f"predict --run-dir {folder}/run", 2)


def test_tensorflow_and_the_feed_get_the_readers_batches(folder):
    options = {"batch_size": 7, "shuffle_seed": 0}
    ours = [
        {key: value.tolist() for key, value in batch.items()} for batch in read_batches(folder / "mix.json", **options)
    ]
    theirs = load_dataset(folder / "mix.json", **options).as_numpy_iterator()
    assert [{key: value.tolist() for key, value in batch.items()} for batch in theirs] == ours
    assert list(ours[0]) == ["ids", "source", "ids_segment", "ids_position"]
    printed = trainer(f"feed --manifest {folder}/mix.json --batch-size 7 --steps 1 --print").stdout
    assert json.loads(printed)["features"] == ours[0]
