"""Refusing options that do not go together, or whose values only make sense beside others."""

import codecs
import re

from shardwright.pipelines.core.declarations import EXAMPLE_SPLIT
from shardwright.pipelines.core.names import FIRST_QUESTION
from shardwright.pipelines.core.options import WAYS_TO_SPLIT, Options
from shardwright.schemas.errors import UsageError, option, quote
from shardwright.schemas.text.tokenizer import BYTE_TOKENS
from shardwright.schemas.text.vocabulary import END_OF_TEXT, PAD, UNK


def check_conflicts(options: Options, has_categories: bool = False) -> None:
    """Refuse options that contradict each other. `has_categories` says that a schema has such features."""
    _check_chats(options)
    _check_split(options)
    _check_vocabulary(options, has_categories or bool(options.categorical))
    _check_documents(options)
    if options.max_length and options.pad_to and options.max_length > options.pad_to:
        raise UsageError(f"{option('pad_to')} cuts longer sequences, so {option('max_length')} cannot exceed it.")
    if options.pixel_range and options.pixel_range[0] >= options.pixel_range[1]:
        raise UsageError(f"{option('pixel_range')} takes the lower value first.")
    if options.delimiter is not None and not re.fullmatch(r"[\x01-\x09\x0b\x0c\x0e-!#-~]", options.delimiter):
        raise UsageError(f"{option('delimiter')} takes one ASCII character, or the word tab.")
    if not all(separator for _, separator in options.separators):
        raise UsageError(f"{option('separators')} needs the text that stands between the items of each column.")
    try:
        codecs.getincrementaldecoder(options.encoding or "utf-8")().decode(b"") + ""
    except (LookupError, TypeError):
        raise UsageError(
            f"{option('encoding')} {quote(options.encoding)} is not a text encoding. Try cp1252."
        ) from None


def _check_chats(options: Options) -> None:
    if not options.chat_features:
        return
    name = option("chat" if options.chat else "prompt")
    if len(options.text) != (not options.chat):
        raise UsageError(
            f"Name either the conversations, with {option('chat', 'COLUMN')}, or one column that completes the "
            f"{option('prompt')}, with {option('text', 'COLUMN')}."
        )
    if len(set(options.chat)) < len(options.chat):
        raise UsageError(f"{name} names a column twice. Name each once.")
    if options.vocab != "given":
        raise UsageError(
            f"{name} needs a model's tokenizer. Give {option('vocab')} hf://OWNER/MODEL, a model's folder, or a "
            "tokenizer.json such as `prep build-vocab --tokenizer bpe` makes."
        )
    if options.pack and options.chat[1:]:
        raise UsageError(f"A pair is compared within one record, so it cannot be packed. Leave out {option('pack')}.")
    for other in ("label", "label_from_name", "label_pattern", "categorical", "join", "columns", "drop"):
        if getattr(options, other):
            raise UsageError(
                f"{name} stores tokens and their loss mask, so it cannot go with {option(other)}. To store another "
                f"column, pass {option('keep')}."
            )


