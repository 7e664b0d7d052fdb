"""From a request to a plan: everything that can be decided, or refused, before any worker starts."""

import dataclasses
from typing import Any

from shardwright.pipelines import digests, inputs, units
from shardwright.pipelines.columns import inference, selection
from shardwright.pipelines.columns.schema import Schema, Spec, read_schema
from shardwright.pipelines.job import Goal, Plan
from shardwright.pipelines.options import Options, Request, check_split_name
from shardwright.pipelines.readers import eklavya
from shardwright.pipelines.readers.base import LABEL, Source
from shardwright.pipelines.readers.text import TEXT
from shardwright.pipelines.text import vocabulary_files
from shardwright.schemas.console import say
from shardwright.schemas.errors import ShardwrightError, UsageError, flag, quote
from shardwright.schemas.format import checksums, naming
from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.schemas.format.vocabulary import load_vocabulary
from shardwright.schemas.io import storage
from shardwright.schemas.text import sentences

IDS = "ids"
_MAKE_FEATURES = (
    "unwrap", "sentences", "label", "columns", "drop", "join", "types", "text", "max_length",
    "pad_to", "tokenizer", "keep_case", "max_size", "min_count",
)  # fmt: skip
"""An existing dataset fixes these for `--like` and `--append`."""
_MAKE_LAYOUT = ("documents", "group", "shuffle", "seed", "compression")
"""It fixes these too for `--append`."""
_CARRY_OVER = ("label_from_name", "split", "split_by", "stratify", "shard_size")
"""`--append` uses these again unless they are given."""


def make_plan(goal: Goal, request: Request) -> Plan:
    base = _base(request) if goal == "dataset" else None
    model = Dataset(request.output, base) if base else Dataset.open(request.like) if request.like else None
    options = _inherit(request, model.manifest, appending=base is not None) if model else request.options
    options.check()
    _check_all_used(request, is_appending=base is not None)
    sources = inputs.with_formats(inputs.gather(request), request, options, prose=goal == "vocabulary")
    plan = Plan(
        goal,
        storage.absolute(request.output),
        request.output,
        options,
        sources,
        base=base,
        overwrite=request.overwrite,
        is_inherited=model is not None,
        embeddings=inputs.single_file(request.embeddings) if request.embeddings and not base else None,
        split_file=inputs.single_file(request.split_file) if request.split_file else None,
    )
    _check_fit(plan)
    plan = _with_schema(_with_vocabulary(plan, request, model), request, model)
    return dataclasses.replace(plan, units=units.plan_units(sources, plan.context()))


def recorded_options(options: Options) -> dict[str, Any]:
    """Options as a manifest holds them."""
    recorded = options.model_dump(mode="json", exclude_none=True)
    return recorded | ({"sentence_rules": sentences.VERSION} if options.sentences else {})


def _base(request: Request) -> Manifest | None:
    if request.append and (request.overwrite or request.like):
        raise UsageError("--append adds to a dataset as it is, so it goes with neither --overwrite nor --like.")
    if request.append and storage.exists(storage.join(request.output, naming.MANIFEST)):
        return Dataset.open(request.output).manifest
    return None


def _inherit(request: Request, model: Manifest, appending: bool) -> Options:
    if "schema" not in model.options:
        raise ShardwrightError("That dataset was adopted, so there is no recipe to repeat. Use --schema instead.")
    if model.options.get("sentence_rules", sentences.VERSION) != sentences.VERSION:
        raise ShardwrightError("That dataset's sentences were split by newer rules than these. Upgrade Shardwright.")
    recorded = Options.model_validate({k: v for k, v in model.options.items() if k in Options.model_fields})
    fixed = _MAKE_FEATURES + (_MAKE_LAYOUT + ("split",) * bool(recorded.group) if appending else ())
    options = request.options
    given = options.given() | {name: getattr(options, name) for name in request.typed}
    for name, value in given.items():
        if name in fixed and value != getattr(recorded, name):
            raise UsageError(
                f"The dataset was made with {flag(name)} {getattr(recorded, name)}, and this command has {value}. "
                f"Leave out {flag(name)}."
            )
    inherited = {name: getattr(recorded, name) for name in fixed + (_CARRY_OVER if appending else ())}
    merged = options.replace(**inherited | given)
    return merged.replace(vocab="given" if model.vocabulary else None, max_size=None, min_count=1)


def _check_all_used(request: Request, is_appending: bool) -> None:
    elsewhere = "--labels" if request.labels else "--label-from-name" if request.options.label_from_name else None
    if elsewhere and request.options.label not in (None, LABEL):
        raise UsageError(f"--label and {elsewhere} are two sources of labels. Choose one.")
    if request.like and request.schema:
        raise UsageError("--like and --schema both give the features. Choose one.")
    # A script may give the same command each time, and only the first makes the dataset.
    for name in ("schema", "embeddings"):
        if is_appending and getattr(request, name):
            say(f"The dataset keeps the {name} that it has, so {flag(name)} is not used.")


