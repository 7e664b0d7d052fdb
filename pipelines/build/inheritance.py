"""What a new job takes from an existing dataset, when it appends to that dataset or is to be like it."""

import dataclasses
from typing import Any

from shardwright.pipelines.build import carrying
from shardwright.pipelines.build.boundaries import Boundaries, boundaries_of
from shardwright.pipelines.build.row_plans import DatasetPlan
from shardwright.pipelines.core.names import IDS, TEXT, rendered_column
from shardwright.pipelines.core.options import WAYS_TO_SPLIT, FeatureOptions, Options, ReadOptions, VocabularyOptions
from shardwright.pipelines.core.request import Request
from shardwright.pipelines.dataset import figures
from shardwright.pipelines.dataset.shares import ordered_shares
from shardwright.pipelines.readers.finding import single_file
from shardwright.pipelines.text import chat_formats
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format import checksums
from shardwright.schemas.format.categories import load_categories
from shardwright.schemas.format.manifest import Dataset, Manifest, Transform
from shardwright.schemas.format.vocabulary import load_vocabulary
from shardwright.schemas.formatting import listed
from shardwright.schemas.io import storage
from shardwright.schemas.text import sentences
from shardwright.schemas.text.vocabulary import Vocabulary

_TOKEN_OPTIONS = vars(VocabularyOptions()).keys() - {"vocab", "vocab_format"}
_FEATURE_OPTIONS = {*vars(FeatureOptions()), *_TOKEN_OPTIONS, "unwrap", "sentences", "whole_documents", "label"}
_FEATURE_OPTIONS |= {"chat", "prompt"}
"""The options that make the features. They are all that `like` inherits, since new data may be saved another way."""
_READING_OPTIONS = [name for name in vars(ReadOptions()) if name not in {*_FEATURE_OPTIONS, "documents"}]
_CHANGEABLE = {*_READING_OPTIONS, "vocab", "vocab_format", "split", "split_by", "stratify", "shard_size", "dedupe"}
_CHANGEABLE |= {"date_order", "chat", "prompt"}
"""An append inherits every option. It may give another value only to these."""
_CHOOSE_THE_TEXT = {"whole_documents", "documents", "text", "columns", "drop"}
"""Packed rows are alike wherever their text came from, so for them these may change too."""


def options_of(model: Manifest, request: Request, appending: bool) -> Options:
    """The request's options, completed from the dataset's. An option that contradicts the dataset is refused."""
    if model.sources:
        raise ShardwrightError("That is a mixture, which has no recipe of its own. Name one of its sources instead.")
    if "schema" not in model.options:
        another = f"Leave out {option('append', True)}, and choose another {option('output')}"
        remedy = another if appending else f"Use {option('schema')} in place of {option('like')}"
        raise ShardwrightError(f"That dataset was adopted, so there is no recipe to repeat. {remedy}.")
    if model.options.get("sentence_rules", sentences.VERSION) != sentences.VERSION:
        raise ShardwrightError("That dataset's sentences were split by newer rules than these. Upgrade Shardwright.")
    recorded, given = Options.recorded_in(model), _given(request)
    if leaves_out_label(model, request):
        del given["drop"]
    names = _FEATURE_OPTIONS | ({"documents"} if recorded.whole_documents and "documents" not in given else set())
    names -= {"keep"}  # The schema has the kept columns, and new data may lack them or keep others.
    inherited = {name: value for name, value in vars(recorded).items() if appending or name in names}
    changeable = _CHANGEABLE - {"split"} if recorded.group or recorded.time else _CHANGEABLE
    if recorded.pack:
        changeable = changeable | _CHOOSE_THE_TEXT
        if given.keys() & {"whole_documents", "text"}:
            inherited = {name: value for name, value in inherited.items() if name not in _CHOOSE_THE_TEXT}
    if recorded.chat_features and given.keys() & {"chat", "prompt"}:
        changeable, inherited = changeable | {"text"}, inherited | {"chat": (), "prompt": None, "text": ()}
    for name, value in given.items():
        if name not in changeable and value != inherited.get(name, value):
            raise UsageError(
                f"The dataset was made with {Options.spelled(name, inherited[name])}, and this job has "
                f"{Options.spelled(name, value)}. Leave out {option(name)}."
            )
    if appending and recorded.window:
        raise UsageError(
            f"The windows of new rows would need the rows before them, so {option('window')} takes no appends. Give "
            f"all the files, with {option('overwrite', True)} in place of {option('append', True)}."
        )
    inherited |= {name: getattr(recorded, name) for name in ("time", "group", "date_order") if recorded.window}
    if appending and "cluster" in (recorded.split_by, given.get("split_by")):
        raise UsageError(
            f"New rows could join clusters that are in different splits, so {option('split_by', 'cluster')} takes no "
            f"appends. Give all the files, with {option('overwrite', True)} in place of {option('append', True)}."
        )
    if not appending and request.options.split:
        inherited |= _inherited_splitting(recorded, given)
    merged = request.options.replace(**inherited | given)
    return merged.replace(vocab="given" if model.vocabulary else None, max_size=None, min_count=1)


