"""Recognizing a version 1 dataset that the same command made, though its files are now read differently."""

from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.schema import Schema
from shardwright.pipelines.dataset.plans import InputPlan
from shardwright.pipelines.readers.guessing import left_out
from shardwright.schemas.format import naming
from shardwright.schemas.format.manifest import Input, Manifest


def is_same_command(live: Manifest, inputs: list[Input], plan: InputPlan) -> bool:
    """The generation differs where files are now left out, paths give columns, or a tokenizer has fewer ids."""
    reads_differently = plan.notes or (plan.vocabulary and plan.vocabulary.tokenizer_json)
    if live.format_version > 1 or not reads_differently or Options.recorded_in(live) != plan.options:
        return False
    if plan.schema and not _is_completed_by(
        plan.schema, Schema.model_validate(live.options.get("schema", plan.schema))
    ):
        return False
    splits = {entry.digest: entry.split for entry in inputs}
    kept = [entry for entry in live.inputs if entry.digest in splits or not left_out.is_left_out(entry.name)]
    # Files whose names now give their split went to train then.
    has_same_splits = all(entry.split in (splits.get(entry.digest), naming.TRAIN) for entry in kept)
    return has_same_splits and {entry.digest for entry in kept} == splits.keys()


def _is_completed_by(declared: Schema, complete: Schema) -> bool:
    return declared.features.keys() == complete.features.keys() and all(
        spec.model_dump(exclude_none=True).items() <= complete.features[name].model_dump().items()
        for name, spec in declared.features.items()
    )
