"""The `trainer` command. Anything heavy is imported by the command that needs it."""

import json
import math
import sys
from typing import TYPE_CHECKING, Any

import click

from shardwright.schemas.console import Commands, say, show
from shardwright.schemas.errors import ShardwrightError, UsageError
from shardwright.trainer.cli import options

if TYPE_CHECKING:
    from shardwright.trainer.infer.setup import InferenceSetup

_SIGNALLED = 128
"""A process that a signal stopped exits with this plus the signal's number, as a shell reports it."""


class _Command(click.Command):
    """A subcommand whose errors show options as the trainer's flags."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ShardwrightError as error:
            error.template = options.with_flags(error.template)
            raise


class _Commands(Commands):
    command_class = _Command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="shardwright")
def main() -> None:
    """Train on a dataset that `prep` wrote, and use the model."""


def _folder(name: str | None, run_dir: str | None) -> str | None:
    from shardwright.trainer.run.folder import folder_for

    if name is not None and run_dir is not None:
        raise UsageError("--name and --run-dir both say where the run is. Give one of them.")
    if run_dir == "":
        raise UsageError("--run-dir is empty. Give a folder.")
    return run_dir if name is None else folder_for(name)


def _select(name: str | None, run_dir: str | None, **choices: Any) -> "InferenceSetup":
    from shardwright.trainer.infer.setup import InferenceSetup

    if (folder := _folder(name, run_dir)) is None:
        raise UsageError("Say which run, with --run-dir DIR or --name RUN.")
    return InferenceSetup.resolve(folder, say, **choices)


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


@main.command()
@options.manifest
@options.run_folder
@click.option("--config", metavar="FILE", help="Settings in TOML, such as a run's config.toml. Flags win.")
@options.settings
def run(manifest: str, name: str | None, run_dir: str | None, config: str | None, **flags: Any) -> None:
    """Train a model. The same command again goes on where it stopped.

    With no --model, one is chosen from the features. Defaults depend on the model and on the dataset's size;
    the run's config.toml shows what they came to.
    """
    from shardwright.schemas.format.manifest import Dataset
    from shardwright.trainer.run import folder as runs
    from shardwright.trainer.run import settings
    from shardwright.trainer.train import setup
    from shardwright.trainer.train.planning import default_run_name

    overrides = settings.gather(config, _given(flags))
    dataset = Dataset.open(manifest)
    folder = _folder(name, run_dir) or runs.folder_for(default_run_name(dataset, overrides))
    ending = setup.launch(dataset, folder, overrides, say)
    if ending.signal:
        say(str(ending))
        sys.exit(_SIGNALLED + ending.signal)
    show(str(ending))


@main.command()
@options.trained_model
@options.examples("dev, else test, else train")
@options.batch_size
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def evaluate(batch_size: int | None, as_json: bool, **choices: Any) -> None:
    """Score every example of a split once."""
    from shardwright.trainer.cli import summary

    chosen = _select(prefer=("dev", "test", "train"), **choices)
    figures = chosen.load_model().evaluate(chosen.dataset, chosen.split, batch_size)
    figures = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in figures.items()}
    for line in [json.dumps(figures)] if as_json else summary.lines(figures):
        show(line)


@main.command()
@options.trained_model
@options.examples("test, else dev, else train")
@options.batch_size
@click.option("--output", metavar="FILE", help="JSON Lines, or a matrix if it ends in .npy. Default: stdout.")
def predict(batch_size: int | None, output: str | None, **choices: Any) -> None:
    """Give each example's class, value or embedding, in input order."""
    from shardwright.trainer.infer.predict import lines, write

    chosen = _select(prefer=("test", "dev", "train"), **choices)
    trained = chosen.load_model()
    outputs = (values for _, values in trained.outputs(chosen.dataset, chosen.split, batch_size, bool(output)))
    if output is None:
        for line in lines(outputs, trained.target):
            show(line)
    else:
        examples = chosen.dataset.split(chosen.split).num_examples
        write(output, outputs, trained.target, examples)
        show(f"{output}: {examples:,} predictions for the split {chosen.split}, from step {trained.step:,}")


@main.command()
@options.trained_model
@click.option("--output", required=True, metavar="DIR", help="The folder to write.")
@click.option("--overwrite", is_flag=True, help="Replace the files of an earlier export.")
def export(output: str, overwrite: bool, **choices: Any) -> None:
    """Write a SavedModel and a .keras file that load without Shardwright."""
    # On a GPU, Keras would write cuDNN's kernels into the SavedModel, and it would run nowhere else.
    trained = _select(device="cpu", **choices).load_model()
    from shardwright.trainer.infer.export import export as export_model

    names = export_model(trained, output, overwrite)
    show(f"{output}: {', '.join(names)}, from step {trained.step:,}")


@main.command()
@click.argument("query")
@options.trained_model
@options.examples("train")
@click.option("-n", "count", type=options.COUNT, default=10, metavar="N", help="How many to show. Default: 10.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object a line.")
def neighbors(query: str, count: int, as_json: bool, **choices: Any) -> None:
    """Show the sentences nearest to QUERY; for skip-gram, the tokens."""
    chosen = _select(**choices)
    trained = chosen.load_model()
    from shardwright.trainer.infer.neighbors import nearest

    for found in nearest(trained, query, chosen.dataset, chosen.split, count):
        show(json.dumps(found._asdict()) if as_json else f"{found.similarity:6.3f}  {found.text}")


@main.command()
@options.manifest
@options.run_folder
@click.option("--split", metavar="NAME", help="Default: train.")
@click.option("--epochs", type=options.COUNT, metavar="N", help="Read until this many are done. Default: 1.")
@click.option("--steps", type=options.COUNT, metavar="N", help="Read until this many batches are done.")
@click.option("--batch-size", type=options.COUNT, metavar="N", help="Default: 100.")
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="Of the order. Default: 0.")
@click.option("--shuffle/--no-shuffle", default=None, help="Default: shuffle.")
@click.option("--consecutive", is_flag=True, default=None, help="Batch adjacent records, and shuffle the batches.")
@click.option("--checkpoint-every", type=options.COUNT, metavar="STEPS", help="Default: each second.")
@click.option("--print", "printing", is_flag=True, help="Print each batch as a line of JSON, and not the rate.")
def feed(
    manifest: str,
    name: str | None,
    run_dir: str | None,
    epochs: int | None,
    steps: int | None,
    checkpoint_every: int | None,
    printing: bool,
    **flags: Any,
) -> None:
    """Run the input pipeline with no model. With a name, go on where it stopped."""
    from shardwright.schemas.format.manifest import Dataset
    from shardwright.trainer.cli.feed import feed as run_feed

    if epochs and steps:
        raise UsageError("--epochs and --steps both say how long to read. Give one of them.")
    fed = run_feed(
        Dataset.open(manifest),
        _given(flags),
        epochs=epochs or 1,
        steps=steps,
        folder=_folder(name, run_dir),
        checkpoint_every=checkpoint_every,
        show=show if printing else None,
    )
    (say if printing else show)(str(fed))
    if fed.signal:
        sys.exit(_SIGNALLED + fed.signal)
