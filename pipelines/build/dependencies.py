"""The pass that digests what rows depend on besides their input's bytes: the files that they name, and a transform.

A dataset stores these digests. A repeated command, or an append that is given an input again, succeeds only if it
finds the same ones.
"""

import collections
import json

import numpy as np

from shardwright.pipelines.build.infer import INFERRED
from shardwright.pipelines.build.row_hashes import hash_files
from shardwright.pipelines.build.row_plans import DatasetPlan
from shardwright.pipelines.build.source_rows import num_given_partitions, read_files
from shardwright.pipelines.build.stages.transform import TRANSFORM, read_transformed, transformed_partition
from shardwright.pipelines.dataset import output_folder
from shardwright.pipelines.dataset.identify import APPENDED, IDENTITY, discard_stale_work, note_nothing_to_do
from shardwright.pipelines.engine.job import Artifact
from shardwright.pipelines.engine.step import Step
from shardwright.schemas import __version__
from shardwright.schemas.columns import nesting
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.features.registry import holds_files
from shardwright.schemas.format import checksums
from shardwright.schemas.format.manifest import RELEASE, Dataset, Manifest
from shardwright.schemas.format.permutation import scramble
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.hashing import hash_spans

_Sums = dict[int, int]
"""For each source, a sum of hashes. A sum does not depend on how the source was divided among partitions or jobs."""
_MODULUS = 1 << 64
_NAMED_FILES = "named files"

NEW_DEPENDENCIES = Artifact("dependencies", dict[str, dict[int, str]])
"""For each kind of dependency, the digest of each input that the job adds, by its place among the dataset's inputs."""


class CheckDependencies(Step[DatasetPlan, _Sums]):
    """Its tasks hash the named files. The transform's step has hashed that one's rows."""

    name, title, result_type = "dependencies", "Checking named files", _Sums
    keeps_results = False

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return plan.may_name_files

    def _columns(self) -> list[str]:
        plan, specs = self.plan, INFERRED.load(self.job).schema.features.items()
        columns = [spec.columns(name)[0] for name, spec in specs if holds_files(spec) and plan.may_name_files]
        return [each for each in columns if plan.transform or each not in plan.media or plan.media[each].names_files]

    def num_tasks(self) -> int:
        return num_given_partitions(self.job) if self._columns() else 0

    def work(self, task: int) -> _Sums:
        sums: _Sums = collections.defaultdict(int)
        read = read_transformed if self.plan.transform else read_files
        for rows in read(self.job, task, self.plan.read_context(INFERRED.load(self.job).schema)):
            sources = rows.locations(slice(None), rows.batch.positions).sources
            for column in self._columns():
                names = nesting.flatten(rows.column(column), untyped=False)
                if nesting.is_text(names.leaves) and not names.depth:
                    # With its name in the hash, a file that changes places with another is a change too.
                    hashes = hash_spans(*buffers.string_buffers(names.leaves.fill_null("")))
                    hashes = scramble(hashes + hash_files(rows, column, self.plan), 0)
                    for source in np.unique(sources).tolist():
                        sums[source] += int(hashes[sources == source].sum())
        return {source: total % _MODULUS for source, total in sums.items()}

    def finalize(self) -> None:
        job, plan, identity = self.job, self.plan, IDENTITY.load(self.job)
        by_partition = {_NAMED_FILES: list(self.task_results())}
        if plan.checks_transform:
            by_partition[TRANSFORM] = [
                transformed_partition(job, partition).digests for partition in range(num_given_partitions(job))
            ]
        new = {kind: _summed(partitions[: len(identity.partitions)]) for kind, partitions in by_partition.items()}
        if self.num_tasks():
            discard_stale_work(job, self.name, [new[_NAMED_FILES]], kept_folders=(TRANSFORM,))
        is_current = not identity.partitions
        if plan.base and identity.known_partitions:
            known = {kind: _summed(partitions[len(identity.partitions) :]) for kind, partitions in by_partition.items()}
            self._compare(plan.base, known, APPENDED.load(job).known)
        elif identity.only_compares and (live := output_folder.live_manifest(plan.output)[1]):
            has_all = self._compare(live, new, {source: [source] for source in range(len(plan.sources))})
            is_current = has_all and live.options.get(RELEASE) == __version__  # Otherwise the shards are compared.
        if is_current:
            note_nothing_to_do(job)
            job.end()
            return
        places = APPENDED.load(job).new if plan.base else range(len(plan.sources))
        stored = {
            kind: {places[source]: f"{n:016x}" for source, n in sums.items()} for kind, sums in new.items() if sums
        }
        NEW_DEPENDENCIES.save(job, stored)

    def _compare(self, manifest: Manifest, found: dict[str, _Sums], places: dict[int, list[int]]) -> bool:
        """Refuse digests that differ from the dataset's. Returns whether it had them all.

        Args:
            places: For each source, the places of the dataset's inputs that it holds.
        """
        dataset, has_all = Dataset(self.plan.output, manifest), True
        recorded: dict[tuple[str, int], int] = {}
        for file in output_folder.job_files(manifest, output_folder.DEPENDENCIES):
            for kind, digests in json.loads(checksums.read_checked(dataset, file)).items():
                recorded |= {(kind, int(place)): int(digest, 16) for place, digest in digests.items()}
        for kind in (TRANSFORM, _NAMED_FILES):
            for source, total in found.get(kind, {}).items():
                if not all((kind, place) in recorded for place in places[source]):
                    has_all = False
                elif sum(recorded[kind, place] for place in places[source]) % _MODULUS != total:
                    raise self._stale_error(kind, self.plan.sources[source].display_path)
        return has_all

    def _stale_error(self, kind: str, display_path: str) -> ShardwrightError:
        plan, overwrite = self.plan, option("overwrite", True)
        remedy = (
            f"start again with {overwrite} in place of {option('append', True)}" if plan.base else f"pass {overwrite}"
        )
        if kind == _NAMED_FILES or plan.transform is None:
            return ShardwrightError(
                f"{display_path}: a file that it names has changed since {plan.display_output} was written. To store "
                f"the files as they are now, {remedy}."
            )
        return ShardwrightError(
            f"{display_path}: the transform now makes other rows of it than {plan.display_output} holds, so something "
            f"that it uses has changed. To store the new rows, {remedy}. If it is random, and the stored rows will do, "
            f"pass {option('transform_version', plan.transform.fingerprint)}."
        )


def _summed(partitions: list[_Sums]) -> _Sums:
    totals = collections.Counter[int]()
    for partition in partitions:
        totals.update(partition)
    return {source: total % _MODULUS for source, total in sorted(totals.items())}
