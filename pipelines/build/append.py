"""Finding which inputs are new to a dataset that is appended to."""

import dataclasses
from collections.abc import Container

from shardwright.pipelines.build.earlier_inputs import Additions, EarlierInputs
from shardwright.pipelines.build.grown_folders import new_files
from shardwright.pipelines.build.row_plans import DatasetPlan
from shardwright.pipelines.core.sources import Partition, Source, add_range
from shardwright.pipelines.dataset import output_folder
from shardwright.pipelines.dataset.identify import APPENDED, Appended, IdentifyDataset, Identity, note_nothing_to_do
from shardwright.pipelines.dataset.inputs import all_inputs
from shardwright.pipelines.readers import xlsx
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
        plan = self.plan
        if (base := plan.base) is None:
            return super().remaining_work(identity)
        earlier = all_inputs(dataset := Dataset(plan.output, base))
        if plan.sources[0].listing:
            found = new_files(plan, self.listings, dataset, earlier)
        else:
            found = self._new_sources(identity, earlier, base)
        self.job.note("append", _abridged(found.notes))
        # The rows of a known input are read again only if they depend on more than its bytes.
        rechecks = (plan.checks_transform or plan.may_name_files) and output_folder.job_files(
            base, output_folder.DEPENDENCIES
        )
        if not (found.new or rechecks):
            note_nothing_to_do(self.job)
            return None
        if found.new and base.format_version == 1 and base.vocabulary and base.vocabulary.tokenizer_json:
            self.job.note("tokenizer", [_OLDER_TOKENIZING])
        APPENDED.save(self.job, _places_of(found, earlier))
        known = {(entry.role, entry.digest) for entry in earlier}
        others = [each for each in identity.inputs if each.role != "data" and (each.role, each.digest) not in known]
        return dataclasses.replace(
            identity,
            fingerprint=base.generation,
            inputs=[*earlier, *found.new.values(), *others],
            partitions=found.partitions,
            known_partitions=found.known_partitions if rechecks else [],
            replaces=output_folder.live_manifest(plan.output)[0],
        )

    def _new_sources(self, identity: Identity, earlier: list[Input], base: Manifest) -> Additions:
        inputs = identity.inputs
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
        xlsx.check_no_other_sheets([files[index][0] for index in same], self.plan.options, base)
        new, notes = {}, []
        for index, (source, entry) in enumerate(files):
            if index in same:
                notes.append(
                    f"{source.display_path} is in the dataset already, as {same[index].name}, and is not added again."
                )
                continue
            new[index] = entry
            if self.plan.checks_overlap:
                known.check_not_grown(source, entry)
            if not source.is_staged and known.replaced_by(source, entry):
                notes.append(
                    f"{source.display_path} is added beside an earlier input of the same name and other contents."
                )
        held = {index: [old] for index, old in same.items()}
        return Additions(new, _only(new, identity.partitions), held, _only(same, identity.partitions), notes)


def _abridged(notes: list[str]) -> list[str]:
    shown = _MAX_NOTES // 2
    return notes if len(notes) < _MAX_NOTES else [*notes[:shown], f"...and {len(notes) - shown:,} more like it."]


def _places_of(found: Additions, earlier: list[Input]) -> Appended:
    places, digests = {id(entry): place for place, entry in enumerate(earlier)}, {entry.digest for entry in earlier}
    return Appended(
        known={source: [places[id(entry)] for entry in entries] for source, entries in found.known.items()},
        new={source: place for place, source in enumerate(found.new, len(earlier))},
        copies={source for source, entry in found.new.items() if entry.digest in digests},
        has_all_inputs=sum(map(len, found.known.values())) == sum(entry.role == "data" for entry in earlier),
    )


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
        raise splits.two_rules_error(new.display_path, new.split, name)


def _only(sources: Container[int], partitions: list[Partition]) -> list[Partition]:
    """The parts of the partitions that read some of the sources."""
    kept: list[Partition] = [[] for _ in partitions]
    for partition, own in zip(partitions, kept, strict=True):
        for part in (part for file_range in partition for part in file_range.by_file() if part.source in sources):
            add_range(own, part)
    return list(filter(None, kept))
