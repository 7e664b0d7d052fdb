"""What becomes of each kind of audio file."""

import io
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tensorflow as tf

from shardwright.reader import open_records, read_batches
from shardwright.schemas.media import audio
from shardwright.schemas.media.codecs import MediaError
from shardwright.trainer import load_dataset
from tests.media import distance, saved, tar, tone, wav, write_clips
from tests.pipelines.running import write, write_jsonl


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
        (b"ID3\x04", "the file is not audio in a format that libsndfile decodes"),
        (saved(tone(), format="OGG") * 2, "the Ogg file has several streams"),
        (saved(tone(), format="AU")[:8] + bytes(4) + saved(tone(), format="AU")[12:], "the header counts no samples"),
    ],
    ids=["cut", "header", "flac", "empty", "nan", "mp3", "chained", "unfinished"],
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


LONG = tone(count=24_000)
ID3_TAG = b"ID3\x03\0\0\0\0\x01\x02" + bytes(130)


def other_formats():
    """Each has a file of `LONG`, and the mean error that its codec may leave."""
    lossless = {"aiff": "AIFF", "au": "AU", "caf": "CAF", "w64": "W64", "rf64": "RF64", "sph": "NIST", "voc": "VOC"}
    streamed = bytearray(saved(LONG))
    streamed[22:26] = bytes(4)  # An encoder that writes to a pipe leaves the length at 0.
    return {f"plain.{extension}": (saved(LONG, format=format), 1e-4) for extension, format in lossless.items()} | {
        "lossy.mp3": (saved(LONG, format="MP3"), 0.02),
        "tagged.mp3": (ID3_TAG + saved(LONG, format="MP3"), 0.02),
        "vorbis.ogg": (saved(LONG, format="OGG"), 0.02),
        "speech.opus": (saved(LONG, format="OGG", subtype="OPUS"), 0.02),
        "tagged.flac": (ID3_TAG + saved(LONG), 1e-4),
        "streamed.flac": (bytes(streamed), 1e-4),
        "big-endian.wav": (saved(LONG, format="WAV", endian="BIG"), 1e-4),
        "timit.wav": (saved(LONG, format="NIST"), 1e-4),
        "gsm.wav": (saved(LONG, format="WAV", subtype="GSM610"), 0.05),
        "g721.wav": (saved(LONG, format="WAV", subtype="G721_32"), 0.02),
    }


@pytest.mark.parametrize("given", ["in", "names.csv --label y", "a.tar"])
def test_other_formats_and_telephone_codecs_are_read_and_stored_as_wav_or_flac(prep, given):
    files = dict(sorted(other_formats().items()))
    write("names.csv", "file,y\n" + "".join(f"{write(f'in/{name}', data)},0\n" for name, (data, _) in files.items()))
    members = {}
    for number, (name, (data, _)) in enumerate(files.items()):
        members |= {f"{number:02}.{name.partition('.')[2]}": data, f"{number:02}.cls": b"0"}
    write("a.tar", tar(members))
    stored = prep.convert(given).column("audio")
    for file, record, (name, (_, error)) in zip(stored, open_records("out"), files.items(), strict=True):
        with soundfile.SoundFile(io.BytesIO(file)) as opened:
            assert file[:4] in (b"RIFF", b"fLaC") and np.array_equal(opened.read(), record["audio"]), name
        assert distance(record["audio"], LONG).mean() < error, name


@pytest.mark.parametrize("rate", [8000, 22_050, 44_100])
@pytest.mark.parametrize("channels", [1, 2])
def test_an_mp3_that_does_not_state_its_whole_length_is_read_to_its_end(rate, channels):
    samples = np.concatenate([np.random.default_rng(0).uniform(-0.5, 0.5, 5000), tone(count=75_000)])
    data = saved(np.stack([samples] * channels, axis=1), rate, "MP3")
    without_length = data[data.index(data[:2], data.index(b"LAME") + 36) :]
    assert 0 <= len(audio.decode_any(without_length).samples) - len(samples) < 3000
    assert 0 <= len(audio.decode_any(data * 2).samples) - 2 * len(samples) < 9000