def leaves_out_label(model: Manifest, request: Request) -> bool:
    """Rows that are only to be predicted may have anything in their label's column. A window needs the label's past."""
    return not request.append and request.options.drop == (model.label,) and "window" not in model.options


def _inherited_splitting(recorded: Options, given: dict[str, Any]) -> dict[str, Any]:
    """New data that is split will be trained on beside the dataset, so it is split in the same way, by default."""
    names = {"dedupe", *["near_dedupe", "similarity"] * (recorded.near_dedupe and given.get("split_by") != "cluster")}
    if all(given[name] == getattr(recorded, name) for name in given.keys() & WAYS_TO_SPLIT):
        names |= {"group", "time", "stratify", "date_order", "seed"}
        names |= {"split_by", "documents"} if recorded.split_by and not recorded.pack else set()
        names |= {"split_by", "similarity"} if recorded.split_by == "cluster" else set()
    return {name: getattr(recorded, name) for name in names}


def _given(request: Request) -> dict[str, Any]:
    return request.options.non_defaults() | {name: getattr(request.options, name) for name in request.explicit}


def note_on_inherited(options: Options, request: Request) -> str | None:
    """Tell the user how an append's files are read, or how the rows of a dataset that is like another are divided."""
    taken = {name: value for name, value in options.non_defaults().items() if name not in _given(request)}
    if request.append:
        names, what = _READING_OPTIONS, "files are read"
    else:
        names, what = [*WAYS_TO_SPLIT, "dedupe", "near_dedupe"] if options.split else [], "rows are split"
    spelled = [Options.spelled(name, taken[name]) for name in names if name in taken]
    return f"As when the dataset was made, the {what} with {' '.join(spelled)}." if spelled else None


def schema_of(model: Manifest) -> Schema:
    return Schema.model_validate(model.options["schema"])


def inherit(plan: DatasetPlan, model: Dataset, request: Request, is_exported: bool) -> DatasetPlan:
    """Give a plan the dataset's schema, vocabulary, embeddings, categories and transform.

    Args:
        is_exported: Whether the rows come from a dataset, and not from raw files.
    """
    schema = carrying.schema_for_rows_of(model) if is_exported else schema_of(model.manifest)
    if leaves_out_label(model.manifest, request):
        schema = Schema(features={name: spec for name, spec in schema.features.items() if name != schema.label})
    stored, given = model.manifest.vocabulary, plan.vocabulary
    kept = load_vocabulary(model) if stored else None
    if given and (kept is None or _rules_of(given) != _rules_of(kept)):
        raise UsageError(
            f"{request.vocab_file} is not the vocabulary that the dataset has. Leave out {option('vocab')}."
        )
    plan = with_embeddings(plan, model)
    boundaries = _boundaries(plan, model)
    ours, theirs = plan.options, Options.recorded_in(model.manifest)
    shares_rows = boundaries or (ours.dedupe and theirs.dedupe) or (ours.near_dedupe and theirs.near_dedupe)
    return dataclasses.replace(
        plan,
        like=Dataset(storage.absolute(model.folder), model.manifest) if shares_rows and not plan.base else None,
        boundaries=boundaries,
        vocabulary=kept,
        categories=load_categories(model),
        schema=schema if is_exported else _with_text_column(schema, plan, request),
        id_columns=carrying.id_columns_of(model) if is_exported else {},
        transform=None if is_exported else _checked_transform(plan, model),
        is_inherited=True,
        label_is_optional=not plan.base,
        train_classes=None if plan.base else figures.train_classes(model.manifest),
    )


