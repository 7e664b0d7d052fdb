"""Text that cannot be decoded is reported with its location, and is never replaced or silently dropped."""

import pytest

from shardwright import pipelines
from shardwright.pipelines.readers import base
from shardwright.schemas.errors import ShardwrightError
from tests.pipelines.running import write

SKIP = "--on-bad-row skip --max-bad-share 0.5"


@pytest.fixture(params=[5, 1 << 20], ids=["characters span batches", "one batch"])
def batch_bytes(request, monkeypatch):
    monkeypatch.setattr(base, "BATCH_BYTES", request.param)


def with_byte_order_mark(text, encoding):
    return f"\ufeff{text}".encode(encoding, "surrogatepass")


def assert_only_bad_row(prep, arguments, line, reason, good_lines):
    assert prep.refuse(arguments) == (
        f"error: a.txt:{line}: {reason}. Pass the right --encoding, or pass --on-bad-row skip."
    )
    written = prep.convert(f"{arguments} {SKIP}")
    assert written.column("text") == good_lines
    assert [(reject["line"], reject["reason"]) for reject in written.rejects()] == [(line, reason)]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(("last_line", "missing_bytes"), [("abé", 1), ("é", 1), ("ab𝄞", 1), ("ab𝄞", 2), ("ab𝄞", 3)])
def test_utf16_that_ends_inside_a_character_is_a_bad_row(prep, batch_bytes, encoding, last_line, missing_bytes):
    write("a.txt", with_byte_order_mark(f"one\ntwo\n{last_line}", encoding)[:-missing_bytes])
    assert_only_bad_row(prep, "a.txt", 3, f"character {len(last_line)} is not valid {encoding}", ["one", "two"])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line", ["a\ud800b", "a\udc00b", "a\ud800"], ids=["high", "low", "before the line feed"])
def test_a_lone_surrogate_in_utf16_is_a_bad_row(prep, batch_bytes, encoding, line):
    write("a.txt", with_byte_order_mark(f"one\n{line}\n𝄞 three\n", encoding))
    assert_only_bad_row(prep, "a.txt", 2, f"character 2 is not valid {encoding}", ["one", "𝄞 three"])


@pytest.mark.parametrize(
    ("encoding", "good", "invalid"),
    [
        ("cp1252", "café", b"\x81b"),
        ("shift_jis", "日本", b"\xffb"),
        ("shift_jis", "日本", b"\x93 b"),
        ("shift_jis", "日本", b"\x93"),
    ],
    ids=["cp1252", "shift_jis unused byte", "shift_jis bad second byte", "shift_jis first byte before the line feed"],
)
def test_an_invalid_byte_in_a_legacy_encoding_is_a_bad_row(prep, batch_bytes, encoding, good, invalid):
    write("a.txt", b"\n".join([good.encode(encoding), b"a" + invalid, good.encode(encoding), b""]))
    assert_only_bad_row(prep, f"a.txt --encoding {encoding}", 2, f"character 2 is not valid {encoding}", [good, good])


@pytest.mark.parametrize("options", ["", SKIP], ids=["stop", "skip"])
@pytest.mark.parametrize(("encoding", "byte_order"), [("utf-32-le", "little"), ("utf-32-be", "big")])
def test_a_utf32_code_point_out_of_range_stops_the_job_at_its_byte(prep, batch_bytes, encoding, byte_order, options):
    write("a.txt", with_byte_order_mark("one\n", encoding) + (0x110000).to_bytes(4, byte_order) + "\n".encode(encoding))
    assert prep.refuse(f"a.txt {options}") == (
        f"error: a.txt: byte 20 is not valid {encoding}. Fix the file, or pass the right --encoding."
    )


def test_the_remedy_names_keywords_for_python_callers(prep):
    write("a.txt", "café\n".encode("latin-1"))
    with pytest.raises(ShardwrightError) as raised:
        pipelines.to_tfrecord("a.txt", "out", workers=1)
    assert str(raised.value).endswith("Try encoding='cp1252' or encoding='latin-1', or pass on_bad_row='skip'.")
