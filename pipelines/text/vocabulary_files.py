"""Reading and writing vocabulary files, including other tools'. Ids are line numbers, and are never shifted."""

import dataclasses
import json
import re
from collections.abc import Callable, Sequence

from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.request import Request
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.text import library_tokenizers
from shardwright.pipelines.text.model_files import text_of
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote, suggest
from shardwright.schemas.format import checksums, naming
from shardwright.schemas.format.vocabulary import SIDECAR_VERSION, Sidecar
from shardwright.schemas.io import storage, stored
from shardwright.schemas.text.tokenizer import BYTE_TOKENS, Tokenizer
from shardwright.schemas.text.vocabulary import PAD, PAD_NAMES, UNK_NAMES, Vocabulary

_TOKEN_AND_COUNT = re.compile(r"(.+)[ \t]([0-9]+)", re.DOTALL)
_UNSPACED_CLAUSE = re.compile("[\u3040-\u30ff\u3400-\u9fff]{5}|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{16}")
"""More characters than most words have: of Chinese or Japanese, or of Thai, Lao, Burmese or Khmer."""
_SAMPLE_TOKENS = 10_000


def write_vocabulary(vocabulary: Vocabulary, path: str) -> None:
    if vocabulary.tokenizer_json:
        storage.write(path, vocabulary.tokenizer_json.encode())
        return
    # The sidecar is written first. If the writer dies in between, its checksum shows that the two files do not match.
    storage.write(naming.sidecar(path), Sidecar.of(vocabulary).to_json())
    storage.write(path, vocabulary.text())


def read_sidecar(vocabulary_path: str) -> Sidecar:
    """The sidecar of a vocabulary that a job has just written."""
    return Sidecar.model_validate_json(storage.read(naming.sidecar(vocabulary_path)))


def is_tokenizer_json(path: str) -> bool:
    return path.lower().endswith(".json")


def size_of(path: str, options: Options) -> int:
    """The number of ids in a vocabulary that a job has just written."""
    is_bpe = options.tokenizer == "bpe"
    return len(json.loads(storage.read(path))["model"]["vocab"] if is_bpe else read_sidecar(path).counts or ())


def tokenizer_for(options: Options) -> Tokenizer:
    """The tokenizer of a vocabulary that does not state its own."""
    if options.tokenizer in ("byte", "bpe"):
        return Tokenizer(name="byte" if options.tokenizer == "byte" else "huggingface", lowercase=False)
    if options.tokenizer == "char" and options.has_documents:
        return Tokenizer(name="exact-char", lowercase=False)
    return Tokenizer(name=options.tokenizer or "word", lowercase=not options.keep_case)


def byte_vocabulary(options: Options) -> Vocabulary:
    """A byte's id is its value."""
    tokens = (*BYTE_TOKENS, PAD, *filter(None, [options.eos]))
    eos_id = len(tokens) - 1 if options.eos else None
    return Vocabulary(tokens, len(BYTE_TOKENS), None, tokenizer_for(options), eos_id=eos_id)


def with_default_special_tokens(request: Request) -> Options:
    """The options of a new dataset. Where tokens mark the ends of documents, no document may spell one.

    The choice is recorded only where it can change an id, so that all other datasets keep their fingerprints.
    """
    options, end = request.options, request.options.eos
    if "special_tokens" in request.explicit or not (end or options.pack or options.chat_features):
        return options
    is_end_in_text = end is not None and options.tokenizer != "bpe" and end in tokenizer_for(options).tokenize(end)
    may_differ = options.vocab == "given" or options.tokenizer == "bpe" or is_end_in_text
    return options.replace(special_tokens="text") if may_differ else options


def read_vocabulary(source: Source, options: Options) -> Vocabulary:
    vocabulary = dataclasses.replace(_read(source, options), special_tokens=options.special_tokens)
    if options.eos is None:
        return vocabulary
    if options.eos not in vocabulary.ids:
        others = vocabulary.ids.keys() - {*PAD_NAMES, *UNK_NAMES}
        special = [token for token in vocabulary.ids if token in others and re.fullmatch(r"<\S{2,}>|\[\S{2,}\]", token)]
        advice = suggest(options.eos, special) if special else f"Build the vocabulary with {option('eos')} too."
        raise UsageError(f"{source.display_path} has no token {quote(options.eos)} for {option('eos')}. {advice}")
    return dataclasses.replace(vocabulary, eos_id=vocabulary.ids[options.eos])


def _read(source: Source, options: Options) -> Vocabulary:
    text = text_of(source, "a vocabulary", "vocab")
    if is_tokenizer_json(source.name):
        return library_tokenizers.from_tokenizer_json(source, text, options)
    # Split only at line terminators. str.splitlines would also split at U+0085 and others, which would shift the ids.
    lines = re.split(r"\r?\n" if "\n" in text else "\r", text)
    while lines and not lines[-1]:
        lines.pop()
    if not lines:
        raise ShardwrightError(f"{source.display_path}: the vocabulary is empty. Build one with `prep build-vocab`.")
    if storage.exists(naming.sidecar(source.path)):
        return _with_sidecar(source, _check_distinct(source, lines), options)
    if options.tokenizer in ("byte", "bpe"):
        raise UsageError(
            f"{option('tokenizer', options.tokenizer)} cannot use a list of tokens such as {source.display_path}. "
            f"Leave out {option('tokenizer')}, or pass {option('vocab', 'auto')}."
        )
    tokens = _check_distinct(source, _without_counts(source, lines, options))
    vocabulary = _with_special_tokens(tokens, tokenizer_for(options))
    return library_tokenizers.as_wordpiece(vocabulary) if options.tokenizer == "wordpiece" else vocabulary


