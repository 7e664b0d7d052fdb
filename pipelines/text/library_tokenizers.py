"""Vocabularies whose text is tokenized by Hugging Face's library. Their ids are exactly the ones that it gives."""

import dataclasses
import json
from collections.abc import Callable

from shardwright.pipelines.core.options import VocabularyOptions
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.text import pieces
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote
from shardwright.schemas.kernels.ndarrays import Bytes, Ints
from shardwright.schemas.text.huggingface import LibraryTokenizer, settings_of, tokenizers_library
from shardwright.schemas.text.tokenizer import PIECE, Tokenizer
from shardwright.schemas.text.vocabulary import END_OF_TEXT, PAD_NAMES, Vocabulary

END_NAMES = (END_OF_TEXT, "<|end_of_text|>", "</s>", "<eos>")
"""A model with no padding token is usually padded with its end token."""
_BERT_SPECIAL_TOKENS = ("[CLS]", "[SEP]", "[MASK]")
_AT_WHITESPACE = ("BertPreTokenizer", "Whitespace", "WhitespaceSplit")
_BY_CHARACTER = ("BertNormalizer", "Lowercase", "StripAccents", "NFC", "NFD", "NFKC", "NFKD")
_LINE_PATTERNS = [
    {
        "Regex": rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    }
    for digits in (r"\p{N}{1,3}", r"\p{N}")
]
"""Those of Llama 3 and of Qwen. They join line breaks to the punctuation before them, and never to what follows."""


def from_tokenizer_json(source: Source, text: str, options: VocabularyOptions) -> Vocabulary:
    """No id is added, so that every id has a row in a pretrained model's table."""
    if options.tokenizer not in (None, "bpe") or options.keep_case:
        raise UsageError(
            f"{source.display_path} defines its own tokenizer. Leave out {option('tokenizer')} and "
            f"{option('keep_case')}."
        )
    try:
        ids = LibraryTokenizer(text).ids_by_token()
        settings = settings_of(text)
    except ShardwrightError:
        raise
    except Exception as error:  # The tokenizers library raises plain Exceptions.
        raise ShardwrightError(
            f"{source.display_path}: this is not a Hugging Face tokenizer.json that tokenizers "
            f"{tokenizers_library().__version__} can read ({quote(error)}). Pass one, or a text file with one token on "
            "each line. If a newer version saved it, upgrade tokenizers."
        ) from None
    model = settings["model"]
    if model.get("dropout"):
        raise ShardwrightError(f"{source.display_path}: its dropout makes the ids random. Set the dropout to null.")
    by_id = {token_id: token.replace("\n", "\\n").replace("\r", "\\r") for token, token_id in ids.items()}
    tokens = tuple(by_id.get(token_id, f"[unused id {token_id}]") for token_id in range(max(by_id, default=0) + 1))
    special = [token["content"] for token in settings.get("added_tokens") or ()]
    stated = (settings.get("padding") or {}).get("pad_token")
    names = [stated, *PAD_NAMES, *END_NAMES, *special]
    pad_id = next((ids[name] for name in names if name in ids), 0)
    unk_id = ids.get(model.get("unk_token"), model.get("unk_id"))
    return Vocabulary(tokens, pad_id, unk_id, Tokenizer(name="huggingface", lowercase=False), tokenizer_json=text)


