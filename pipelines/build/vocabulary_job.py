"""The job that builds a vocabulary and writes it to a file."""

import dataclasses
from collections.abc import Callable

from shardwright.pipelines.build import planning
from shardwright.pipelines.build.infer import Infer
from shardwright.pipelines.build.plans import VocabularyPlan
from shardwright.pipelines.build.tokens import COUNTED, CountTokens
from shardwright.pipelines.build.transform.step import TRANSFORM_STEPS
from shardwright.pipelines.columns.inference import Inferred
from shardwright.pipelines.core.request import Request
from shardwright.pipelines.core.schema import Schema
from shardwright.pipelines.dataset.identify import Identify
from shardwright.pipelines.engine.step import FinalStep, Steps
from shardwright.pipelines.text import vocabulary_files


def make_plan(request: Request, folder: Callable[[], str]) -> VocabularyPlan:
    plan = planning.start_plan(VocabularyPlan, request, request.options, folder)
    label = request.options.label
    return planning.finish_plan(plan, planning.declared_schema(plan, label, None), label)


class InferText(Infer):
    """Keeps only the features of tokens, since no other column can make a row bad here."""

    def revised(self, result: Inferred) -> Inferred:
        tokens = {name: spec for name, spec in result.schema.features.items() if spec.tokens}
        return dataclasses.replace(result, schema=Schema(features=tokens), notes=[])


class WriteVocabulary(FinalStep[VocabularyPlan]):
    def write_result(self) -> None:
        counted = COUNTED.load(self.job)
        if rejected := counted.ledger.rejected:
            self.job.note(
                "vocabulary", [f"Passed over {rejected:,} bad rows. The first: {counted.ledger.first_fault}."]
            )
        vocabulary_files.write_vocabulary(counted.vocabulary, self.plan.output)


def steps_for(request: Request) -> Steps:
    return (Identify, *(TRANSFORM_STEPS if request.transform else ()), InferText, CountTokens, WriteVocabulary)
