"""The subcommands of `trainer`. Each imports the slow modules that it needs itself, so that `--help` is quick."""

import dataclasses
import json
import logging
import os
import sys
import warnings
from typing import TYPE_CHECKING, Any

import click

from shardwright.schemas.console import Commands, say, show, show_text
from shardwright.schemas.errors import ShardwrightError, UsageError, quote
from shardwright.schemas.formatting import counted, listed
from shardwright.schemas.kernels import compiled
from shardwright.trainer.cli import options

if TYPE_CHECKING:
    from shardwright.trainer.infer.model import TrainedModel
    from shardwright.trainer.infer.setup import InferenceSetup
    from shardwright.trainer.run.callbacks import Callbacks

_SIGNAL_EXIT_BASE = 128
"""After a signal, the exit code is this plus the signal's number, as is the convention in shells."""


class _Command(click.Command):
    """A subcommand whose errors show options as the trainer's flags."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with compiled.announcing(lambda: say(compiled.COMPILING)):
                return super().invoke(ctx)
        except ShardwrightError as error:
            error.template = options.with_flags(error.template)
            raise


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="shardwright")
def main() -> None:
    """Train a model on a dataset that `prep` wrote, and then use the model."""


main.command_class = _Command


def _console(*, show_progress: bool = True) -> "Callbacks":
    from shardwright.trainer.display.progress import ConsoleCallbacks

    return ConsoleCallbacks(options.with_flags, show_progress=show_progress)


def _resolve(name: str | None, run_dir: str | None, **flags: Any) -> "InferenceSetup":
    from shardwright.trainer.infer.setup import InferenceSetup
    from shardwright.trainer.run.folder import chosen_folder

    if (folder := chosen_folder(name, run_dir)) is None:
        raise UsageError("Say which run to use, with --run-dir DIR or --name RUN.")
    return InferenceSetup.resolve(folder, _console(), **flags)


def _restore(setup: "InferenceSetup") -> "TrainedModel":
    """Import TensorFlow and restore the model. `_resolve` has checked the flags by now."""
    load_tensorflow()
    from shardwright.trainer.infer.model import TrainedModel
    from shardwright.trainer.training.devices import configure_gpus

    configure_gpus(setup.device)
    return TrainedModel.load(setup)


def _explicit(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the flags that the user actually passed."""
    return {name: value for name, value in flags.items() if value is not None}


@main.command()
@options.manifest
@options.run_folder
@click.option(
    "--config", metavar="FILE", help="A TOML file of settings, such as a run's config.toml. Flags override it."
)
@options.settings
def run(manifest: str, name: str | None, run_dir: str | None, config: str | None, **flags: Any) -> None:
    """Train a model. Run the same command again to resume it.

    Without --model, a model is chosen to suit the features. The defaults depend on the model and on the size of
    the dataset. The run's config.toml lists the values that were used.
    """
    from shardwright.schemas.format.manifest import Dataset
    from shardwright.trainer.display import summary
    from shardwright.trainer.models.custom_source import named_in
    from shardwright.trainer.run.folder import chosen_folder, folder_for
    from shardwright.trainer.run.settings import read_overrides
    from shardwright.trainer.training.setup import default_run_name, gains_from_one_dnn, open_run

    overrides = read_overrides(config, _explicit(flags))
    dataset = Dataset.open(manifest)
    folder = chosen_folder(name, run_dir) or folder_for(default_run_name(dataset, overrides))
    callbacks = _console()
    with open_run(dataset, folder, overrides, callbacks) as setup:
        if setup.checkpoint and setup.run.is_finished(setup.state):
            show(options.with_flags(summary.run_already_finished(setup.run, setup.state)))
            return
        load_tensorflow(one_dnn=gains_from_one_dnn(setup.run) and not setup.run.metadata.started_in_python)
        from shardwright.trainer.training.devices import configure_gpus
        from shardwright.trainer.training.fit import fit

        configure_gpus(setup.run.settings.device)
        state, signal = fit(setup, callbacks, named_in(overrides))
    if signal:
        say(summary.run_interrupted(setup.run, state))
        sys.exit(_SIGNAL_EXIT_BASE + signal)
    show(summary.run_finished(setup.run, state))
    if warning := summary.warning_about(setup.run, state):
        say(warning)


