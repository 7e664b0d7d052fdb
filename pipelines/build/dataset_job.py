"""The job that builds a dataset from raw rows."""

import dataclasses
from collections.abc import Callable

from shardwright.pipelines.build import carrying, inheritance, planning
from shardwright.pipelines.build.append import IdentifyNewInputs
from shardwright.pipelines.build.categories import CountCategories
from shardwright.pipelines.build.count import Count
from shardwright.pipelines.build.dependencies import CheckDependencies
from shardwright.pipelines.build.one_pass import InferInOnePass
from shardwright.pipelines.build.overlap import SampleEarlierRows
from shardwright.pipelines.build.row_plans import DatasetPlan
from shardwright.pipelines.build.stage import Encoding, Map, Selection, files_of, steps_of
from shardwright.pipelines.build.time_reading import SettleTimes
from shardwright.pipelines.build.tokens import StoreVocabulary, counting_step
from shardwright.pipelines.build.write import Write
from shardwright.pipelines.core import digests
from shardwright.pipelines.core.request import Request
from shardwright.pipelines.core.results import Progress, ProgressCallback
from shardwright.pipelines.dataset.commit import Publish
from shardwright.pipelines.engine.step import Steps
from shardwright.pipelines.readers import datasets
from shardwright.pipelines.readers.finding import single_file
from shardwright.pipelines.text import chat_formats, embeddings, vocabulary_files
from shardwright.pipelines.text.model_files import ModelFiles
from shardwright.schemas.errors import UsageError, option
from shardwright.schemas.format import naming
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io import storage
from shardwright.schemas.text.huggingface import tokenizers_library


def steps_for(request: Request) -> Steps:
    may_inherit = request.append or request.like
    return (
        IdentifyNewInputs,
        *steps_of(Map, request),
        InferInOnePass,
        CheckDependencies,
        *((SettleTimes,) if request.options.time or may_inherit else ()),
        *steps_of(Selection, request),
        Count,
        counting_step(request.options),
        CountCategories,
        StoreVocabulary,
        *steps_of(Encoding, request),
        *((SampleEarlierRows,) if request.append else ()),
        Write,
        Publish,
    )


def make_plan(request: Request, report: ProgressCallback, folder: Callable[[], str] | None = None) -> DatasetPlan:
    """`folder` gives the folder for the unpacked copies of archives."""
    base = _base(request)
    model = base or (Dataset.open(request.like) if request.like else None)
    options = inheritance.options_of(model.manifest, request, appending=base is not None) if model else request.options
    options = options if model else vocabulary_files.with_default_special_tokens(request)
    known = inheritance.schema_of(model.manifest) if model else None
    origin = None if model or request.schema or options.chat_features else datasets.first_dataset(request)
    is_exported = model is not None and carrying.are_rows_of(model, request)
    if origin:
        options = carrying.options_for(origin, options, request)
    elif model and is_exported:
        options = carrying.for_table(options, model, request)
    options = planning.with_chat_defaults(options, request)
    if model and (note := inheritance.note_on_inherited(options, request)):
        report(Progress(note))
    plan = dataclasses.replace(
        planning.start_plan(DatasetPlan, request, options, folder, known),
        base=base.manifest if base else None,
        overwrite=request.overwrite,
        allow_overlap=request.allow_overlap,
        embeddings=single_file(request.embeddings) if request.embeddings and not base else None,
    )
    if plan.embeddings and not options.vocab:
        raise UsageError(
            f"{option('embeddings')} are aligned to a vocabulary. Add {option('vocab', 'auto')}, or "
            f"{option('vocab', 'FILE')}."
        )
    if plan.embeddings:
        embeddings.check_is_not_a_model(plan.embeddings)
    # A script may make the same call each time, and only the first one creates the dataset.
    for name in (name for name in ("schema", "embeddings") if base and getattr(request, name)):
        report(Progress(f"The dataset keeps the {name} that it has, so {option(name)} is not used."))
    if request.vocab_file:
        plan = _with_given_vocabulary(plan, request.vocab_file, request.chat_template, is_new=model is None)
    elif options.vocab == "auto" and options.tokenizer == "byte":
        plan = dataclasses.replace(plan, vocabulary=vocabulary_files.byte_vocabulary(options))
    elif options.tokenizer == "bpe":
        tokenizers_library()  # If it is missing, say so before the text is counted.
    label = planning.label_column(plan)
    if model:
        plan = inheritance.inherit(plan, model, request, is_exported)
        inheritance.check_template(plan, request.chat_template)
        label = None if inheritance.leaves_out_label(model.manifest, request) else label
    elif origin:
        plan = carrying.carry(plan, origin, request)
        plan = plan if request.options.vocab or not options.vocab else inheritance.with_embeddings(plan, origin)
        label = label or (plan.carried.label if plan.carried else None)
    schema = plan.schema if model else planning.declared_schema(plan, label, request.schema)
    plan = dataclasses.replace(plan, stage_files=files_of(request, plan, folder))
    return planning.finish_plan(plan, schema, label)


def _with_given_vocabulary(plan: DatasetPlan, location: str, template: str | None, is_new: bool) -> DatasetPlan:
    """Unless the dataset is new, the vocabulary is only compared with the one that it has."""
    options, notes = plan.options, plan.notes
    files = ModelFiles.at(location, with_settings=is_new and bool(options.chat_features))
    vocabulary = vocabulary_files.read_vocabulary(files.vocabulary, options)
    if not is_new:
        return dataclasses.replace(plan, vocabulary=vocabulary)
    vocabulary_files.check_fits_tokenizer(vocabulary, options, files.vocabulary.display_path)
    if options.chat_features:
        vocabulary, more = chat_formats.with_chat_format(
            vocabulary, files, single_file(template) if template else None, options
        )
        notes = [*notes, *more]
    described = [*plan.launcher_inputs, digests.describe(files.vocabulary, "vocab")]
    return dataclasses.replace(plan, vocabulary=vocabulary, launcher_inputs=described, notes=notes)


def _base(request: Request) -> Dataset | None:
    """The dataset to append to, if there is one yet."""
    if request.like and request.schema:
        raise UsageError(f"{option('like')} and {option('schema')} both give the features. Choose one.")
    if request.append and (request.overwrite or request.like):
        raise UsageError(
            f"{option('append')} adds to a dataset as it is, so it goes with neither {option('overwrite')} nor "
            f"{option('like')}."
        )
    exists = request.append and storage.exists(storage.join(request.output, naming.MANIFEST))
    return Dataset.open(request.output) if exists else None