def _check_fit(plan: Plan) -> None:
    options, first = plan.options, plan.sources[0]
    for_text = {
        "--sentences": options.sentences,
        "--unwrap": options.unwrap,
        "--documents": options.documents != "file",
    }
    for_text[f"--split-by {options.split_by}"] = options.split_by in ("stretch", "document")
    for option in (option for option, given in for_text.items() if given and not plan.is_text):
        raise UsageError(f"{option} is for plain text, and {first.shown} looks like {first.format}. Check --format.")
    has_labels = [source.labels is not None for source in plan.sources]
    if any(has_labels) and options.label_from_name:
        raise UsageError("--labels and --label-from-name are two sources of labels. Choose one.")
    if plan.embeddings and not options.vocab:
        raise UsageError("--embeddings are aligned to a vocabulary. Add --vocab auto, or --vocab FILE.")
    if plan.split_file and first.format != "eklavya":
        raise UsageError(f"--split-file goes with EKLAVYA's pickles, and {first.shown} looks like {first.format}.")
    if plan.split_file:
        _check_split_file(plan.split_file, plan.sources)


def _check_split_file(split_file: Source, sources: list[Source]) -> None:
    listed = eklavya.read_split_file(split_file)
    if absent := sorted(listed.keys() - set(map(eklavya.key_of, sources))):
        raise ShardwrightError(f"{split_file.shown}: it lists {quote(absent[0])}, which is not an input. Add it.")
    for split in {split for splits in listed.values() for split in splits}:
        check_split_name(str(split))


def _with_vocabulary(plan: Plan, request: Request, model: Dataset | None) -> Plan:
    source = inputs.single_file(request.vocab_file) if request.vocab_file else None
    given = vocabulary_files.read_vocabulary(source, plan.options) if source else None
    if model is None:
        return dataclasses.replace(
            plan, vocabulary=given, described=[digests.describe(source, "vocab")] if source else []
        )
    stored = model.manifest.vocabulary
    kept = load_vocabulary(model) if stored else None
    if given and (kept is None or (given.tokens, given.tokenizer) != (kept.tokens, kept.tokenizer)):
        raise UsageError(f"{request.vocab_file} is not the vocabulary that the dataset has. Leave out --vocab.")
    if stored and stored.embeddings and not (plan.base or plan.embeddings):
        checksums.read_checked(model, stored.embeddings)  # Or its copy would get a checksum that hides the damage.
        matrix = inputs.single_file(model.path(stored.embeddings))
        plan = dataclasses.replace(plan, embeddings=matrix, embeddings_found=stored.embeddings.found)
    return dataclasses.replace(plan, vocabulary=kept)


def _with_schema(plan: Plan, request: Request, model: Dataset | None) -> Plan:
    options, first = plan.options, plan.sources[0]
    is_elsewhere = any(source.labels for source in plan.sources) or options.label_from_name
    label = LABEL if is_elsewhere or first.format == "eklavya" else options.label
    if plan.goal == "vocabulary":
        label = None
    if model:
        schema: Schema | None = Schema.model_validate(model.manifest.options["schema"])
    elif request.schema:
        if options.columns or options.drop or options.join:
            raise UsageError("A --schema says which columns to use. Leave out --columns, --drop and --join.")
        schema = read_schema(request.schema)
        if label and (named := selection.label_among(schema.features, label)):
            schema = schema.replace(label=named)
        elif label:
            raise UsageError(f"{request.schema} has no feature {quote(label)} to be the label. Add it there.")
    else:
        schema = _own_schema(first.format, options, label)
    if schema and not model:
        schema = selection.with_options(schema, options)
        if any(spec.tokens for spec in schema.features.values()) and not options.vocab and plan.goal != "schema":
            raise UsageError(f"{request.schema} has a feature of tokens. Add --vocab auto, or --vocab FILE.")
        if all(spec.is_complete for spec in schema.features.values()):
            schema = inference.with_lengths(schema, options)
    if schema and schema.label:
        label = schema.features[schema.label].columns(schema.label)[0]
    if options.stratify and not label:
        raise UsageError("--stratify keeps the classes' shares, so it needs a --label.")
    return dataclasses.replace(plan, schema=schema, label=label)


def _own_schema(format_name: str, options: Options, label: str | None) -> Schema | None:
    """The schema of a format whose columns are always the same."""
    tokens = Spec(dtype="int64", shape=(None,), tokens=True, missing="never")
    if format_name == "text":
        if label not in (None, LABEL):
            raise UsageError("Plain text has no columns for --label. Use --labels or --label-from-name.")
        text = Spec(dtype="string", shape=(), missing="never")
        features = {IDS: tokens.replace(column=TEXT)} if options.vocab else {TEXT: text}
        return Schema(label=label, features=features | ({LABEL: Spec()} if label else {}))
    if format_name == "eklavya":
        code = tokens if options.vocab else tokens.replace(dtype="string", tokens=None)
        classes = None if eklavya.argument_of(options.label) is None else eklavya.TYPE_CLASSES
        features = {eklavya.TOKENS: code.replace(max_length=None if options.pad_to else eklavya.MAX_INSTRUCTIONS)}
        answer = Spec(dtype="int64", shape=(), classes=classes, missing="never")
        return Schema(label=label, features=features | ({LABEL: answer} if label else {}))
    return None