def _check_vocabulary(options: Options, has_categories: bool) -> None:
    auto, from_file = option("vocab", "auto"), option("vocab", "FILE")
    if options.hash_buckets and not has_categories:
        raise UsageError(f"{option('hash_buckets')} is for rare categories. Add {option('categorical', 'COLUMN')}.")
    if not (options.counts_tokens or has_categories) and (options.max_size or options.min_count > 1):
        remedy = "The bytes are fixed, so leave them out" if options.tokenizer == "byte" else f"Add {auto}"
        raise UsageError(f"{option('max_size')} and {option('min_count')} shape a new vocabulary. {remedy}.")
    if not (options.vocab or options.tokenizer) and (options.pack or options.eos):
        raise UsageError(
            f"{option('pack' if options.pack else 'eos')} needs tokens. Add {option('vocab', 'tokenizer.json')}, or "
            f"{option('tokenizer', 'byte')}, which needs no file."
        )
    if not options.vocab and (options.text or options.tokenizer or options.keep_case):
        raise UsageError(f"Tokens need a vocabulary. Add {auto}, or {from_file}.")
    if options.vocab != "auto":
        return
    if options.tokenizer == "wordpiece":
        raise UsageError(
            f"{option('tokenizer', 'wordpiece')} uses a model's own vocab.txt, and cannot build one. Leave it "
            f"out, or pass {from_file}."
        )
    if options.eos is not None and (
        options.eos in (PAD, UNK, *BYTE_TOKENS) or not re.fullmatch("[!-~]{2,}", options.eos)
    ):
        raise UsageError(
            f"{option('eos')} {quote(options.eos)} cannot name a new token. Use two or more ASCII characters with no "
            f"space, as in {option('eos', END_OF_TEXT)}."
        )
    smallest = len(BYTE_TOKENS) + 2 if options.tokenizer == "bpe" else 3 + bool(options.eos)
    if (options.max_size or smallest) < smallest:
        raise UsageError(f"{option('max_size')} leaves no room for a new token. Give {smallest} or more.")


def _check_documents(options: Options) -> None:
    if options.packing != "concat" and not options.pack:
        raise UsageError(f"{option('packing')} says how to pack. Add the rows' length, as in {option('pack', 1024)}.")
    conflicts = [
        ("pack", ("max_length", "pad_to"), "loses no token"),
        ("pack", ("label", "label_from_name", "label_pattern"), "puts several documents in a row"),
        ("pack", ("categorical",), "stores no inputs but tokens"),
        ("whole_documents", ("unwrap", "sentences", "skip_rows"), "keeps the text as it is"),
    ]
    for name, others, reason in conflicts:
        for other in (other for other in others if getattr(options, name) and getattr(options, other)):
            raise UsageError(f"{option(name)} {reason}, so it cannot go with {option(other)}. Leave that out.")


def _check_windows(options: Options) -> None:
    if not (options.window and options.time and options.label):
        raise UsageError(
            f"A forecast needs {option('window', 'N')}, the column of times as {option('time', 'COLUMN')}, and the "
            f"column to predict as {option('label', 'COLUMN')}. Add what is missing."
        )
    for other in ("stratify", "split_by", "pack", "vocab", "max_length", "pad_to", "near_dedupe"):
        if getattr(options, other):
            raise UsageError(f"Windows are numbers that are split by time. Leave out {option(other)}.")


def _check_split(options: Options) -> None:
    if options.window or options.horizon:
        _check_windows(options)
        return
    ways = [option(name) for name in WAYS_TO_SPLIT if getattr(options, name)]
    if ways and not options.split:
        raise UsageError(f"{ways[0]} says how to split. Add {option('split')}, as in {option('split', EXAMPLE_SPLIT)}.")
    if len(ways) > 1:
        raise UsageError(f"{ways[0]} and {ways[1]} are two ways to split. Choose one.")
    if options.date_order and not options.time:
        raise UsageError(f"{option('date_order')} says how to read times. Add {option('time', 'COLUMN')}.")
    if options.group == FIRST_QUESTION and options.has_split_counts:
        raise UsageError(
            f"Rows with one prompt stay in one split, which cannot meet exact counts. Give {option('split')} "
            f"fractions, or pass {option('split_by', 'row')}."
        )
    if (options.group or options.split_by == "cluster") and options.has_split_counts:
        raise UsageError(f"Whole groups cannot meet exact counts. With {ways[0]}, give {option('split')} fractions.")
    near_dedupe, by_cluster = option("near_dedupe", True), option("split_by", "cluster")
    if options.near_dedupe and options.split_by == "cluster":
        raise UsageError(f"{near_dedupe} drops near-duplicates, and {by_cluster} keeps them. Choose one.")
    if options.similarity != Options.similarity and not (options.near_dedupe or options.split_by == "cluster"):
        raise UsageError(f"{option('similarity')} says which texts are near-duplicates. Add {near_dedupe}.")
