"""`prep mix`: writing the manifest of a mixture. It reads only manifests, and copies no record."""

import functools
import hashlib
import math
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from shardwright.pipelines.columns.statistics import SplitStatistics, with_statistics
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote
from shardwright.schemas.format import checksums, naming
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.manifest import (
    MAX_MIXED_EXAMPLES,
    MAX_TOTAL_WEIGHT,
    SOURCE,
    Dataset,
    Manifest,
    MixedSource,
    Part,
    Phase,
    RowCounts,
    Split,
    read_manifest,
    version_for,
)
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage

Weights = Sequence[Fraction]
_RAW_ROW_OPTIONS = ("decimal", "schema", "separators", "special_tokens")
"""The first source's options that `Predictor` needs, to convert a raw row as `prep` did."""


def write_mixture(locations: Sequence[str], weights: Mapping[int, Weights], output: str, examples: int | None) -> None:
    """`weights` has a weight for each dataset, under each position from which they hold, starting with 0."""
    _check_output(output)
    datasets = [Dataset.open(location) for location in locations]
    _check_sources(datasets)
    examples = examples or sum(dataset.split(TRAIN).num_examples for dataset in datasets)
    phases = _phases(datasets, weights, examples)
    first, folder = datasets[0].manifest, storage.parent(output)
    names = [dataset.title for dataset in datasets]
    sources = tuple(
        MixedSource(
            name=name if name and names.count(name) == 1 else f"{name}-{number}",
            path=_relative(dataset.location, folder),
            generation=dataset.manifest.generation,
        )
        for number, (name, dataset) in enumerate(zip(names, datasets, strict=True))
    )
    split_names = dict.fromkeys([TRAIN, *sorted(name for dataset in datasets for name in dataset.manifest.splits)])
    splits = {name: _joined_split(datasets, name) for name in split_names}
    splits[TRAIN] = splits[TRAIN].replace(num_examples=examples, phases=phases)
    recipe = [[source.generation for source in sources], *(split.to_json() for split in splits.values())]
    source = Feature(dtype="int64", shape=(), classes=tuple(source.name for source in sources), input=False)
    rows = sum(split.num_rows for split in splits.values())
    in_first = functools.partial(storage.join, storage.parent(sources[0].path))
    manifest = Manifest(
        format_version=version_for(first.features),
        generation=hashlib.sha256(repr(recipe).encode()).hexdigest()[: naming.FINGERPRINT_LENGTH],
        features=with_statistics(first.features, splits.values()) | {SOURCE: source},
        label=first.label,
        splits=splits,
        vocabulary=first.vocabulary and first.vocabulary.with_paths(in_first),
        categories=first.categories and first.categories.replace(path=in_first(first.categories.path)),
        rows=RowCounts(read=rows, written=rows, rejected=0, skipped=0),
        sources=sources,
        options={name: first.options[name] for name in _RAW_ROW_OPTIONS if name in first.options},
        inputs=(),
    )
    storage.write(output, manifest.to_json())


def _check_output(output: str) -> None:
    if storage.name(output) == naming.MANIFEST or not output.endswith(".json"):
        raise UsageError(f"{option('output', output)} cannot name a mixture. Give a file such as mix.json.")
    if storage.exists(output):
        try:
            is_mixture = read_manifest(output).sources is not None
        except ShardwrightError:
            is_mixture = False
        if not is_mixture:
            raise ShardwrightError(f"{output}: the file exists, and is no mixture. Choose another {option('output')}.")


def _check_sources(datasets: list[Dataset]) -> None:
    first, seen = datasets[0], set()
    for dataset in datasets:
        if dataset.manifest.sources:
            raise UsageError(f"{dataset.location} is a mixture itself. Name its sources instead.")
        if storage.absolute(dataset.location) in seen:
            raise UsageError(f"{dataset.location} is named twice. Name it once, with the sum of its weights.")
        seen.add(storage.absolute(dataset.location))
        dataset.split(TRAIN)  # Raises if there is none.
        if SOURCE in dataset.manifest.features:
            raise ShardwrightError(
                f"{dataset.location}: a mixture adds the feature {quote(SOURCE)}, and this dataset has one already. "
                f"Rename that column, or leave it out with {option('drop', SOURCE)}."
            )
        # Rows with no missing value fit features that allow them, and not the other way round.
        has_more_flags = set(dataset.manifest.features) > set(first.manifest.features)
        is_model = has_more_flags and dataset.manifest.main_features == first.manifest.main_features
        odd, model = (first, dataset) if is_model else (dataset, first)
        if differences := list(_differences(odd.manifest, model.manifest)):
            raise ShardwrightError(
                f"{odd.location} cannot be mixed with {model.location}: {'; '.join(differences[:5])}. Prepare "
                f"{odd.location} again, with {option('like', model.location)}."
            )


