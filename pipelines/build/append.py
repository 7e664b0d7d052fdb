"""Finding which inputs are new to a dataset that is appended to."""

import dataclasses
import functools

from shardwright.pipelines.build.earlier_inputs import EarlierInputs
from shardwright.pipelines.build.grown_folders import new_files
from shardwright.pipelines.build.plans import DatasetPlan
from shardwright.pipelines.core.sources import Source, WorkUnit, add_range
from shardwright.pipelines.dataset import generations
from shardwright.pipelines.dataset.identify import IdentifyDataset, Identity
from shardwright.pipelines.dataset.inputs import all_inputs
from shardwright.pipelines.readers.guessing import splits
from shardwright.schemas.format.manifest import Dataset, Input, Manifest
from shardwright.schemas.format.naming import TRAIN

_MAX_NOTES = 10
_OLDER_TOKENIZING = (
    "An earlier release wrote the first rows. It cut off special tokens when it truncated, and stored the padding "
    "token as unknown. The new rows have the tokenizer's own ids. To make all rows alike, build the dataset again."
)


class IdentifyNewInputs(IdentifyDataset[DatasetPlan]):
    """For an append, this leaves out the inputs that the dataset already has."""

    def work_facts(self) -> list[object]:
        return [*super().work_facts(), self.plan.base and self.plan.base.to_json().decode()]

    def compares_listed_files(self) -> bool:
        return self.plan.base is not None

    def remaining_work(self, identity: Identity) -> Identity | None:
        if (base := self.plan.base) is None:
            return super().remaining_work(identity)
        earlier = all_inputs(Dataset(self.plan.output, base))
        added, units = self._new_work(identity, earlier, base)
        if not added:
            self.note_nothing_to_do(base)
            return None
        if base.format_version == 1 and base.vocabulary and base.vocabulary.tokenizer_json:
            self.job.note("tokenizer", [_OLDER_TOKENIZING])
        known = {(entry.role, entry.digest) for entry in earlier}
        others = [each for each in identity.inputs if each.role != "data" and (each.role, each.digest) not in known]
        return dataclasses.replace(
            identity,
            generation=base.generation,
            inputs=[*earlier, *added, *others],
            units=units,
            replaces=generations.live_manifest(self.plan.output)[0],
        )

    def _new_work(self, identity: Identity, earlier: list[Input], base: Manifest) -> tuple[list[Input], list[WorkUnit]]:
        """The manifest's entries for what is new, and the units that read it."""
        if self.plan.sources[0].listing:
            found = new_files(self.plan, self.listings, Dataset(self.plan.output, base), earlier)
            self.job.note("append", found.notes)
            return found.inputs, found.units
        new = self._new_sources(identity.inputs, earlier, base)
        units = filter(None, map(functools.partial(_only, set(new)), identity.units))
        return [identity.inputs[index] for index in new], list(units)

    def _new_sources(self, inputs: list[Input], earlier: list[Input], base: Manifest) -> list[int]:
        known = EarlierInputs(earlier, base, self.plan.options)
        known.check_none_superseded(self.plan.superseded)
        files = list(zip(self.plan.sources, inputs, strict=False))
        labels = (entry.digest for entry in inputs if entry.role == "labels")
        known_labels = {entry.digest for entry in earlier if entry.role == "labels"}
        # The same rows with another file of labels are new rows.
        may_be_known = [not source.labels or next(labels) in known_labels for source, _ in files]
        same: dict[int, Input] = {}
        for claim in (known.claim_in_place, known.claim_moved):
            for index, file in enumerate(files):
                if may_be_known[index] and index not in same and (old := claim(*file)):
                    same[index] = old
        _check_one_rule_for_splits([source for source, _ in files], same, earlier)
        notes = []
        for index, (source, entry) in enumerate(files):
            if index in same:
                notes.append(
                    f"{source.shown} is in the dataset already, as {same[index].name}, and is not added again."
                )
            elif known.check_namesakes(source, entry):
                notes.append(f"{source.shown} is added beside an earlier input of the same name and other contents.")
        if len(notes) >= _MAX_NOTES:
            notes[_MAX_NOTES // 2 :] = [f"...and {len(notes) - _MAX_NOTES // 2:,} more like it."]
        self.job.note("append", notes)
        return [index for index in range(len(files)) if index not in same]


def _check_one_rule_for_splits(sources: list[Source], same: dict[int, Input], earlier: list[Input]) -> None:
    """Refuse to hold a new file out for its name, if the dataset has files with such names in train."""
    held_out = {
        index: source
        for index, source in enumerate(sources)
        if source.split != TRAIN and not (source.is_split_given or source.is_staged)
    }
    if not (new := next((source for index, source in held_out.items() if index not in same), None)):
        return
    known = (same[index].name for index in sorted(held_out.keys() & same.keys()) if same[index].split == TRAIN)
    if name := next(known, None) or splits.held_out_among([old.name for old in earlier if old.split == TRAIN]):
        raise splits.two_rules_error(new.shown, new.split, name)


def _only(wanted: set[int], unit: WorkUnit) -> WorkUnit:
    kept: WorkUnit = []
    for part in (part for file_range in unit for part in file_range.by_file() if part.source in wanted):
        add_range(kept, part)
    return kept
