"""The pass that digests what rows depend on besides their input's bytes: the files that they name, and a transform.

A dataset stores these digests. A repeated command, or an append that is given an input again, succeeds only if it
finds the same ones.
"""

import collections
import json
from collections.abc import Iterable

import numpy as np

from shardwright.pipelines.build.infer import INFERRED
from shardwright.pipelines.build.plans import DatasetPlan
from shardwright.pipelines.build.row_hashes import hash_files
from shardwright.pipelines.build.source_rows import num_given_units, read_files
from shardwright.pipelines.build.transform.output import TRANSFORM, read_transformed, transformed_unit
from shardwright.pipelines.dataset import generations, history
from shardwright.pipelines.dataset.identify import APPENDED, IDENTITY, Appended, discard_stale_work, note_nothing_to_do
from shardwright.pipelines.engine.job import Artifact
from shardwright.pipelines.engine.step import Step
from shardwright.schemas import __version__
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.format import checksums
from shardwright.schemas.format.manifest import RELEASE, Dataset, Manifest
from shardwright.schemas.format.permutation import scramble

_Digests = dict[str, dict[int, str]]
"""For each kind of dependency, a digest for each input."""

NEW_DEPENDENCIES = Artifact("dependencies", _Digests)
"""Those of the inputs that the job adds, by their places among the dataset's inputs."""

_NAMED_FILES = "named files"


class CheckDependencies(Step[DatasetPlan, dict[int, int]]):
    """A receipt has, for each source, the sum of the hashes of the files that its rows name."""

    name, title, receipt_type = "dependencies", "Checking named files", dict[int, int]
    keeps_receipts = False

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return plan.may_name_files

    def _columns(self) -> list[str]:
        plan, specs = self.plan, INFERRED.load(self.job).schema.features.items()
        columns = [spec.columns(name)[0] for name, spec in specs if spec.media and plan.may_name_files]
        return [each for each in columns if plan.transform or each not in plan.media or plan.media[each].names_files]

    def num_tasks(self) -> int:
        return num_given_units(self.job) if self._columns() else 0

    def work(self, task: int) -> dict[int, int]:
        sums: dict[int, int] = collections.defaultdict(int)
        read = read_transformed if self.plan.transform else read_files
        for rows in read(self.job, task, self.plan.read_context(INFERRED.load(self.job).schema)):
            places = rows.locations(slice(None), rows.batch.positions)
            for number, column in enumerate(self._columns()):
                # With its line in the hash, a file that changes places with another is a change too.
                hashes = scramble(hash_files(rows, column, self.plan) + scramble(places.lines.clip(0), number), 0)
                for source in np.unique(places.sources).tolist():
                    sums[source] += int(hashes[places.sources == source].sum())
        return {source: total % (1 << 64) for source, total in sums.items()}

    def conclude(self) -> None:
        job, plan, identity = self.job, self.plan, IDENTITY.load(self.job)
        found = {_NAMED_FILES: _summed(self.receipts())}
        if plan.checks_transform:
            found[TRANSFORM] = _summed(transformed_unit(job, unit).digests for unit in range(num_given_units(job)))
        if self.num_tasks():
            discard_stale_work(job, self.name, [found[_NAMED_FILES]], kept_folders=(TRANSFORM,))
        appended = APPENDED.load(job) if plan.base else Appended()
        is_current = not identity.units
        if plan.base and identity.known_units:
            self._compare(plan.base, found, appended.known)
        elif identity.only_compares and (live := generations.live_manifest(plan.output)[1]):
            has_all = self._compare(live, found, {source: source for source in range(len(plan.sources))})
            is_current = has_all and live.options.get(RELEASE) == __version__  # Otherwise the shards are compared.
        if is_current:
            note_nothing_to_do(job)
            job.end()
            return
        numbered = {
            kind: {
                appended.new.get(source, source): each
                for source, each in digests.items()
                if source not in appended.known
            }
            for kind, digests in found.items()
        }
        NEW_DEPENDENCIES.save(job, {kind: digests for kind, digests in numbered.items() if digests})

    def _compare(self, manifest: Manifest, found: _Digests, numbers: dict[int, int]) -> bool:
        """Refuse digests that differ from the dataset's. Returns whether it had them all.

        Args:
            numbers: For each source that the dataset has, its place among the dataset's inputs.
        """
        dataset, has_all = Dataset(self.plan.output, manifest), True
        recorded: dict[tuple[str, int], str] = {}
        for file in history.job_files(manifest, history.DEPENDENCIES):
            for kind, digests in json.loads(checksums.read_checked(dataset, file)).items():
                recorded |= {(kind, int(number)): digest for number, digest in digests.items()}
        for kind in (TRANSFORM, _NAMED_FILES):
            for source in sorted(found.get(kind, {}).keys() & numbers.keys()):
                has_all &= (kind, numbers[source]) in recorded
                if recorded.get((kind, numbers[source]), found[kind][source]) != found[kind][source]:
                    raise self._stale_error(kind, self.plan.sources[source].shown)
        return has_all

    def _stale_error(self, kind: str, shown: str) -> ShardwrightError:
        plan, overwrite = self.plan, option("overwrite", True)
        remedy = (
            f"start again with {overwrite} in place of {option('append', True)}" if plan.base else f"pass {overwrite}"
        )
        if kind == _NAMED_FILES or plan.transform is None:
            return ShardwrightError(
                f"{shown}: a file that it names has changed since {plan.shown_output} was written. To store the "
                f"files as they are now, {remedy}."
            )
        return ShardwrightError(
            f"{shown}: the transform now makes other rows of it than {plan.shown_output} holds, so something that it "
            f"uses has changed. To store the new rows, {remedy}. If it is random, and the stored rows will do, pass "
            f"{option('transform_version', plan.transform.fingerprint)}."
        )


def _summed(parts: Iterable[dict[int, int]]) -> dict[int, str]:
    """Sums do not depend on how the sources were divided into units."""
    totals: dict[int, int] = collections.defaultdict(int)
    for part in parts:
        for source, total in part.items():
            totals[source] += total
    return {source: f"{total % (1 << 64):016x}" for source, total in sorted(totals.items())}