def _differences(own: Manifest, other: Manifest) -> Iterator[str]:
    """Each is said of the first manifest, and then of the second."""
    own_features, other_features = (with_statistics(each.features, ()) for each in (own, other))  # Codecs may differ.
    for name in dict.fromkeys([*own.main_features, *other.main_features]):
        mine, theirs = own_features.get(name), other_features.get(name)
        if mine is None or theirs is None:
            yield f"it {'lacks' if mine is None else 'alone has'} the feature {quote(name)}"
        elif str(mine) != str(theirs):
            yield f"its {quote(name)} is {mine}, and not {theirs}"
        elif mine.present != theirs.present:
            yield f"its {quote(name)} {'may be' if mine.present else 'is never'} missing, unlike the other's"
        elif mine != theirs:
            for field, value in (pair for pair in mine if pair[1] != getattr(theirs, pair[0])):
                yield f"its {quote(name)} has {field} {quote(value)}, and not {quote(getattr(theirs, field))}"
        elif mine.present and own.features[mine.present] != other.features[mine.present]:
            yield f"its {quote(name)} marks missing values in another way"
    if own.label != other.label:
        yield f"its label is {quote(own.label)}, and not {quote(other.label)}"
    if own.categories and other.categories and own.categories.checksum != other.categories.checksum:
        yield "its categories have other ids"
    ours, others = _vocabulary_facts(own), _vocabulary_facts(other)
    for fact in [fact for fact in ours if ours[fact] != others.get(fact)][:1]:
        yield f"its vocabulary has {fact} {ours[fact]}, and not {others.get(fact)}"


def _vocabulary_facts(manifest: Manifest) -> dict[str, object]:
    if (vocabulary := manifest.vocabulary) is None:
        return {"the size": 0}
    rules, template = vocabulary.tokenizer, vocabulary.chat and vocabulary.chat.template
    return {
        "the size": vocabulary.size,
        "the tokenizer": rules.name + " in lower case" * rules.lowercase,
        "other tokens or another order of them, with the checksum": vocabulary.checksum,
        "a tokenizer.json with the checksum": vocabulary.tokenizer_json and vocabulary.tokenizer_json.checksum,
        "the end token": vocabulary.eos_id,
        "a chat template with the checksum": template and checksums.checksum_of(template.encode()),
        "the padding token": vocabulary.pad_id,
        "embeddings with the checksum": vocabulary.embeddings and vocabulary.embeddings.checksum,
    }


def _phases(datasets: list[Dataset], weights: Mapping[int, Weights], examples: int) -> tuple[Phase, ...]:
    if examples > MAX_MIXED_EXAMPLES:
        raise UsageError(f"{option('examples')} can be at most {MAX_MIXED_EXAMPLES:,}. Train for more epochs instead.")
    for start, listed in weights.items():
        if start >= examples:
            raise UsageError(
                f"The weights change at {start:,}, and the mixture has {examples:,} examples. Raise "
                f"{option('examples')}, or change them earlier."
            )
        if len(listed) != len(datasets) or not any(listed):
            raise UsageError(f"The weights from {start:,} on must be {len(datasets)} numbers, and not all 0.")
    for number, dataset in enumerate(datasets):
        if not any(listed[number] for listed in weights.values()):
            raise UsageError(f"{dataset.location} always has the weight 0. Give it more, or leave it out.")
    return tuple(Phase(start=start, weights=_whole_numbers(weights[start])) for start in sorted(weights))


def _whole_numbers(weights: Weights) -> tuple[int, ...]:
    """Numbers in the same proportions. Only a share that is finer than a millionth is rounded, and never to 0."""
    shares = [weight / sum(weights) for weight in weights]
    total = math.lcm(*(share.denominator for share in shares))
    total = total if total <= MAX_TOTAL_WEIGHT else MAX_TOTAL_WEIGHT - len(shares)
    return tuple(math.ceil(share * total) for share in shares)


def _joined_split(datasets: list[Dataset], name: str) -> Split:
    parts, statistics = [], SplitStatistics(datasets[0].manifest.features, datasets[0].manifest.label)
    for number, dataset in enumerate(datasets):
        if split := dataset.manifest.splits.get(name):
            statistics.add_stored(split.statistics.items())
            size = sum(shard.record_bytes for shard in split.shards)
            counts = {"num_examples": split.num_examples, "num_shards": len(split.shards), "record_bytes": size}
            parts.append(Part(source=number, split=name, **counts))
    total = sum(part.num_examples for part in parts)
    return Split(num_examples=total, shards=(), parts=tuple(parts), statistics=statistics.stored())


def _relative(path: str, folder: str) -> str:
    """The path from the mixture's folder, so that it and its sources can be moved together."""
    if not (storage.is_remote(path) or storage.is_remote(folder)):
        # The system resolves `..` from where a link leads.
        real = os.path.join(os.path.realpath(storage.parent(path)), storage.name(path))
        return os.path.relpath(real, os.path.realpath(folder))
    if not storage.is_remote(path):
        raise UsageError(f"A mixture in a bucket cannot name the local {path}. Copy that dataset to a bucket too.")
    is_same_bucket = path.split("/")[:3] == folder.split("/")[:3]
    return posixpath.relpath(f"/{path}", f"/{folder}") if is_same_bucket else path
