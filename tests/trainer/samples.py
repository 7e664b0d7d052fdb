"""Small seeded datasets, each with something in it for a model to learn."""

import numpy as np

from shardwright.schemas.features.packed_tokens import packed_features
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.text.vocabulary import Vocabulary
from tests.media import write_clips, write_pictures
from tests.pipelines.running import Prep, write_jsonl
from tests.trainer.writing import feature, write_dataset

TOPICS = 6
WORDS_A_TOPIC = 5
# Padding is not id 0, as in some vocabularies from elsewhere.
VOCABULARY = Vocabulary(
    ("<unk>", *(f"{topic}{word}" for topic in "abcdef" for word in range(WORDS_A_TOPIC)), "[PAD]"),
    pad_id=TOPICS * WORDS_A_TOPIC + 1,
    unk_id=0,
)
SIZES = {"train": 203, "dev": 45}


def words(rng, topic, count):
    return (1 + topic * WORDS_A_TOPIC + rng.integers(WORDS_A_TOPIC, size=count)).tolist()


def points(folder, sizes=SIZES, seed=0, **options):
    """Three clusters far from the origin, with the source's own sparse numbers for labels."""
    rng = np.random.default_rng(seed)

    def split(count):
        cluster = rng.integers(3, size=count)
        x = 1000 + 50 * (rng.normal(size=(count, 4)) + 3 * np.eye(4)[cluster])
        return {"x": x, "label": np.array([-1, 2, 10])[cluster]}

    features = {"x": feature("float32", 4), "label": feature("int64")}
    return write_dataset(folder, features, {k: split(n) for k, n in sizes.items()}, label="label", **options)


def images(folder):
    rng = np.random.default_rng(0)

    def split(count):
        label = rng.integers(2, size=count)
        image = rng.integers(60, size=(count, 8, 9))
        image[label == 0, 3, :] = image[label == 1, :, 4] = 255
        return {"image": image, "label": label}

    features = {"image": feature("uint8", 8, 9), "label": feature("int64", classes=("row", "column"))}
    return write_dataset(folder, features, {k: split(n) for k, n in SIZES.items()}, label="label")


def _prepared(folder, write_files, options=""):
    inputs = [f"--input {split}={write_files(folder.parent / split, count)}" for split, count in SIZES.items()]
    Prep().convert(f"{' '.join(inputs)} {options}", folder)
    return Dataset.open(folder)


def pictures(folder):
    return _prepared(folder, write_pictures, "--resize 16x16")


def clips(folder):
    return _prepared(folder, write_clips)


def prepared(folder, rows_of, options):
    """`rows_of` makes a number of rows from a generator. They stay beside the dataset, as `SPLIT.jsonl`."""
    rng = np.random.default_rng(0)
    return _prepared(folder, lambda path, count: write_jsonl(f"{path}.jsonl", rows_of(rng, count)), options)


def ratings(folder):
    """The label is whether a user and a film are of one group, which neither tells alone."""

    def rows_of(rng, count):
        for number, (user, film) in enumerate(rng.integers(4, size=(count, 2)).tolist()):
            genres, age = ["war", "noir"][: number % 3], 20 + number % 9
            yield {
                "id": f"={number}",
                "user": user,
                "film": f"f{film}",
                "genres": genres,
                "age": age,
                "liked": (user + film) % 2,
            }

    return prepared(folder, rows_of, "--categorical user,film,genres --keep id --label liked")


def tagged(folder):
    """A token's tag is the topic of the token before it."""

    def rows_of(rng, count):
        for _ in range(count):
            tokens = [VOCABULARY.tokens[n] for n in rng.integers(1, 16, size=rng.integers(8))]
            yield {"tokens": tokens, "tags": ["first", *(token[0] for token in tokens)][:-1], "hour": len(tokens) % 2}

    return prepared(folder, rows_of, "--label tags --vocab auto")


def topics(folder):
    """The labels are the topics that a text has."""

    def rows_of(rng, count):
        for _ in range(count):
            tokens = [VOCABULARY.tokens[n] for n in rng.integers(1, 21, size=rng.integers(1, 4))]
            yield {"text": " ".join(tokens).upper(), "topics": "|".join({token[0]: 0 for token in tokens})}

    return prepared(folder, rows_of, "--label topics --separator 'topics=|' --vocab auto")


def pairs(folder):
    """The label is whether two texts share a word."""

    def rows_of(rng, count):
        for _ in range(count):
            first, second = ([VOCABULARY.tokens[n] for n in rng.integers(1, 20, size=rng.integers(2, 6))] for _ in "ab")
            yield {"first": " ".join(first), "second": " ".join(second), "same": bool({*first} & {*second})}

    return prepared(folder, rows_of, "--label same --text first --text second --vocab auto")


def series(folder):
    """A wave that its last value says little about. Some values are missing, and the day is a category."""
    rows = [
        {"t": t, "day": "abc"[t % 3], "level": None if t == 50 else 100 + 9 * np.sin(t * 1.3)}
        for t in range(SIZES["train"] + 55)
    ]
    path = write_jsonl(f"{folder.parent}/all.jsonl", rows)
    Prep().convert(f"{path} --window 6 --horizon 2 --time t --label level --split train=rest,dev=46", folder)
    return Dataset.open(folder)


