"""What a new job takes from an existing dataset, when it appends to that dataset or is to be like it."""

import dataclasses

from shardwright.pipelines.build.plans import DatasetPlan
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.request import Request
from shardwright.pipelines.core.schema import Schema
from shardwright.pipelines.readers import discovery
from shardwright.schemas.errors import ShardwrightError, UsageError, option
from shardwright.schemas.format import checksums
from shardwright.schemas.format.manifest import Dataset, Manifest, Transform
from shardwright.schemas.format.vocabulary import load_vocabulary
from shardwright.schemas.text import sentences

_ALWAYS_FIXED = (
    "unwrap", "sentences", "label", "columns", "drop", "join", "types", "text", "max_length",
    "pad_to", "tokenizer", "keep_case", "max_size", "min_count",
)  # fmt: skip
"""The options that make the features."""
_FIXED_FOR_APPEND = ("documents", "group", "shuffle", "seed", "compression")
_DEFAULTS_FOR_APPEND = ("label_from_name", "split", "split_by", "stratify", "shard_size")
"""An append uses these again unless they are given."""


def options_of(model: Manifest, request: Request, appending: bool) -> Options:
    """The request's options, completed from the dataset's. An option that contradicts the dataset is refused."""
    if "schema" not in model.options:
        raise ShardwrightError(
            f"That dataset was adopted, so there is no recipe to repeat. Use {option('schema')} instead."
        )
    if model.options.get("sentence_rules", sentences.VERSION) != sentences.VERSION:
        raise ShardwrightError("That dataset's sentences were split by newer rules than these. Upgrade Shardwright.")
    recorded = Options.model_validate({k: v for k, v in model.options.items() if k in Options.model_fields})
    fixed = _ALWAYS_FIXED + (_FIXED_FOR_APPEND + ("split",) * bool(recorded.group) if appending else ())
    options = request.options
    given = options.non_defaults() | {name: getattr(options, name) for name in request.explicit}
    for name, value in given.items():
        if name in fixed and value != getattr(recorded, name):
            raise UsageError(
                f"The dataset was made with {option(name)} {getattr(recorded, name)}, and this job has {value}. "
                f"Leave out {option(name)}."
            )
    inherited = {name: getattr(recorded, name) for name in fixed + (_DEFAULTS_FOR_APPEND if appending else ())}
    merged = options.replace(**inherited | given)
    return merged.replace(vocab="given" if model.vocabulary else None, max_size=None, min_count=1)


def inherit(plan: DatasetPlan, model: Dataset, request: Request) -> DatasetPlan:
    """Give a plan the dataset's schema, vocabulary, embeddings and transform."""
    stored, given = model.manifest.vocabulary, plan.vocabulary
    kept = load_vocabulary(model) if stored else None
    if given and (kept is None or (given.tokens, given.tokenizer) != (kept.tokens, kept.tokenizer)):
        raise UsageError(
            f"{request.vocab_file} is not the vocabulary that the dataset has. Leave out {option('vocab')}."
        )
    if stored and stored.embeddings and not (plan.base or plan.embeddings):
        checksums.read_checked(model, stored.embeddings)  # Otherwise its copy would get a checksum that hides damage.
        matrix = discovery.single_file(model.path(stored.embeddings))
        plan = dataclasses.replace(plan, embeddings=matrix, embeddings_found=stored.embeddings.found)
    schema = Schema.model_validate(model.manifest.options["schema"])
    return dataclasses.replace(
        plan,
        vocabulary=kept,
        schema=schema,
        transform=_checked_transform(plan, model),
        is_inherited=True,
        label_is_optional=not plan.base,
    )


def _checked_transform(plan: DatasetPlan, model: Dataset) -> Transform | None:
    """New rows must go through the functions that the dataset's rows went through, with the same column types."""
    given, recorded, where = plan.transform, model.manifest.transform, model.folder or "."
    if recorded is None:
        if given and plan.base:
            raise UsageError(f"{where}: the dataset was made with no transform. Leave out {option('transform')}.")
        return given
    if given is None:
        raise UsageError(
            f"{where}: the dataset was made with the transform {recorded.name}, and new rows must go through it too. "
            f"Pass it as {option('transform')}."
        )
    if given.fingerprint != recorded.fingerprint:
        raise UsageError(
            f"{where}: the dataset was made with the transform {recorded.name} ({recorded.fingerprint}), and this is "
            f"{given.name} ({given.fingerprint}): its code or the values that it uses differ. Pass the original one. "
            f"If this one gives the same rows, say so with {option('transform_version', recorded.fingerprint)}."
        )
    return recorded
