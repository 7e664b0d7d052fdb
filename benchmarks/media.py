"""Images and audio: writing and reading beside their peers, growth with the number of files, and the models' scores."""

import itertools
import statistics
import time
from pathlib import Path

import numpy as np
import simplejpeg
from harness import MB, TRAINER, WORKERS, Bench, agree, in_fresh_process, peer, report, run, shard_paths, tuned_peer

from shardwright.reader import read_batches
from shardwright.schemas.format.manifest import Dataset

_PHOTOS, _STORED_SIDE, _SIDE, _BATCH_SIZE = 20_000, 256, 224, 128
_AUGMENTED = {"batch_size": _BATCH_SIZE, "shuffle_seed": 0, "image_size": _SIDE, "augment": True}


def _photos(bench: Bench, count: int = _PHOTOS) -> Path:
    """Copies of `clothing`, in its folders."""
    folder, originals = bench.fresh("photos"), itertools.cycle(sorted(bench.data.glob("clothing/*/*")))
    for number, path in zip(range(bench.size(count)), originals, strict=False):
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / path.parent.name / f"{number}.jpg").write_bytes(path.read_bytes())
    return folder


def writing(bench: Bench) -> None:
    folder, seconds = _photos(bench), {"ours": [], "pillow": [], "opencv": []}
    for _ in range(bench.repeats):
        seconds["ours"].append(bench.prep("to-tfrecord", folder, "--resize", _STORED_SIDE, repeats=1))
        train = Dataset.open(bench.scratch / "ours").split("train")
        for library in "pillow", "opencv":
            bare = peer("bare_images", library, folder, _STORED_SIDE, WORKERS)
            agree("widths", train.statistics["image"].images.widths.total, bare.json()["widths"])
            seconds[library].append(bare.seconds)
    medians = {name: statistics.median(values) for name, values in seconds.items()}
    ours = medians.pop("ours")
    for name, theirs in medians.items():
        work = f"{train.num_examples:,} photos, resized, against {name}"
        report(work, f"ours {ours:.1f} s, theirs {theirs:.1f} s", theirs / ours)


def memory(bench: Bench) -> None:
    for count in _PHOTOS, 10 * _PHOTOS:
        folder = _photos(bench, count)
        size = sum(path.stat().st_size for path in folder.glob("*/*"))
        finished = run(*bench.prep_command("to-tfrecord", folder, "--resize", _STORED_SIDE), watch_memory=True)
        report(f"photos, {size / MB:,.0f} MB", f"{finished.peak_bytes / MB:,.0f} MB, {finished.seconds:.0f} s")


def _our_rate(folder: Path, as_tensors: bool, repeats: int) -> float:
    if as_tensors:
        from shardwright.trainer import load_dataset
    batches, seconds = (load_dataset if as_tensors else read_batches)(folder, **_AUGMENTED), []
    sum(1 for _ in batches)  # This compiles the loops, and brings the shards into the page cache.
    for _ in range(repeats):
        began, count = time.perf_counter(), sum(len(batch["image"]) for batch in batches)
        seconds.append(time.perf_counter() - began)
    return count / statistics.median(seconds)


def reading(bench: Bench) -> None:
    photos, datasets = _photos(bench), {}
    for codec in "raw", "keep":
        bench.prep("to-tfrecord", photos, "--resize", _STORED_SIDE, "--image-codec", codec, repeats=1)
        datasets[codec] = bench.keep(codec)
    arguments = _SIDE, _BATCH_SIZE, bench.size(_PHOTOS), bench.repeats, *shard_paths(datasets["keep"])
    theirs = tuned_peer("tf_data_images", *arguments)["rate"]
    for (codec, folder), as_tensors in itertools.product(datasets.items(), (False, True)):
        ours = in_fresh_process(_our_rate, folder, as_tensors, bench.repeats)
        work = f"augmented batches, {codec}, {'load_dataset' if as_tensors else 'read_batches'}"
        report(work, f"ours {ours:,.0f} images/s, tf.data {theirs:,.0f}", ours / theirs)


def growth(bench: Bench) -> None:
    random, folder = np.random.default_rng(0), bench.fresh("small")
    files = [simplejpeg.encode_jpeg(random.integers(256, size=(32, 32, 3), dtype=np.uint8)) for _ in range(100)]
    for count in bench.size(20_000), bench.size(200_000):
        for number in range(count):
            (folder / str(number % 10)).mkdir(parents=True, exist_ok=True)
            (folder / f"{number % 10}/{number}.jpg").write_bytes(files[number % len(files)])
        finished = run(*bench.prep_command("to-tfrecord", folder), watch_memory=True)
        manifest = (bench.scratch / "ours/manifest.json").stat().st_size
        report(
            f"{count:,} small files",
            f"{finished.peak_bytes / MB:,.0f} MB, {finished.seconds:.0f} s, a manifest of {manifest:,} bytes",
        )


def models(bench: Bench) -> None:
    recordings = bench.data / "spoken-digits/recordings"
    takes = ("test", "[0-4]"), ("train", "[5-9]"), ("train", "??")
    clips = [f"--input={split}={recordings}/*_{take}.wav" for split, take in takes]
    jobs = {
        "sign-digits": [bench.data / "sign-digits/images", "--resize", 64, "--split", "train=0.8,dev=0.1,test=0.1"],
        "spoken-digits": [*clips, "--label-pattern", r"(\d)_", "--split", "train=0.9,dev=0.1"],
    }
    for name, arguments in jobs.items():
        bench.prep("to-tfrecord", *arguments, "--stratify", repeats=1)
        for seed in range(bench.repeats):
            folder = "--run-dir", bench.fresh("run"), "--device", bench.device
            seconds = run(TRAINER, "run", "--manifest", bench.scratch / "ours", *folder, "--seed", seed).seconds
            results = run(TRAINER, "evaluate", *folder, "--split", "test", "--json").json()
            report(f"{name}, seed {seed}", f"test accuracy {results['accuracy']:.3f}, {seconds:.0f} s")
