"""The job that builds a vocabulary and writes it to a file."""

import dataclasses
from collections.abc import Callable

from shardwright.pipelines.build import planning
from shardwright.pipelines.build.infer import Infer, Observations
from shardwright.pipelines.build.row_plans import VocabularyPlan
from shardwright.pipelines.build.stage import Map, steps_of
from shardwright.pipelines.build.tokens import COUNTED, counting_step
from shardwright.pipelines.columns.inference import Inferred
from shardwright.pipelines.core.request import Request
from shardwright.pipelines.dataset.identify import Identify
from shardwright.pipelines.engine.step import FinalStep, Steps
from shardwright.pipelines.text import vocabulary_files
from shardwright.schemas.errors import UsageError, option
from shardwright.schemas.features.schema import Schema


def make_plan(request: Request, folder: Callable[[], str]) -> VocabularyPlan:
    options, label = request.options, request.options.label
    if options.tokenizer == "byte":
        raise UsageError(f"{option('tokenizer', 'byte')} needs no vocabulary. Pass it when you make the dataset.")
    if options.tokenizer == "bpe" and not vocabulary_files.is_tokenizer_json(request.output):
        raise UsageError(f"A BPE is written as a tokenizer.json. Give {option('output')} a name that ends in .json.")
    if options.tokenizer == "bpe" and not (label or options.skip_rows or request.transform):
        options = options.replace(whole_documents=True)  # Its tokens include line breaks.
    plan = planning.start_plan(VocabularyPlan, request, options, folder)
    return planning.finish_plan(plan, planning.declared_schema(plan, label, None), label)


class InferText(Infer):
    """Keeps only the features of tokens, since no other column can make a row bad here."""

    def inferred_from(self, seen: Observations) -> Inferred:
        result = super().inferred_from(seen)
        tokens = {name: result.schema.features[name] for name in result.schema.tokens}
        return dataclasses.replace(result, schema=Schema(features=tokens), notes=[])


class WriteVocabulary(FinalStep[VocabularyPlan]):
    def write_result(self) -> None:
        counted = COUNTED.load(self.job)
        if rejected := counted.row_counts.rejected:
            self.job.note(
                "vocabulary", [f"Passed over {rejected:,} bad rows. The first: {counted.row_counts.first_fault}."]
            )
        vocabulary_files.write_vocabulary(counted.vocabulary, self.plan.output)


def steps_for(request: Request) -> Steps:
    return (Identify, *steps_of(Map, request), InferText, counting_step(request.options), WriteVocabulary)