@main.command()
@options.trained_model
@options.inference_data("dev, else test, else train")
@options.batch_size
@click.option("--json", "as_json", is_flag=True, help="Print the results as one JSON object.")
def evaluate(batch_size: int | None, as_json: bool, **flags: Any) -> None:
    """Compute the loss and metrics over every example of a split."""
    from shardwright.trainer.display import summary

    setup = _resolve(default_splits=("dev", "test", "train"), **flags)
    results = _restore(setup).evaluate(setup.dataset, setup.split, batch_size)
    for line in [json.dumps(results)] if as_json else summary.evaluation_lines(results):
        show(line)
    if warning := summary.evaluation_warning(results):
        say(warning)


@main.command(context_settings={"ignore_unknown_options": True})
@options.trained_model
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="PATH",
    help="Raw files in any format that `prep` reads, in place of a dataset. Repeatable. Flags of `prep to-tfrecord`, "
    "such as --header and --transform, are passed on to it.",
)
@options.inference_data("test, else dev, else train")
@options.batch_size
@click.option(
    "--output",
    metavar="FILE",
    help="The file to write: JSON Lines, or by its name a .csv table or a .npy matrix. Default: stdout.",
)
@click.argument("prep_flags", nargs=-1, type=click.UNPROCESSED, metavar="")
def predict(
    inputs: tuple[str, ...], prep_flags: tuple[str, ...], batch_size: int | None, output: str | None, **flags: Any
) -> None:
    """Predict each example's class, value or embedding, in stored order, with any kept columns."""
    if not inputs:
        for word in prep_flags[:1]:
            raise UsageError(f"{quote(word)} is no option of this command. To predict for a file, pass --input FILE.")
        _predict(_resolve(default_splits=("test", "dev", "train"), **flags), batch_size, output, None)
        return
    if flags["manifest"] or flags["split"]:
        raise UsageError("--input takes the place of a dataset. Leave out --manifest and --split.")
    from shardwright.schemas.format.manifest import Dataset
    from shardwright.trainer.infer import raw_files

    setup = _resolve(**flags)
    try:
        with raw_files.as_dataset(setup.run, inputs, prep_flags) as folder:
            setup = dataclasses.replace(setup, dataset=Dataset.open(folder), split=raw_files.SPLIT)
            _predict(setup, batch_size, output, listed(inputs))
    except raw_files.PrepFailedError as error:
        sys.exit(error.args[0])


def _predict(setup: "InferenceSetup", batch_size: int | None, output: str | None, inputs: str | None) -> None:
    trained = _restore(setup)
    from shardwright.trainer.infer.predict import kept_features, predictions, write_predictions

    manifest, console = setup.dataset.manifest, _console(show_progress=bool(output))
    if inputs and (rejected := manifest.rows.rejected):
        say(f"warning: no prediction for {counted(rejected, 'bad row')}. To see one, leave out --on-bad-row.")
    batches = trained.predict_batches(setup.dataset, setup.split, console, batch_size, kept_features(manifest))
    if output is None:
        for prediction in predictions(batches, manifest, trained.output_format):
            show(json.dumps(prediction))
    else:
        examples, what = setup.dataset.split(setup.split).num_examples, inputs or f"the split {setup.split}"
        write_predictions(output, batches, manifest, trained.output_format, examples)
        show(f"{output}: {examples:,} predictions for {what}, from step {trained.step:,}")


@main.command()
@options.trained_model
@click.option("--output", required=True, metavar="DIR", help="The folder to write.")
@click.option("--overwrite", is_flag=True, help="Replace the files of an earlier export.")
def export(output: str, overwrite: bool, **flags: Any) -> None:
    """Write a SavedModel and a .keras file that load without Shardwright."""
    # On a GPU, Keras would write cuDNN's kernels into the SavedModel, which could then run only on a GPU.
    trained = _restore(_resolve(device="cpu", **flags))
    from shardwright.trainer.infer.export import export_model

    names = export_model(trained, output, overwrite)
    show(f"{output}: {', '.join(names)}, from step {trained.step:,}")