def with_embeddings(plan: DatasetPlan, model: Dataset) -> DatasetPlan:
    stored = model.manifest.vocabulary
    if not (stored and stored.embeddings) or plan.base or plan.embeddings:
        return plan
    checksums.read_checked(model, stored.embeddings)  # Otherwise its copy would get a checksum that hides damage.
    matrix = single_file(model.path(stored.embeddings))
    return dataclasses.replace(plan, embeddings=matrix, embeddings_found=stored.embeddings.found)


def _boundaries(plan: DatasetPlan, model: Dataset) -> Boundaries | None:
    """The dataset's boundaries, if the new rows are divided by the same column into the same splits."""
    ours, theirs = plan.options, Options.recorded_in(model.manifest)
    is_alike = (ours.group, ours.time) == (theirs.group, theirs.time) and (ours.time or ours.seed == theirs.seed)
    if not (is_alike and ours.split and theirs.split and (ours.group or ours.time)):
        return None
    names, earlier = list(ordered_shares(ours)), list(ordered_shares(theirs))
    if names != earlier and (ours.time or set(names) != set(earlier)):
        raise UsageError(
            f"{model.display_path} is divided by {quote(ours.group or ours.time)} into {listed(earlier)}, and new rows "
            f"join those splits. Name the same ones in {option('split')}, or draw the rows at random with "
            f"{option('split_by', 'row')}."
        )
    return boundaries_of(model, schema_of(model.manifest))


def _with_text_column(schema: Schema, plan: DatasetPlan, request: Request) -> Schema:
    """A packed dataset takes its text from any column, or from plain text. Only an append has its kept columns."""
    columns = request.options.text or [TEXT] * (plan.is_text and not plan.transform)
    if plan.options.chat_features:
        return _with_rendered_columns(schema, plan)
    if not plan.options.pack or schema.features[IDS].loss_mask:
        return schema
    texts = {column: schema.features[IDS].replace(column=column) for column in columns} or {IDS: schema.features[IDS]}
    return Schema(features=texts | {name: spec for name, spec in schema.features.items() if plan.base and name != IDS})


def _with_rendered_columns(schema: Schema, plan: DatasetPlan) -> Schema:
    names = [name for name, spec in schema.features.items() if spec.loss_mask]
    if set(names) != set(plan.options.chat_features):
        raise UsageError(
            f"The dataset has {'the conversations ' + listed(names) if names else 'no conversations'}, and this job "
            f"would make {listed(plan.options.chat_features)}. Prepare these rows as a dataset of their own."
        )
    rendered = {name: schema.features[name].replace(column=rendered_column(name)) for name in names}
    return schema.replace(
        features=rendered | {n: spec for n, spec in schema.features.items() if plan.base and n not in names}
    )


def check_template(plan: DatasetPlan, path: str | None) -> None:
    chat = plan.vocabulary and plan.vocabulary.chat
    if path and (not chat or chat_formats.template_of(single_file(path)) != chat.template):
        raise UsageError(f"{path} is not the template that the dataset has. Leave out {option('chat_template')}.")


def _rules_of(vocabulary: Vocabulary) -> object:
    """An earlier release listed two more tokens for some of the same tokenizer.json files."""
    return vocabulary.tokenizer_json or (vocabulary.tokens, vocabulary.tokenizer)


def _checked_transform(plan: DatasetPlan, model: Dataset) -> Transform | None:
    """New rows must go through the functions that the dataset's rows went through, with the same column types."""
    given, recorded, where = plan.transform, model.manifest.transform, model.display_path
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
