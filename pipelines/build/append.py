"""Finding which inputs are new to a dataset that is appended to."""

import dataclasses

from shardwright.pipelines.build.plans import DatasetPlan
from shardwright.pipelines.core import digests
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.dataset import generations
from shardwright.pipelines.dataset.identify import IdentifyDataset, Identity
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.format.manifest import Input, Manifest

_MAX_NOTES = 10


class IdentifyNewInputs(IdentifyDataset[DatasetPlan]):
    """For an append, this leaves out the inputs that the dataset already has."""

    def work_facts(self) -> list[object]:
        return [*super().work_facts(), self.plan.base and self.plan.base.to_json().decode()]

    def remaining_work(self, identity: Identity) -> Identity | None:
        if (base := self.plan.base) is None:
            return super().remaining_work(identity)
        if not (new := self._new_sources(identity, base)):
            self.note_nothing_to_do()
            return None
        others = [entry for entry in identity.inputs if entry.role != "data" and entry not in base.inputs]
        kept = ([part for part in unit if part.source in new] for unit in identity.units)
        return dataclasses.replace(
            identity,
            generation=base.generation,
            inputs=[*base.inputs, *(identity.inputs[number] for number in sorted(new)), *others],
            units=[unit for unit in kept if unit],
            replaces=generations.live_manifest(self.plan.output)[0],
        )

    def _new_sources(self, identity: Identity, base: Manifest) -> set[int]:
        known = {entry.digest: entry for entry in base.inputs if entry.role == "data"}
        by_name = {entry.name: entry for entry in known.values()}
        new, notes = set(), []
        for number, (source, entry) in enumerate(zip(self.plan.sources, identity.inputs, strict=False)):
            if (same := known.setdefault(entry.digest, entry)) is not entry:
                notes.append(f"{source.shown} is in the dataset already, as {same.name}, and is not added again.")
                continue
            if old := by_name.get(entry.name):
                _check_not_grown(source, old)
                notes.append(f"{source.shown} is added beside an earlier input of the same name and other contents.")
            new.add(number)
        if len(notes) >= _MAX_NOTES:
            notes[_MAX_NOTES // 2 :] = [f"...and {len(notes) - _MAX_NOTES // 2:,} more like it."]
        self.job.note("append", notes)
        return new


def _check_not_grown(source: Source, old: Input) -> None:
    start = source.replace(num_bytes=old.num_bytes)
    if 0 < old.num_bytes < source.num_bytes and digests.digest_of(start) == old.digest:
        raise ShardwrightError(
            f"{source.shown}: its first {old.num_bytes:,} bytes are in the dataset already, and would be added "
            f"twice. Put the new rows in a file of their own, or start again with {option('overwrite', True)}."
        )
