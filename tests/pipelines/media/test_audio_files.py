"""What becomes of each kind of audio file."""

import io
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tensorflow as tf

from shardwright.reader import open_records, read_batches
from shardwright.trainer import load_dataset
from tests.media import distance, tone, wav, write_clips
from tests.pipelines.running import write, write_jsonl


def saved(samples, rate=8000, format="FLAC", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format)
    return file.getvalue()


def test_clips_get_one_rate_and_one_channel_and_ordinary_ones_keep_their_bytes(prep):
    fast = tone(count=4410, rate=44_100)
    files = {
        "a.wav": wav(tone()),
        "b.flac": saved(tone()),
        "c.wav": saved(tone(), format="WAV", subtype="FLOAT"),
        "d.wav": wav(np.stack([2 * tone(), 0 * tone()], axis=1)),
        "e.wav": wav(fast + tone(6000, 4410, 44_100), 44_100),  # The high tone would alias.
        "f.flac": saved(fast, 44_100, subtype="PCM_24"),
    }
    for name, data in files.items():
        write(f"in/{name}", data)
    notes = prep.notes("in")
    assert "in/e.wav and 1 other file: the clip was resampled from 44,100 Hz to 8,000 Hz." in notes
    assert "in/d.wav: the clip's 2 channels were averaged into one." in notes
    written = prep.convert("in")
    assert written.features["audio"]["media"] == {"kind": "audio", "codec": "mixed", "channels": 1, "sample_rate": 8000}
    assert written.column("audio")[:3] == list(files.values())[:3]
    for record in open_records("out"):
        assert distance(record["audio"], tone())[50:-50].max() < 0.01, record["path"]
    samples, rate = tf.audio.decode_wav(written.column("audio")[4])
    assert rate == 8000 and np.array_equal(samples[:, 0], open_records("out")[4]["audio"])
    assert prep.convert("in --sample-rate 16000", "fast").statistics("audio")["lengths"]["histogram"] == [[1600, 6]]


def test_batches_are_padded_alike_on_every_rank_and_through_every_reader(prep):
    write_clips("in", 24)
    rows = [
        {"clip": str(path), "x": list(range(number % 3))} for number, path in enumerate(sorted(Path("in").glob("*/*")))
    ]
    prep.convert(f"{write_jsonl('a.jsonl', rows)} --type clip=audio")
    clips = {record["clip"].tobytes(): record["x"].tolist() for record in open_records("out")}
    options = {"batch_size": 6, "shuffle_seed": 1}
    ranks = [read_batches("out", rank=rank, world_size=2, **options) for rank in range(2)]
    for whole, tensors, *parts in zip(
        read_batches("out", **options), load_dataset("out", **options), *ranks, strict=True
    ):
        for key, values in whole.items():
            assert np.array_equal(values, tensors[key]) and np.array_equal(
                values, np.concatenate([p[key] for p in parts])
            )
        for samples, length, x, x_length in zip(
            *(whole[key] for key in ("clip", "clip_length", "x", "x_length")), strict=True
        ):
            assert clips.pop(samples[:length].tobytes()) == x[:x_length].tolist() and not samples[length:].any()
    assert not clips
    assert "OK" in prep.run("verify out").output


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (wav(tone())[:-100], "the WAV file is damaged or cut short (100 bytes of its samples are missing)"),
        (wav(tone())[:20], "the WAV file is damaged or cut short"),
        (saved(np.random.default_rng(0).uniform(-1, 1, 20_000))[:-2000], "the FLAC file is damaged or cut short"),
        (wav([]), "the clip has 0 samples"),
        (saved([0.5, np.nan], format="WAV", subtype="FLOAT"), "the clip has a sample that is NaN or infinite"),
        (b"ID3\x04", "the file is not WAV or FLAC audio"),
    ],
    ids=["cut", "header", "flac", "empty", "nan", "mp3"],
)
def test_a_damaged_clip_is_a_bad_row(prep, data, reason):
    write(f"{write_clips('in', 4)}/low/z.wav", data)
    assert prep.refuse("in").startswith(f"error: in/low/z.wav: {reason}")


def test_a_wav_that_was_written_to_a_pipe_is_whole(prep):
    data = wav(tone())
    prep.convert(write("a.wav", data[:40] + b"\xff" * 4 + data[44:]))
    assert distance(open_records("out")[0]["audio"], tone()).max() < 1e-4


def test_like_takes_the_sample_rate(prep):
    prep.convert(write_clips("in", 4), "first")
    written = prep.convert(f"{write('new.wav', wav(tone(count=1600), 16_000))} --like first")
    assert (written.features["audio"]["media"]["sample_rate"], len(open_records("out")[0]["audio"])) == (8000, 800)


def test_the_report_plays_clips_and_shows_their_durations(prep):
    prep.convert(write_clips("in", 4))
    prep.run("report out --output page.html")
    page = Path("page.html").read_text()
    assert page.count('<audio controls="" src="data:audio/wav;base64,') == 4
    assert "media-src data:" in page and "longest 0.09 s" in page