def check_fits_tokenizer(vocabulary: Vocabulary, options: Options, display_path: str) -> None:
    """Another tool's vocabulary does not record its tokenizer. Refuse one that could not give many of its tokens."""
    if vocabulary.counts is not None or vocabulary.tokenizer.name in ("byte", "huggingface"):
        return
    tokens = [token for token in vocabulary.tokens if token[:1] not in "[<_@" and token != options.eos]

    def are_common(test: Callable[[str], bool]) -> bool:
        return sum(map(test, tokens)) > len(tokens) / 20

    if not options.tokenizer and are_common(lambda token: token.startswith("##")):
        raise UsageError(
            f"{display_path} holds WordPiece subwords, and by default whole words are looked up. Pass "
            f"{option('tokenizer', 'wordpiece')}, or {option('tokenizer', 'word')} for whole words."
        )
    if not options.tokenizer and are_common(lambda token: token.startswith(("▁", "Ġ"))):
        raise UsageError(
            f"{display_path} lists subwords, but not the rules that make them. Pass the model's tokenizer.json in its "
            f"place, or {option('tokenizer', 'whitespace')} if the text is in subwords already."
        )
    if vocabulary.tokenizer.lowercase and are_common(lambda token: token != token.lower()):
        raise UsageError(
            f"{display_path} has capital letters, and by default text is converted to lower case. Pass "
            f"{option('keep_case', True)}, or a vocabulary in lower case."
        )


def advice_on_new(vocabulary: Vocabulary) -> list[str]:
    """Warn if whole clauses became tokens, which a rate of unknown tokens shows only on other text."""
    sample = vocabulary.tokens[:_SAMPLE_TOKENS]
    clauses = [token for token in sample if _UNSPACED_CLAUSE.search(token)]
    if len(clauses) <= len(sample) / 10:
        return []
    return [
        f"Whole clauses became tokens, such as {quote(clauses[0])}, because this script puts no spaces between words. "
        f"Pass {option('tokenizer', 'char')}, or use a tokenizer.json."
    ]


def _check_distinct(source: Source, tokens: list[str]) -> list[str]:
    lines: dict[str, int] = {}
    for line, token in enumerate(tokens, 1):
        if (earlier := lines.setdefault(token, line)) != line:
            raise ShardwrightError(
                f"{source.display_path}:{line}: the token {quote(token)} is on line {earlier} too. Remove one of them."
            )
    return tokens


def _without_counts(source: Source, lines: list[str], options: Options) -> list[str]:
    matches = [_TOKEN_AND_COUNT.fullmatch(line) for line in lines]
    uncounted = [n for n, line in enumerate(lines) if not matches[n] and line not in (*PAD_NAMES, *UNK_NAMES)]
    if options.vocab_format == "tokens" or (options.vocab_format is None and len(uncounted) >= len(lines) / 2):
        return lines
    if uncounted:
        raise ShardwrightError(
            f"{source.display_path}:{uncounted[0] + 1}: {quote(lines[uncounted[0]])} has no count, and other lines do. "
            f"Fix the line, or pass {option('vocab_format', 'tokens')} if the numbers are part of the tokens."
        )
    numbers = {number: int(match[2]) for number, match in enumerate(matches) if match}
    are_ids = sorted(numbers.values()) in (list(range(len(lines))), list(range(1, len(lines) + 1)))
    is_descending = list(numbers.values()) == sorted(numbers.values(), reverse=True)
    if options.vocab_format is None and are_ids and not is_descending and any(n != at for at, n in numbers.items()):
        raise ShardwrightError(
            f"{source.display_path}:1: the numbers look like ids, but a token's id is its line number counted from 0, "
            f"and they differ from that. Order the lines by id, or pass {option('vocab_format', 'counts')} to ignore "
            "the numbers."
        )
    return [match[1] if match else line for match, line in zip(matches, lines, strict=True)]


def _with_special_tokens(tokens: Sequence[str], rules: Tokenizer) -> Vocabulary:
    """Find the padding and unknown tokens by name. One that is absent is appended, so that no id shifts."""
    listed = list(tokens)
    ids = []
    for names in (PAD_NAMES, UNK_NAMES):
        if (name := next((name for name in names if name in listed), None)) is None:
            listed.append(name := names[0])
        ids.append(listed.index(name))
    return Vocabulary(tuple(listed), ids[0], ids[1], rules)


def _with_sidecar(source: Source, tokens: list[str], options: Options) -> Vocabulary:
    path = naming.sidecar(source.path)
    remedy = f"Build the vocabulary again, or delete the sidecar and specify the {option('tokenizer')}."
    sidecar = stored.load(Sidecar, path, what="vocabulary's sidecar", newest=SIDECAR_VERSION, remedy=remedy)
    vocabulary = Vocabulary(tuple(tokens), sidecar.pad_id, sidecar.unk_id, sidecar.tokenizer, sidecar.counts)
    if checksums.checksum_of(vocabulary.text()) != sidecar.checksum:
        raise ShardwrightError(f"{source.display_path}: it changed since {storage.name(path)} was written. {remedy}")
    rules = sidecar.tokenizer
    if rules.is_library:
        raise UsageError(
            f"{source.display_path} only lists the tokens of a tokenizer.json. Pass that file, or use {option('like')} "
            f"in place of {option('vocab')}."
        )
    if options.tokenizer not in (None, rules.name.removeprefix("exact-")) or (options.keep_case and rules.lowercase):
        case = "in lower case" if rules.lowercase else f"with {option('keep_case', True)}"
        raise UsageError(
            f"{source.display_path} was built by the {rules.name} tokenizer {case}. "
            f"Leave out {option('tokenizer')} and {option('keep_case')}, or build another vocabulary."
        )
    return vocabulary
