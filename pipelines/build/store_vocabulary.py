"""The step that stages a new dataset's vocabulary and embeddings. Aligning a large file of vectors takes a while."""

import io

import numpy as np

from shardwright.pipelines.build.plans import DatasetPlan
from shardwright.pipelines.build.tokens import vocabulary_of
from shardwright.pipelines.dataset.vocabulary import stage_embeddings, stage_vocabulary
from shardwright.pipelines.engine.job import Artifact, Job
from shardwright.pipelines.engine.step import Step
from shardwright.pipelines.text import embeddings
from shardwright.schemas.format.manifest import StoredVocabulary
from shardwright.schemas.io import storage

_STAGED = Artifact("staged-vocabulary", StoredVocabulary)


def _has_new_vocabulary(plan: DatasetPlan) -> bool:
    return plan.options.vocab is not None and not plan.base


def staged_vocabulary(job: Job[DatasetPlan]) -> StoredVocabulary | None:
    return _STAGED.load(job) if _has_new_vocabulary(job.plan) else None


class StoreVocabulary(Step[DatasetPlan, StoredVocabulary]):
    name, title, receipt_type = "assets", "Storing the vocabulary", StoredVocabulary

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return _has_new_vocabulary(plan)

    def num_tasks(self) -> int:
        return int(self.may_have_tasks(self.plan))

    def work(self, task: int) -> StoredVocabulary:
        vocabulary, source, found = vocabulary_of(self.job), self.plan.embeddings, self.plan.embeddings_found
        assert vocabulary is not None
        stored = stage_vocabulary(self.job, vocabulary)
        if source is None:
            return stored
        if found is None:
            matrix, found = embeddings.align(source, vocabulary)
        else:
            matrix = np.load(io.BytesIO(storage.read(source.path)), allow_pickle=False)
        return stored.replace(embeddings=stage_embeddings(self.job, matrix, found))

    def conclude(self) -> None:
        for stored in self.receipts():
            _STAGED.save(self.job, stored)
