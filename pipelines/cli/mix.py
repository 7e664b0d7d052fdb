"""The command that mixes datasets."""

import re
from fractions import Fraction

import click

from shardwright.schemas.console import show
from shardwright.schemas.errors import UsageError, quote

_WEIGHT = r"(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:e[-+]?[0-9]{1,2})?"


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="MANIFEST=WEIGHT...")
@click.option("--output", required=True, metavar="FILE", help="The file to write, such as mix.json.")
@click.option(
    "--examples",
    type=click.IntRange(min=1),
    metavar="N",
    help="Examples in an epoch of train (default: as many as the sources have together).",
)
@click.option(
    "--reweight",
    multiple=True,
    metavar="POSITION=W1,W2",
    help="From this example of the epoch on, use these weights. May be repeated.",
)
def mix(sources: tuple[str, ...], output: str, examples: int | None, reweight: tuple[str, ...]) -> None:
    """Weigh datasets in one small file, which is read wherever a manifest is."""
    from shardwright.pipelines.cli import summary
    from shardwright.pipelines.dataset import mixing
    from shardwright.schemas.format.manifest import Dataset

    pairs = [_parsed(text, f"(.+)=({_WEIGHT})", "a dataset and its weight, as in data/books=0.3") for text in sources]
    weights = {0: [Fraction(weight) for _, weight in pairs]}
    for text in reweight:
        start, listed = _parsed(text, f"([0-9]{{1,30}})=({_WEIGHT}(?:,{_WEIGHT})*)", "new weights, as in 50000=0.9,0.1")
        if int(start) in weights:
            raise UsageError(f"The weights from position {int(start):,} on are given twice. Give them once.")
        weights[int(start)] = list(map(Fraction, listed.split(",")))
    mixing.write_mixture([location for location, _ in pairs], weights, output, examples)
    for line in summary.dataset_summary(Dataset.open(output)):
        show(line)


def _parsed(text: str, pattern: str, expected: str) -> tuple[str, str]:
    if not (match := re.fullmatch(pattern, text, re.DOTALL)):
        raise UsageError(f"{quote(text)} cannot be used. Give {expected}.")
    return match[1], match[2]