def piece_rule(tokenizer_json: str) -> Callable[[Bytes, Ints], pieces.Pieces] | None:
    """A way to cut any text such that its ids are sure to be those of its pieces, if one is known."""
    settings = settings_of(tokenizer_json)
    splitters = _stages(settings.get("pre_tokenizer"), "pretokenizers")
    normalizers = _stages(settings.get("normalizer"), "normalizers")
    added = settings.get("added_tokens") or ()
    if (
        not splitters
        or (settings.get("truncation") or {}).get("direction", "Right") != "Right"
        or not all(map(_only_wraps, _stages(settings.get("post_processor"), "processors")))
        or not all(PIECE.fullmatch(token["content"]) and not (normalizers and token["normalized"]) for token in added)
    ):
        return None
    first, *later = splitters
    if first["type"] in _AT_WHITESPACE:
        is_by_word = all(map(_keeps_words_apart, normalizers)) and all(map(_needs_only_the_word, later))
        return pieces.with_whitespace if is_by_word else None
    *earlier, last = splitters
    if last["type"] != "ByteLevel" or last.get("add_prefix_space") is not False:
        return None
    if any(token["rstrip"] for token in added) or any(each["type"] != "NFC" for each in normalizers):
        return None
    if last.get("use_regex", True):  # GPT-2's pattern never joins whitespace to the text before it.
        return pieces.with_whitespace if all(each["type"] == "Digits" for each in earlier) else None
    is_known = len(earlier) == 1 and first.get("pattern") in _LINE_PATTERNS and first["behavior"] == "Isolated"
    return pieces.with_line_ends if is_known and not (first.get("invert") or any(t["lstrip"] for t in added)) else None


def _stages(setting: dict | None, key: str) -> list[dict]:
    return setting.get(key, [setting]) if setting else []


def _only_wraps(processor: dict) -> bool:
    """Whether it leaves a text's ids as they are, but for special tokens before and after them."""
    if processor["type"] == "TemplateProcessing":
        return sum("Sequence" in part for part in processor["single"]) == 1
    return processor["type"] in ("ByteLevel", "BertProcessing", "RobertaProcessing")


def _keeps_words_apart(normalizer: dict) -> bool:
    if normalizer["type"] == "Replace":
        return (normalizer["pattern"], normalizer["content"]) == ({"Regex": " {2,}"}, " ")
    if normalizer["type"] == "Precompiled":  # SentencePiece's table of replacements could say anything.
        splitting = {"normalizer": normalizer, "pre_tokenizer": {"type": "WhitespaceSplit"}}
        model = {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
        probe = LibraryTokenizer(json.dumps({"version": "1.0", "added_tokens": [], "model": model, **splitting}))
        return all(len(probe.encode(f"a{blank}a")) == 2 for blank in (*" \t\n\r", "\r\n"))
    return normalizer["type"] in _BY_CHARACTER


def _needs_only_the_word(splitter: dict) -> bool:
    is_for_first_word = splitter.get("prepend_scheme") == "first"
    return splitter["type"] in (*_AT_WHITESPACE, "Metaspace", "Punctuation", "Digits") and not is_for_first_word


def keeps_line_breaks(vocabulary: Vocabulary) -> bool:
    """Whether a text's ids show where its lines end."""
    if not vocabulary.tokenizer_json:
        return vocabulary.tokenizer.keeps_whitespace
    return "\n" in vocabulary.decode(vocabulary.encode("a\nb"))


def as_wordpiece(vocabulary: Vocabulary) -> Vocabulary:
    """Tokenize as BERT does, with the tokens of its vocab.txt. No [CLS] or [SEP] is added."""
    tokens = vocabulary.tokens
    assert vocabulary.unk_id is not None
    ids, unknown = {token: number for number, token in enumerate(tokens)}, tokens[vocabulary.unk_id]
    special = sorted({tokens[vocabulary.pad_id], unknown, *_BERT_SPECIAL_TOKENS} & ids.keys(), key=ids.__getitem__)
    matching = {"special": True, "single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    normalizing = {"clean_text": True, "handle_chinese_chars": True, "lowercase": vocabulary.tokenizer.lowercase}
    subwords = {"unk_token": unknown, "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    settings = {
        "version": "1.0",
        "added_tokens": [{"id": ids[token], "content": token, **matching} for token in special],
        "normalizer": {"type": "BertNormalizer", "strip_accents": None, **normalizing},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {"type": "WordPiece", **subwords, "vocab": ids},
    }
    text = json.dumps(settings, ensure_ascii=False)
    tokenizers_library()  # If it is missing, say so before any worker starts.
    return dataclasses.replace(vocabulary, tokenizer_json=text)