def table(folder, sizes=SIZES, missing=True):
    """A price that follows from a number, which can be missing, and a category."""
    rng = np.random.default_rng(0)
    features = {
        "floor area/m²": feature("float64", present="floor area/m²_present" if missing else None),
        "town": feature("string"),
        "sold": feature("bool"),
        "photo": feature("bytes"),
        "price": feature("float32"),
    } | ({"floor area/m²_present": feature("int64")} if missing else {})

    def split(count):
        area, town = rng.uniform(50, 150, count), rng.integers(3, size=count)
        present = rng.random(count) > 0.1 * missing
        return {
            "floor area/m²": area * present,
            "floor area/m²_present": present,
            "town": [["Åre", "[UNK]", "two\nlines"][number] for number in town],
            "sold": rng.random(count) > 0.5,
            "photo": [b"\xff"] * count,
            "price": 1000 * np.where(present, area, 100) + 50_000 * town,
        }

    return write_dataset(folder, features, {k: split(n) for k, n in sizes.items()}, label="price")


def columns(folder, missing="cg"):
    """Single numbers of four kinds, in mixed order and around an array. The label follows from two of them."""
    rng = np.random.default_rng(0)
    types = dict(zip("abcdefgh", ["float32", "int64", "float64", "bool"] * 2, strict=True))
    features = {}
    for name, dtype in types.items():
        features[name] = feature(dtype, present=f"{name}_present" if name in missing else None)
        features |= {f"{name}_present": feature("int64")} if name in missing else {}
        features |= {"pair": feature("float32", 2)} if name == "b" else {}

    def split(count):
        values = {name: rng.normal(10 * n, n + 1, count) for n, name in enumerate(types)}
        values |= {"d": values["d"] > 30, "h": values["h"] > 75, "pair": rng.normal(size=(count, 2))}
        values["y"] = (values["e"] - 40 > values["f"] - 50) * 1
        values |= {name: values[name].astype(dtype) for name, dtype in types.items()}
        for name in missing:
            values[f"{name}_present"] = rng.random(count) > 0.2
            values[name] *= values[f"{name}_present"]
        return values

    return write_dataset(folder, features | {"y": feature("int64")}, {k: split(n) for k, n in SIZES.items()}, label="y")


def sentences(folder, sizes=SIZES, vocabulary=VOCABULARY, **options):
    """Token ids whose label is their topic. Some are empty."""
    rng = np.random.default_rng(0)

    def split(count):
        topics = rng.integers(3, size=count)
        return {"ids": [words(rng, topic, rng.integers(12)) for topic in topics], "label": topics}

    features = {"ids": feature("int64", None, tokens=True), "label": feature("int64", classes=("a", "b", "c"))}
    splits = {k: split(n) for k, n in sizes.items()}
    return write_dataset(folder, features, splits, label="label", vocabulary=vocabulary, **options)


def frames(folder):
    """Float sequences at a fixed length with a mask, whose label is the sign of their last real step."""
    rng = np.random.default_rng(0)

    def split(count):
        lengths, label = rng.integers(1, 7, size=count), rng.integers(2, size=count)
        mask = np.arange(6) < lengths[:, None]
        values = rng.normal(size=(count, 6, 2))
        values[np.arange(count), lengths - 1, 0] = 4 * label - 2
        return {"frames": values * mask[..., None], "frames_mask": mask, "label": label}

    features = {
        "frames": feature("float32", 6, 2, mask="frames_mask"),
        "frames_mask": feature("int64", 6),
        "label": feature("int64"),
    }
    return write_dataset(folder, features, {k: split(n) for k, n in SIZES.items()}, label="label")


def prose(folder, **options):
    """Documents of one to five sentences, each document on one topic."""
    rng = np.random.default_rng(0)

    def split(count):
        ids, starts = [], []
        while len(ids) < count:
            length, topic = rng.integers(1, 6), rng.integers(TOPICS)
            ids += [words(rng, topic, rng.integers(2, 8)) for _ in range(length)]
            starts += [True] + [False] * (length - 1)
        return {"ids": ids[:count], "_starts": starts[:count]}

    features = {"ids": feature("int64", None, tokens=True)}
    splits = {k: split(n) for k, n in SIZES.items()}
    return write_dataset(folder, features, splits, vocabulary=VOCABULARY, shard_records=70, **options)


def packed(folder, seed=0):
    """Rows of twelve tokens, with documents that are each on one topic, and with some padding."""
    rng = np.random.default_rng(seed)

    def split(count):
        lengths = [rng.integers(1, 5, size=rng.integers(2, 4)) for _ in range(count)]
        rows = [[word for length in row for word in words(rng, rng.integers(TOPICS), length)] for row in lengths]
        return {
            "ids": [row + [VOCABULARY.pad_id] * (12 - len(row)) for row in rows],
            "ids_spans": [[[length, 0, 0] for length in row] for row in lengths],
        }

    splits = {k: split(n) for k, n in SIZES.items()}
    return write_dataset(folder, packed_features("ids", 12), splits, vocabulary=VOCABULARY)


def numbered(folder, count, seed=0, **options):
    """Record n holds n, and a sequence of that number."""
    lengths = np.random.default_rng(seed).integers(20, size=count)
    columns = {"n": np.arange(count), "ids": [[n] * length for n, length in enumerate(lengths)]}
    features = {"n": feature("int64"), "ids": feature("int64", None)}
    return write_dataset(folder, features, {"train": columns}, **options)
