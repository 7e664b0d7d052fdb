"""`prep report`: one self-contained HTML page. Each section is a method that yields its cards."""

import base64
import collections
import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from importlib import resources

import numpy as np

from shardwright.pipelines.core.results import Progress, ProgressCallback
from shardwright.pipelines.dataset import browsing, figures
from shardwright.pipelines.report import funnel, markup, sampling
from shardwright.pipelines.report.markup import Content, Html, card, faint, table, tag
from shardwright.pipelines.report.sampling import Sample
from shardwright.schemas.features.base import MISSING, DatasetView
from shardwright.schemas.features.files import Target
from shardwright.schemas.features.image import annotated
from shardwright.schemas.features.registry import of_type, type_of
from shardwright.schemas.format import mixture
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.statistics import EXACT_LENGTHS, Lengths
from shardwright.schemas.formatting import counted, size_text
from shardwright.schemas.io import storage
from shardwright.schemas.media.codecs import MediaError

_CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src data:"
"""A second defence, after escaping: the browser runs no script and fetches nothing."""
_MAX_FEATURES = 60
_MAX_CLASSES = 50
_MAX_COLUMNS = 12
_MAX_RANKED = 15
_NUM_SAMPLE_RECORDS, _NUM_PICTURES = 6, 12
_PERCENTILES = (50, 75, 90, 95, 99, 100)
_MIN_CURVE_POINTS = 16
_OF_A_MIXTURE = "This is a mixture. Figures count each record of its sources once, whatever the weights."


def write_report(
    dataset: Dataset, output: str, max_records: int | None, report: ProgressCallback, spell: Callable[[str], str]
) -> list[str]:
    """Write the page, and return its warnings.

    About `max_records` of each split are read. If it is None, the limits in `sampling` apply. `spell` turns the
    options in a warning into flags.
    """
    samples, title, is_mixture = {}, dataset.title, dataset.manifest.sources is not None
    dataset = mixture.joined(dataset, dataset.manifest.splits) if is_mixture else dataset
    for split in dataset.manifest.splits:
        report(Progress(f"Reading {split}"))
        samples[split] = sampling.take_sample(dataset, split, max_records)
    warnings = list(map(spell, sampling.find_concerns(dataset.manifest, samples)))
    storage.write(output, _Page(dataset, samples).render(title, warnings, is_mixture).encode())
    return warnings


def _section(title: str, cards: Iterable[Html], remark: str = "") -> Html | None:
    if not (shown := list(cards)):
        return None
    return tag("section", tag("h2", title), faint(remark) if remark else None, tag("div", shown, class_="cards"))


def _omission_note(shown: int, total: int, what: str) -> Html | None:
    return faint(f"{shown:,} of the {total:,} {what} are shown.") if shown < total else None


def _number(value: float) -> str:
    return f"{value:,.0f}" if float(value).is_integer() and abs(value) < 1e15 else f"{value:,.4g}"