def test_a_cut_file_of_any_format_is_not_taken_for_a_shorter_clip():
    for data, _ in other_formats().values():
        with pytest.raises(MediaError, match="damaged or cut short"):
            audio.decode_any(data[: len(data) * 9 // 10])


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_any_damage_to_a_clip_is_a_bad_row_or_gives_a_file_that_readers_decode(prep):
    random = np.random.default_rng(0)
    sources = [data for data, _ in other_formats().values()] + [wav(tone()), saved(tone())]
    for number in range(20 * len(sources)):
        data = np.frombuffer(sources[number % len(sources)], np.uint8).copy()
        data[random.integers(random.choice([50, 200]), size=2)] = random.integers(256, size=2)
        write(f"in/{number}.wav", data.tobytes()[: random.choice([20, 60, len(data), len(data), len(data)])])
    written = prep.convert("in --on-bad-row skip --max-bad-share 1")
    assert 100 < written.manifest["rows"]["rejected"] < 350
    lengths = [len(record["audio"]) for record in open_records("out")]
    assert sum(lengths) == written.statistics("audio")["lengths"]["total"]


def test_floats_beyond_full_scale_are_not_clipped_whether_or_not_they_are_written_again(prep):
    loud = 6 * tone()
    write("in/a.wav", saved(loud, format="WAV", subtype="FLOAT"))
    write("in/b.wav", saved(np.stack([loud, loud], axis=1), format="WAV", subtype="FLOAT"))
    write("in/c.aiff", saved(loud, format="AIFF", subtype="FLOAT"))
    write("in/d.wav", saved(6 * tone(count=1600, rate=16_000), 16_000, "WAV", "DOUBLE"))
    prep.convert("in")
    assert [distance(record["audio"], loud)[50:-50].max() < 1e-3 for record in open_records("out")] == [True] * 4


@pytest.mark.parametrize("counted", [0, 400])
def test_a_wav_whose_header_was_not_finished_is_read_to_its_end(prep, counted):
    data = wav(tone())
    unfinished = (
        data[:4] + (36 + counted).to_bytes(4, "little") + data[8:40] + counted.to_bytes(4, "little") + data[44:]
    )
    assert "the clip's header was not finished" in prep.notes(write("a.wav", unfinished))
    assert distance(open_records("out")[0]["audio"], tone()).max() < 1e-4


@pytest.mark.parametrize("trailer", [ID3_TAG, b"TAG" + b"\xe9" * 125, b"LIST\x20\0\0\0" + b"x" * 32, bytes(500)])
def test_what_follows_a_wav_is_not_taken_for_samples(trailer):
    assert len(audio.decode_any(wav(tone()) + trailer).samples) == 800


def test_channels_in_opposite_phase_do_not_cancel(prep):
    assert "cancel each other" in prep.notes(write("a.wav", wav(np.stack([-0.9 * tone(), tone()], axis=1))))
    assert distance(open_records("out")[0]["audio"], tone()).max() < 1e-4


@pytest.mark.parametrize("given", ["in", "names.csv --type audio=audio", "in --schema schema.json"])
def test_the_sample_rate_is_the_most_common_of_all_clips_and_not_of_the_first(prep, given):
    names = [write(f"in/{n:03}.wav", wav(tone(count=8), 8000 if n < 290 else 16_000)) for n in range(600)]
    write("names.csv", "audio\n" + "\n".join(names))
    write("schema.json", '{"format_version": 2, "features": {"audio": {"media": "audio", "missing": "never"}}}')
    assert prep.convert(given).features["audio"]["media"]["sample_rate"] == 16_000


def test_a_flac_file_with_more_samples_than_bytes_is_read_in_batches(prep):
    prep.convert(write("a.flac", saved(np.full(8000, 0.25))))
    [batch] = read_batches("out", batch_size=1)
    assert batch["audio"].tolist() == [[0.25] * 8000]
