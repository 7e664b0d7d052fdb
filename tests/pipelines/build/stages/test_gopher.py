"""Gopher's rules, against their plain definition. The benchmarks compare them with datatrove's."""

import collections
import random
import re
import string

import numpy as np
import pyarrow as pa
import pytest

from shardwright.pipelines.text import english, gopher_rules
from tests.pipelines.running import write, write_jsonl


def words_of(text):
    codes = np.array(list(map(ord, text)), np.uint32)
    starts, stops = np.zeros((2, len(text) + 2), np.int64)
    count = english.split(codes, english.trait_table()[codes], *english.special_cases(), starts, stops)
    return [text[start:stop] for start, stop in zip(starts[:count], stops[:count], strict=True)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"Mr. Lee can\'t," she said--twice...', '" Mr. Lee ca n\'t , " she said -- twice ...'),
        ("(e.g. Ann’s well-known U.S. $5.50, 10%)", "( e.g. Ann ’s well - known U.S. $ 5.50 , 10 % )"),
        ("See https://a.b/c-d, cannot 1-2 end.Next", "See https://a.b/c-d , can not 1 - 2 end . Next"),
    ],
)
def test_words_and_punctuation_are_cut_apart(text, expected):
    assert words_of(text) == expected.split()


def repeated(parts):
    repeats = [part for number, part in enumerate(parts) if part in parts[:number]]
    return len(repeats) / len(parts), sum(map(len, repeats))


def checks(text):
    """Whether each rule is broken, in their order."""
    tokens, lines = words_of(text), text.splitlines()
    words = [token for token in tokens if token.strip(string.punctuation + "•…")]
    yield from (len(words) < 50, len(words) > 100_000)
    yield from ((mean := np.mean(list(map(len, words)))) < 3, mean > 10)
    yield from (text.count("#") > 0.1 * len(tokens), text.count("...") + text.count("…") > 0.1 * len(tokens))
    yield np.mean([line.lstrip().startswith(("-", "•")) for line in lines]) > 0.9
    yield np.mean([line.rstrip().endswith(("...", "…")) for line in lines]) > 0.3
    yield np.mean([any(map(str.isalpha, token)) for token in tokens]) < 0.8
    yield len({"the", "be", "to", "of", "and", "that", "have", "with"}.intersection(tokens)) < 2
    for pattern in "\n\n+", "\n+":
        share, characters = repeated(re.split(pattern, text.strip("\n")))
        yield from (share > 0.3, characters > 0.2 * len(text))
    for n, limit in enumerate([0.2, 0.18, 0.16], 2):
        counts = collections.Counter(" ".join(tokens[at : at + n]) for at in range(len(tokens) - n + 1))
        gram, count = counts.most_common(1)[0]
        yield count * len(gram) / len(text) > limit
    for n, limit in enumerate([0.15, 0.14, 0.13, 0.12, 0.11, 0.1], 5):
        seen, covered, at = set(), 0, 0
        while at + n <= len(tokens):
            is_repeat = (gram := tuple(tokens[at : at + n])) in seen
            covered, at = covered + is_repeat * sum(map(len, gram)), at + (n if is_repeat else 1)
            seen.add(gram)
        yield covered / len(text) > limit


def document(seed):
    """Most have one flaw, to some degree."""
    draw, flaw = random.Random(seed), seed % 14
    sizes = (1, 2) if flaw == 1 else (11, 15) if flaw == 2 else (3, 7)
    stop_words, marks = ["the", "and"] * (flaw != 3), {4: "#", 5: "…", 6: "42"}
    phrase = [f"again{letter}" for letter in string.ascii_lowercase[: draw.choice([2, 3, 4, 5, 6, 7, 8, 9, 10, 20])]]

    def line(length):
        words = ["".join(draw.choices("bcdfgé", k=draw.randint(*sizes))) for _ in range(length)] + stop_words
        words += [marks[flaw]] * draw.randrange(6) if flaw in marks else phrase * (flaw > 10 and draw.random() < 0.4)
        return "- " * (flaw == 7) + " ".join(words) + "..." * (flaw == 8 and draw.random() < 0.4)

    lines = [line(draw.choice([4, 12, 30])) for _ in range(draw.randint(3, 14))]
    lines += draw.choices(lines, k=draw.randrange(7) * (flaw in (9, 10)))
    return draw.choice(["\n", "\n\n"]).join(lines) + draw.choice(["", "\n"])


def test_the_first_broken_rule_is_that_of_the_plain_definition_also_with_windows_line_ends():
    texts = [*map(document, range(900)), "", "the and word " * 40_000]
    for n in range(2, 11):  # Just one phrase of n words repeats.
        phrase = " ".join(f"phrase{letter}" for letter in string.ascii_lowercase[:n])
        for count in range(50, 400, 10):
            others = [" ".join(f"own{part}x{word}" for word in range(count // 8)) for part in range(8)]
            texts.append("the and " + f" {phrase} ".join(others))
    expected = [next((rule for rule, is_broken in enumerate(checks(text)) if is_broken), -1) for text in texts]
    for end in "\n", "\r\n":
        assert gopher_rules.broken_rules(pa.array([text.replace("\n", end) for text in texts])).tolist() == expected
    assert set(expected) == set(range(-1, len(gopher_rules.RULES)))


def test_each_rule_has_its_count_and_an_append_is_filtered_too(prep):
    good, bullets = document(14), "- the first point and some more of it\n" * 10
    prep.convert(f"{write_jsonl('a.jsonl', [{'text': text} for text in (good, 'Too short', bullets)])} --filter gopher")
    written = prep.convert(f"{write_jsonl('b.jsonl', [{'text': 'Short too'}])} --append")
    assert written.column("text") == [good]
    assert written.manifest["rows"]["skipped_because"] == {
        "gopher: mostly bullet points": 1,
        "gopher: under 50 words": 2,
    }


def test_lines_of_plain_text_are_no_documents_and_the_error_says_so(prep):
    write("a.txt", document(14))
    assert "pass --whole-documents" in prep.refuse("a.txt --filter gopher")
    assert prep.convert("a.txt --filter gopher --whole-documents").manifest["rows"]["written"] == 1
