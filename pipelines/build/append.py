"""Finding which inputs are new to a dataset that is appended to."""

import dataclasses
import functools

from shardwright.pipelines.build.earlier_inputs import EarlierInputs, grown_folder_error
from shardwright.pipelines.build.plans import DatasetPlan
from shardwright.pipelines.core.sources import WorkUnit, add_range
from shardwright.pipelines.dataset import generations, history
from shardwright.pipelines.dataset.identify import APPENDED, Appended, IdentifyDataset, Identity, note_nothing_to_do
from shardwright.pipelines.dataset.inputs import all_inputs
from shardwright.pipelines.readers import xlsx
from shardwright.schemas.format.manifest import Dataset, Input, Manifest

_MAX_NOTES = 10
_OLDER_TOKENIZING = (
    "An earlier release wrote the first rows. It cut off special tokens when it truncated, and stored the padding "
    "token as unknown. The new rows have the tokenizer's own ids. To make all rows alike, build the dataset again."
)


class IdentifyNewInputs(IdentifyDataset[DatasetPlan]):
    """For an append, this leaves out the inputs that the dataset already has."""

    def work_facts(self) -> list[object]:
        return [*super().work_facts(), self.plan.base and self.plan.base.to_json().decode()]

    def earlier_first_files(self) -> set[str | None]:
        base = self.plan.base
        return (
            {entry.first_rows for entry in all_inputs(Dataset(self.plan.output, base)) if entry.num_files}
            if base
            else set()
        )

    def remaining_work(self, identity: Identity) -> Identity | None:
        if (base := self.plan.base) is None:
            return super().remaining_work(identity)
        earlier = all_inputs(Dataset(self.plan.output, base))
        new = self._new_sources(identity.inputs, earlier, base)
        known_units = (
            list(
                filter(
                    None, map(functools.partial(_only, set(range(len(self.plan.sources))) - set(new)), identity.units)
                )
            )
            if history.job_files(base, history.DEPENDENCIES)
            and (self.plan.checks_transform or self.plan.may_name_files)
            else []
        )
        if not new and not known_units:
            note_nothing_to_do(self.job)
            return None
        if base.format_version == 1 and base.vocabulary and base.vocabulary.tokenizer_json:
            self.job.note("tokenizer", [_OLDER_TOKENIZING])
        known = {(entry.role, entry.digest) for entry in earlier}
        others = [each for each in identity.inputs if each.role != "data" and (each.role, each.digest) not in known]
        return dataclasses.replace(
            identity,
            generation=base.generation,
            inputs=[*earlier, *(identity.inputs[index] for index in new), *others],
            units=list(filter(None, map(functools.partial(_only, set(new)), identity.units))),
            known_units=known_units,
            replaces=generations.live_manifest(self.plan.output)[0],
        )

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
        notes = []
        xlsx.check_no_other_sheets([files[index][0] for index in same], self.plan.options, base)
        for index, (source, entry) in enumerate(files):
            if index in same:
                notes.append(
                    f"{source.shown} is in the dataset already, as {same[index].name}, and is not added again."
                )
            elif source.listing and (repeated := self.listings[source.path].repeated):
                raise grown_folder_error(source, repeated)
            elif not source.listing and (
                (self.plan.checks_overlap and known.check_not_grown(source, entry)) or known.replaced_by(source, entry)
            ):
                notes.append(f"{source.shown} is added beside an earlier input of the same name and other contents.")
        if len(notes) >= _MAX_NOTES:
            notes[_MAX_NOTES // 2 :] = [f"...and {len(notes) - _MAX_NOTES // 2:,} more like it."]
        self.job.note("append", notes)
        new = [index for index in range(len(files)) if index not in same]
        places = {id(e): n for n, e in enumerate(earlier)}
        ds = {e.digest for e in earlier}
        APPENDED.save(
            self.job,
            Appended(
                {i: places[id(o)] for i, o in same.items()},
                {i: len(earlier) + n for n, i in enumerate(new)},
                {i for i in new if inputs[i].digest in ds},
            ),
        )
        return new


def _only(wanted: set[int], unit: WorkUnit) -> WorkUnit:
    kept: WorkUnit = []
    for part in (part for file_range in unit for part in file_range.by_file() if part.source in wanted):
        add_range(kept, part)
    return kept