def _length_chart(parts: Collection[Lengths], wording: Callable[[int], str] = "{:,}".format) -> tuple[Html, str]:
    """A histogram, and a sentence with the median and the maximum."""
    lengths, longest = figures.LengthHistogram(parts), max(part.max for part in parts)
    width = longest // sampling.BINS + 1
    counts = [0] * (longest // width + 1)
    for length, records in lengths.counts.items():
        counts[length // width] += records
    firsts = range(0, longest + 1, width)
    titles = [wording(first) + f" to {wording(first + width - 1)}" * (width > 1) for first in firsts]
    remark = f"Median {wording(lengths.percentile(50))}, longest {wording(longest)}."
    return markup.histogram(counts, titles, "0", wording(longest)), remark


def _most_common(counts: np.ndarray, name_of: Callable[[int], str]) -> list[tuple[str, int]]:
    ids = np.argsort(-counts, kind="stable")[:_MAX_RANKED].tolist()
    return [(name_of(number), int(counts[number])) for number in ids if counts[number]]


def _ranking(noun: str, counts: list[tuple[str, int]], total: int) -> Html:
    rows = [(name, markup.bar(count / counts[0][1], f"{count:,} ({count / total:.1%})")) for name, count in counts]
    return table((noun, "count"), rows, "bars")


def _preview(features: dict[str, Feature], name: str, record: browsing.Record) -> Html | None:
    """A picture or a player, as a data URL."""
    feature, kind = features[name], type_of(features[name])
    targets = of_type(Target, {each: features[each] for each in feature.followers or () if kind.has_pixels(feature)})

    def draw(pixels: np.ndarray) -> None:
        for each in sorted(targets, key=lambda each: features[each].is_numeric):  # Boxes lie on top of masks.
            targets[each].draw(pixels, each, record)

    try:
        preview = annotated(feature, record[name], draw) if targets else kind.preview(feature, record[name])
    except MediaError:
        return None
    if preview is None:
        return None
    source = f"data:{preview.media_type};base64,{base64.b64encode(preview.data).decode()}"
    if preview.media_type.startswith("audio/"):
        return tag("audio", controls="", src=source)
    return tag("img", src=source, alt="An annotated image" if targets else "An image")


class _Page:
    def __init__(self, dataset: Dataset, samples: dict[str, Sample]) -> None:
        self._dataset, self._manifest, self._samples = dataset, dataset.manifest, samples
        self._view, self._features = DatasetView(dataset), dataset.manifest.features
        self._all_names = self._manifest.main_features
        self._names = self._first_features(_MAX_FEATURES)

    def _first_features(self, count: int) -> list[str]:
        """The names of the first `count` features, and of the label."""
        return [name for at, name in enumerate(self._all_names) if at < count or name == self._manifest.label]

    def render(self, title: str, warnings: list[str], is_mixture: bool) -> str:
        total, num_sampled = self._manifest.num_examples, sum(len(sample.hashes) for sample in self._samples.values())
        sampled = f"From a sample of {num_sampled:,} of the {total:,} records." if num_sampled < total else ""
        head = [
            tag("meta", charset="utf-8"),
            tag("meta", http_equiv="Content-Security-Policy", content=_CONTENT_SECURITY_POLICY),
            tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
            tag("title", f"{title}: dataset report"),
            tag("style", Html(resources.files(__package__).joinpath("report.css").read_text())),
        ]
        body = [
            tag("h1", title),
            faint(_OF_A_MIXTURE if is_mixture else self._subtitle()),
            tag("div", self._splits(), self._feature_table(), class_="cards overview"),
            tag("h2", "Warnings"),
            faint(sampled) if sampled else None,
            tag("ul", (tag("li", warning) for warning in warnings), class_="warnings")
            if warnings
            else tag("p", "None found: no example in two splits, no constant feature, no absent class."),
            faint(unchecked) if (unchecked := sampling.not_compared(self._samples)) else None,
            None if is_mixture else _section("Dropped rows", funnel.cards(self._dataset)),
            None if is_mixture else funnel.examples(self._dataset),
            _section("Sample records", self._records()),
            _section("Class balance", self._classes()),
            *(_section(f"Lengths of {name}", self._lengths(name)) for name in self._names),
            *(_section(f"Sizes of {name}", self._sizes(name)) for name in self._names),
            _section("Most common tokens and categories", self._most_common_ids(), sampled),
            _section("Values", self._values(), sampled),
            _section("Strings", self._strings()),
            _section("Missing values", self._missing()),
        ]
        return "<!doctype html>\n" + tag("html", tag("head", head), tag("body", body), lang="en") + "\n"

    def _subtitle(self) -> str:
        rows = self._manifest.rows
        return (
            f"{rows.read:,} rows read: {rows.written:,} written, {rows.rejected:,} rejected, "
            f"{rows.skipped:,} skipped. Figures cover every record unless marked as from a sample."
        )

    def _splits(self) -> Html:
        rows = [
            (name, f"{split.num_examples:,}", f"{len(split.shards):,}", size_text(split.num_bytes))
            for name, split in self._manifest.splits.items()
        ]
        return card(None, table(("split", "examples", "shards", "size"), rows))

    def _feature_table(self) -> Html:
        rows = []
        for name in self._names:
            feature, bounds = self._features[name], figures.value_range(self._manifest, name)
            values = type_of(feature).extent(self._view, name) or " to ".join(map(_number, bounds or ()))
            role = tag("span", " (the label)", class_="faint") if name == self._manifest.label else None
            rows.append(([name, role], str(feature), values))
        omitted = _omission_note(len(rows), len(self._all_names), "features")
        return card(None, table(("feature", "type", "values"), rows, "plain"), omitted)

    def _evenly_spaced(self, split: str, count: int) -> list[tuple[str, browsing.Record]]:
        """Evenly spaced records from among those that were sampled, each with its location."""
        read = self._samples[split].positions
        positions = np.unique(read[np.arange(count) * len(read) // count]).tolist()
        records = browsing.read_at(self._dataset, split, positions)
        return [(f"{split}[{position}]", record) for position, record in records]

    def _records(self) -> Iterator[Html]:
        names, label, features = self._first_features(_MAX_COLUMNS), self._manifest.label, self._features
        inputs = [name for name in names if name != label and features[name].input is not False]
        with_targets = [n for n in inputs if type_of(features[n]).has_pixels(features[n]) and features[n].followers]
        inputs = with_targets or inputs
        rows: list[list[Content]] = []
        galleries = []
        for split in self._manifest.splits:
            records = self._evenly_spaced(split, _NUM_PICTURES)
            pictures = [_preview(features, inputs[0], record) for _, record in records if inputs]
            if len(inputs) == 1 and all(picture and picture.startswith("<img") for picture in pictures):
                captioned = (
                    self._figure(picture, location, names, record)
                    for picture, (location, record) in zip(pictures, records, strict=True)
                )
                galleries.append([faint(split), tag("div", captioned, class_="gallery")])
            else:
                shown = records[:: -(-len(records) // _NUM_SAMPLE_RECORDS)]
                rows += [[location, *(self._cell(name, record) for name in names)] for location, record in shown]
        omitted = _omission_note(len(names), len(self._all_names), "features")
        yield card(None, galleries, table(["record", *names], rows, "records") if rows else None, omitted)

    def _figure(self, picture: Html | None, location: str, names: list[str], record: browsing.Record) -> Html:
        label, described = self._manifest.label, (name for name in names if name in self._manifest.non_inputs)
        title = " ".join([location, *(browsing.text_of(self._view, name, record) for name in described)])
        caption = browsing.text_of(self._view, label, record) if label else self._objects(record)
        return tag("figure", picture, caption, title=title)

    def _objects(self, record: browsing.Record) -> str | None:
        """How many boxes of each class an image has."""
        for name, boxes in self._features.items():
            if boxes.is_variable and boxes.followers and (labels := self._features.get(f"{name}_label")):
                counts = collections.Counter(record[f"{name}_label"].tolist()).most_common()
                return ", ".join(f"{n} {type_of(labels).scalar_text(labels, each)}" for each, n in counts)
        return None

    def _cell(self, name: str, record: browsing.Record) -> Content:
        if parts := list(type_of(self._features[name]).parts(self._view, name, record)):
            return [
                tag("div", faint(p.title), p.text, class_="segment" + " highlighted" * p.is_highlighted) for p in parts
            ]
        feature, values, text = self._features[name], record[name], browsing.text_of(self._view, name, record)
        if text == MISSING:
            return text
        if feature.is_float and values.ndim == 1 and len(values) >= _MIN_CURVE_POINTS and not feature.mask:
            return tag("div", markup.curve(values), title=text)
        return _preview(self._features, name, record) or text

    def _classes(self) -> Iterator[Html]:
        if not (balance := figures.class_balance(self._manifest)):
            return
        totals, shown = figures.split_totals(balance), figures.most_common_classes(balance, _MAX_CLASSES)
        shares = {name: [count / (totals[split] or 1) for split, count in balance[name].items()] for name in shown}
        largest = max(map(max, shares.values())) or 1
        rows = []
        for name in shown:
            cells = zip(balance[name].values(), shares[name], strict=True)
            rows.append([name, *(markup.bar(share / largest, f"{n:,} ({share:.1%})") for n, share in cells)])
        bars = table([self._manifest.label, *self._manifest.splits], rows, "bars")
        yield card(None, bars, _omission_note(len(shown), len(balance), "classes"))

    def _lengths(self, name: str) -> Iterator[Html]:
        is_for_each_box = any(f.is_variable and name in (f.followers or ()) for f in self._features.values())
        if is_for_each_box or not (parts := figures.lengths_by_split(self._manifest, name).values()):
            return
        kind = type_of(feature := self._features[name])
        lengths, longest = figures.LengthHistogram(parts), max(part.max for part in parts)
        chart, remarks = _length_chart(parts, functools.partial(kind.length_text, feature))
        if cut := sum(part.truncated for part in parts):
            remarks += f" {counted(cut, 'record')} had to be cut when the dataset was made."
        if longest > EXACT_LENGTHS and not kind.length_unit:
            remarks += f" Lengths above {EXACT_LENGTHS} are rounded up by at most a sixteenth."
        yield card(kind.lengths_title, chart, faint(remarks))
        yield from self._packing(name)
        if not kind.is_padded_in_batches:
            return
        costs = map(lengths.padding_cost, sorted({max(lengths.percentile(each), 1) for each in _PERCENTILES}))
        rows = [
            (f"{cost.length:,}", f"{cost.records_cut:.1%}", f"{cost.steps_lost:.1%}", f"{cost.padding:.1%}")
            for cost in costs
        ]
        yield card("Padding cost", table(("maximum length", "records cut", "steps lost", "padding"), rows))

    def _sizes(self, name: str) -> Iterator[Html]:
        images = [part.images for part in figures.by_split(self._manifest, name).values() if part.images]
        for side in ("widths", "heights") if images else ():
            chart, remark = _length_chart([getattr(part, side) for part in images], "{:,} pixels".format)
            yield card(side.capitalize(), chart, faint(remark))

    def _packing(self, feature: str) -> Iterator[Html]:
        rows = [
            (name, f"{part.documents:,}", f"{part.tokens:,}", f"{part.cuts:,}", f"{part.padding_share:.2%}")
            for name, split in self._manifest.splits.items()
            if (part := split.statistics_of(feature).packing)
        ]
        if rows:
            yield card("Packing", table(("split", "documents", "tokens", "cuts", "padding"), rows))

    def _histogram(self, name: str) -> np.ndarray | None:
        parts = [sample.histograms[name] for sample in self._samples.values() if name in sample.histograms]
        return np.sum(parts, axis=0) if parts else None

    def _most_common_ids(self) -> Iterator[Html]:
        for name in self._names:
            ids, counts = type_of(self._features[name]).id_names(self._view, name), self._histogram(name)
            if ids is None or counts is None:
                continue
            remark = f"{counted(int(np.count_nonzero(counts)), f'distinct {ids.noun}')} seen."
            parts = figures.by_split(self._manifest, name)
            rates = {split: figures.unknown_rate(part) for split, part in parts.items()}
            if unknown := [f"{rate:.2%} of {split}" for split, rate in rates.items() if rate is not None]:
                remark += f" Unknown, in all records: {', '.join(unknown)}."
            yield card(name, _ranking(ids.noun, _most_common(counts, ids.name_of), int(counts.sum())), faint(remark))

    def _values(self) -> Iterator[Html]:
        for name in self._names:
            bins, counts = sampling.Bins.of(self._manifest, name), self._histogram(name)
            is_class = name == self._manifest.label and figures.class_balance(self._manifest)
            if bins is None or counts is None or is_class:
                continue
            edges = [bins.low * (1 - at / bins.count) + bins.high * (at / bins.count) for at in range(bins.count)]
            is_float = self._features[name].is_float
            titles = [f"from {_number(edge if is_float else round(edge))}" for edge in edges]
            bounds = map(_number, figures.value_range(self._manifest, name) or ())
            yield card(name, markup.histogram(counts.tolist(), titles, *bounds))

    def _strings(self) -> Iterator[Html]:
        for name in self._names:
            parts = [part.value_counts for part in figures.by_split(self._manifest, name).values()]
            counts = sum((collections.Counter(part) for part in parts), collections.Counter[str]())
            if None not in parts and counts:
                ranking = _ranking("value", counts.most_common(_MAX_RANKED), counts.total())
                yield card(name, ranking, _omission_note(_MAX_RANKED, len(counts), "values"))

    def _missing(self) -> Iterator[Html]:
        manifest = self._manifest
        rows: list[list[Content]] = []
        for name in self._all_names:
            parts, present = figures.by_split(manifest, name), manifest.features[name].present
            if present and any(part.missing for part in parts.values()):
                flags = manifest.features[present]
                sizes = [
                    max(part.lengths.total, 1) if flags.shape and part.lengths else split.num_examples * flags.width
                    for part, split in zip(parts.values(), manifest.splits.values(), strict=True)
                ]
                shares = [(part.missing, part.missing / n) for part, n in zip(parts.values(), sizes, strict=True)]
                rows.append([name, *(markup.bar(share, f"{count:,} ({share:.1%})") for count, share in shares)])
        if rows:
            bars = table(["feature", *manifest.splits], rows[:_MAX_FEATURES], "bars")
            yield card(None, bars, _omission_note(_MAX_FEATURES, len(rows), "features with missing values"))
        if absent := collections.Counter(figures.absent_counts(manifest)).most_common(_MAX_FEATURES):
            yield card("Records without the feature", _ranking("feature", absent, manifest.num_examples))
        if not rows and not absent:
            yield card(None, "None.")