@main.command()
@click.argument("query")
@options.trained_model
@options.inference_data("train")
@click.option("-n", "count", type=options.COUNT, default=10, metavar="N", help="How many to show. Default: 10.")
@click.option("--json", "as_json", is_flag=True, help="Print each neighbour as a line of JSON.")
def neighbors(query: str, count: int, as_json: bool, **flags: Any) -> None:
    """Show the sentences (for skip-gram, the tokens) nearest to QUERY."""
    setup = _resolve(**flags)
    trained = _restore(setup)
    from shardwright.trainer.infer.neighbors import nearest

    for neighbor in nearest(trained, query, setup.dataset, setup.split, count, _console()):
        show(json.dumps(neighbor._asdict()) if as_json else f"{neighbor.similarity:6.3f}  {neighbor.text}")


@main.command()
@click.argument("prompt")
@options.trained_model
@click.option("--max-tokens", type=options.COUNT, default=200, metavar="N", help="How many to add. Default: 200.")
@click.option(
    "--temperature",
    type=click.FloatRange(0, 100),
    default=0.8,
    metavar="X",
    help="Higher is more random, and 0 always takes the most likely token. Default: 0.8.",
)
@click.option("--top-k", type=options.COUNT, metavar="N", help="Sample among the N most likely tokens. Default: all.")
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="The seed for sampling. Default: 0.")
@options.device
def generate(prompt: str, max_tokens: int, temperature: float, top_k: int | None, seed: int, **flags: Any) -> None:
    """Continue PROMPT with a run of gpt, up to the end token. A model of chats replies to it."""
    trained = _restore(_resolve(**flags))
    from shardwright.trainer.infer.generate import Sampling, continue_text

    show_text(continue_text(trained, prompt, Sampling(max_tokens, temperature, top_k, seed)))


@main.command()
@options.manifest
@options.run_folder
@click.option("--split", metavar="NAME", help="The split to read. Default: train.")
@click.option("--epochs", type=options.COUNT, metavar="N", help="Stop after this many epochs in total. Default: 1.")
@click.option("--steps", type=options.COUNT, metavar="N", help="Stop after this many batches in total.")
@click.option("--batch-size", type=options.COUNT, metavar="N", help="Examples per batch. Default: 100.")
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="The seed for shuffling. Default: 0.")
@click.option("--shuffle/--no-shuffle", default=None, help="Whether to shuffle the examples. Default: shuffle.")
@click.option("--consecutive", is_flag=True, default=None, help="Batch adjacent records, and shuffle whole batches.")
@click.option("--lanes", type=options.COUNT, metavar="N", help="Lanes of the order, as for `trainer run`. Default: 1.")
@click.option(
    "--checkpoint-every",
    type=options.COUNT,
    metavar="STEPS",
    help="Also save the position at this interval. It is always saved once a second.",
)
@click.option("--print", "print_batches", is_flag=True, help="Print each batch on stdout as a line of JSON.")
def feed(
    manifest: str,
    name: str | None,
    run_dir: str | None,
    epochs: int | None,
    steps: int | None,
    checkpoint_every: int | None,
    print_batches: bool,
    **flags: Any,
) -> None:
    """Run the input pipeline without a model, and report its throughput.

    With --name or --run-dir, the position is saved, and the next call resumes from it.
    """
    from shardwright.schemas.format.manifest import Dataset
    from shardwright.trainer.cli.feed import run_feed
    from shardwright.trainer.run.folder import chosen_folder

    if epochs and steps:
        raise UsageError("--epochs and --steps both say how long to read. Give only one of them.")
    dataset, folder = Dataset.open(manifest), chosen_folder(name, run_dir)
    if signal := run_feed(dataset, _explicit(flags), folder, epochs or 1, steps, checkpoint_every, print_batches):
        sys.exit(_SIGNAL_EXIT_BASE + signal)


def load_tensorflow(*, one_dnn: bool = False) -> None:
    """Import TensorFlow quietly. Setting TF_CPP_MIN_LOG_LEVEL to 0, 1 or 2 brings its logs back.

    This changes the environment, logging and warning filters of the whole process, so only the commands call it.
    """
    from shardwright.trainer.display.progress import IGNORED_WARNINGS

    if one_dnn and "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    for pattern in IGNORED_WARNINGS:
        warnings.filterwarnings("ignore", pattern)
    if "tensorflow" in sys.modules or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        return
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Some libraries log from C++ while they load, before any setting applies.
    stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as devnull:
            os.dup2(devnull.fileno(), 2)
        import tensorflow as tf
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    for logger in tf.get_logger(), logging.getLogger("absl"):
        logger.setLevel(logging.ERROR)
