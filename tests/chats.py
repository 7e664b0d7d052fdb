"""Tiny models' folders for chats. Their templates are our own, in the styles of four families of models.

The templates mark the assistant's turns as `transformers` wants. A model's folder gets one without the marks.
"""

import json
import re
import string
from pathlib import Path

TEMPLATES = {path.stem: path.read_text() for path in sorted((Path(__file__).parent / "chat_templates").iterdir())}
SPECIAL = [
    "<s>",
    "</s>",
    "<|start_header_id|>",
    "<|end_header_id|>",
    "<|eot_id|>",
    "[INST]",
    "[/INST]",
    "[TOOL_CALLS]",
    "[TOOL_RESULTS]",
    "[/TOOL_RESULTS]",
    "<start_of_turn>",
    "<end_of_turn>",
    "<|im_start|>",
    "<|im_end|>",
]
_ORDINARY = ["<think>", "</think>"]
_WORDS = [" the", " a", " is", "ing", "er", "\n\n", " Hello", "Hello", "user", "model", "assistant"]
_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTE_NAMES = {n: chr(n) for n in _BYTES} | {n: chr(256 + at) for at, n in enumerate(sorted({*range(256)} - {*_BYTES}))}
_SPLIT = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def without_marks(template):
    return re.sub(r"(end)?generation(?= -?%\})", lambda tag: "endif" if tag[1] else "if true", template)


def tokenizer_json(style):
    """Mistral's and Gemma's are in the manner of SentencePiece, and the others spell bytes. All add <s> themselves."""
    if style in ("mistral", "gemma"):
        alphabet = [*(f"<0x{n:02X}>" for n in range(256)), "▁", "\n", *string.ascii_letters]
        words = [word.replace(" ", "▁") for word in _WORDS]
        spaces = {"type": "Metaspace", "replacement": "▁", "split": False}
        spaces["prepend_scheme"] = "first" if style == "mistral" else "never"
        steps = [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
        ]
        settings = {"pre_tokenizer": spaces, "decoder": {"type": "Sequence", "decoders": steps}}
    else:
        alphabet, words = list(BYTE_NAMES.values()), [word.translate(BYTE_NAMES) for word in _WORDS]
        as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": style == "qwen"}
        split = {"type": "Split", "pattern": {"Regex": _SPLIT}, "behavior": "Isolated", "invert": False}
        steps = {"type": "Sequence", "pretokenizers": [split, as_bytes]}
        settings = {"pre_tokenizer": as_bytes if style == "qwen" else steps, "decoder": as_bytes}
    merges = list(dict.fromkeys((word[:stop], word[stop]) for word in words for stop in range(1, len(word))))
    ids = {token: number for number, token in enumerate([*alphabet, *map("".join, merges)])}
    matching = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [
        {"id": number, "content": name, "special": name in SPECIAL, **matching}
        for number, name in enumerate(SPECIAL + _ORDINARY, len(ids))
    ]
    parts = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    first = {"<s>": {"id": "<s>", "ids": [len(ids)], "tokens": ["<s>"]}}
    pair = [*parts, {"Sequence": {"id": "B", "type_id": 0}}]
    settings["post_processor"] = {"type": "TemplateProcessing", "single": parts, "pair": pair, "special_tokens": first}
    model = {"type": "BPE", "vocab": ids, "merges": merges, "byte_fallback": style in ("mistral", "gemma")}
    return json.dumps({"version": "1.0", "added_tokens": added, "model": model, **settings})


def write_model(style, folder="model", template=None):
    (folder := Path(folder)).mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(tokenizer_json(style))
    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template or without_marks(TEMPLATES[style])}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def turns(*texts):
    """The user and the assistant in turn."""
    return [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]
