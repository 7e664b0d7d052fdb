"""Vocabularies whose text is tokenized by Hugging Face's library. Their ids are exactly the ones that it gives."""

import dataclasses
import json

from shardwright.pipelines.core.options import VocabularyOptions
from shardwright.pipelines.core.sources import Source
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote
from shardwright.schemas.text.huggingface import LibraryTokenizer, tokenizers_library
from shardwright.schemas.text.tokenizer import PIECE, Tokenizer
from shardwright.schemas.text.vocabulary import END_OF_TEXT, PAD_NAMES, Vocabulary

END_NAMES = (END_OF_TEXT, "<|end_of_text|>", "</s>", "<eos>")
"""A model with no padding token is usually padded with its end token."""
_BERT_SPECIAL_TOKENS = ("[CLS]", "[SEP]", "[MASK]")


def from_tokenizer_json(source: Source, text: str, options: VocabularyOptions) -> Vocabulary:
    """No id is added, so that every id has a row in a pretrained model's table."""
    if options.tokenizer not in (None, "bpe") or options.keep_case:
        raise UsageError(
            f"{source.display_path} defines its own tokenizer. Leave out {option('tokenizer')} and "
            f"{option('keep_case')}."
        )
    try:
        ids = LibraryTokenizer(text).ids_by_token()
        settings = json.loads(text)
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


def works_piece_by_piece(tokenizer_json: str) -> bool:
    """Whether a text's ids are sure to be those of its pieces, as `pieces.with_whitespace` cuts them.

    GPT-2's pattern never joins whitespace to the text before it. So this holds for the tokenizers that split by that
    pattern, and that add or change nothing at either end of a text.
    """
    settings = json.loads(tokenizer_json)
    *earlier, splitting = _stages(settings.get("pre_tokenizer"), "pretokenizers") or [{"type": None}]
    added = settings.get("added_tokens") or ()
    return (
        splitting["type"] == "ByteLevel"
        and splitting.get("use_regex", True)
        and splitting.get("add_prefix_space") is False
        and all(stage["type"] == "Digits" for stage in earlier)
        and not settings.get("normalizer")
        and all(stage["type"] == "ByteLevel" for stage in _stages(settings.get("post_processor"), "processors"))
        and all(PIECE.fullmatch(token["content"]) and not (token["lstrip"] or token["rstrip"]) for token in added)
        and (settings.get("truncation") or {}).get("direction", "Right") == "Right"
    )


def _stages(setting: dict | None, key: str) -> list[dict]:
    return setting.get(key, [setting]) if setting else []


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
