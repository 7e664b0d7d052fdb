"""Rendering one row, which holds a conversation, a preference pair or a completion, as marked texts."""

import re
from typing import Any, NamedTuple

import msgspec

from shardwright.pipelines.core.names import SYSTEM_PROMPT, TOOLS
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.text import chat_formats, masking
from shardwright.pipelines.text.messages import (
    ASSISTANT,
    SYSTEM,
    USER,
    ConversationError,
    Message,
    messages_of,
    tools_of,
)
from shardwright.pipelines.text.turns import roles_in
from shardwright.schemas.columns.row_batch import FIX_THE_ROW
from shardwright.schemas.errors import option, quote
from shardwright.schemas.text.templates import TemplateRefusedError
from shardwright.schemas.text.vocabulary import Vocabulary

Row = dict[str, Any]


class BadValueError(Exception):
    def __init__(self, column: str, reason: object, remedy: str = FIX_THE_ROW) -> None:
        self.column, self.reason, self.remedy = column, str(reason), remedy


class Rendered(NamedTuple):
    texts: list[str]
    """One for each feature, or none if the row has nothing to learn."""
    question: str
    """The first thing that the user says."""


class Renderer:
    """One thread may use it at a time.

    Args:
        only_counts: Whether any text of about the right size will do for a conversation.

    Attributes:
        columns: Those that a row must be given with. A missing value is None.
    """

    def __init__(self, vocabulary: Vocabulary, options: Options, only_counts: bool = False) -> None:
        assert vocabulary.chat is not None
        self._chat, self._options, self._only_counts = vocabulary.chat, options, only_counts
        own = [*options.chat, SYSTEM_PROMPT, TOOLS] if options.chat else options.text
        self.columns = [*own, *filter(None, [options.prompt])]
        self._finder = chat_formats.turn_finder(vocabulary) if options.chat else None
        self._roles = roles_in(self._chat.template or "")
        self._opening = vocabulary.decode(vocabulary.opening)
        names = masking.special_names(vocabulary)
        self._starts_of_names = re.compile(f"(?=(?:{masking.any_of(names).pattern}))(.)")
        in_json = (msgspec.json.encode(name)[1:-1] for name in (*names, *masking.MARKS))
        self._needs_care = re.compile(b"|".join(map(re.escape, in_json)))

    def render(self, row: Row) -> Rendered:
        return self._conversations(row) if self._finder else self._completion(row)

    def _completion(self, row: Row) -> Rendered:
        for column, value in row.items():
            if not isinstance(value, str | int | float):
                reason = "the value is missing" if value is None else f"{quote(value)} is not text"
                raise BadValueError(column, reason, f"{FIX_THE_ROW}, read conversations with {option('chat')}")
        prompt, reply = (self._as_asked(self._escaped(str(row[column]), column)[0]) for column in self.columns[::-1])
        prompt, end = self._opening + prompt.removeprefix(self._opening), self._chat.end_tokens[0]
        text = prompt + reply.removesuffix(end) + end
        return Rendered([masking.marked(text, [(len(prompt), len(text))])] * bool(reply.strip()), prompt)

    def _conversations(self, row: Row) -> Rendered:
        columns, prompt_column = self._options.chat, self._options.prompt
        prompt = self._messages(row, prompt_column, USER) if prompt_column else None
        wholes, num_given = [], 0
        for column in columns:
            messages = self._messages(row, column, None if prompt is None else ASSISTANT)
            messages, num_given = _after_prompt(prompt, messages, column) if prompt else (messages, 0)
            wholes.append(messages)
        while wholes[1:] and all(each[num_given:] and each[num_given] == wholes[0][num_given] for each in wholes):
            num_given += 1
        replies = [[m for m in each[num_given:] if _is_learned(m)] for each in wholes]
        question = next((message["content"] for message in wholes[0] if message["role"] == USER), "")
        if not (all(replies) and any(m["content"].strip() or "tool_calls" in m for each in replies for m in each)):
            return Rendered([], question)
        texts = [self._marked(row, column, each, num_given) for column, each in zip(columns, wholes, strict=True)]
        return Rendered(texts, question)

    def _messages(self, row: Row, column: str, role: str | None) -> list[Message]:
        try:
            return messages_of(row[column], role, self._roles)
        except ConversationError as error:
            raise BadValueError(column, error) from None

    def _marked(self, row: Row, column: str, messages: list[Message], num_given: int) -> str:
        assert self._finder is not None
        if self._only_counts:
            return "".join(message["content"] for message in messages)
        is_learned = [n >= num_given and _is_learned(m) for n, m in enumerate(messages) if m["role"] == ASSISTANT]
        if row[SYSTEM_PROMPT] and messages[0]["role"] != SYSTEM:
            messages = self._messages(row, SYSTEM_PROMPT, SYSTEM) + messages
        try:
            (messages, tools), size = self._escaped([messages, tools_of(row[TOOLS])], column)
            text, spans = self._finder.find(messages, tools, size)
        except ConversationError as error:
            raise BadValueError(TOOLS, error) from None
        except TemplateRefusedError as error:
            remedy = f"{FIX_THE_ROW}, choose another {option('chat_template')}"
            raise BadValueError(column, f"the chat template {error}", remedy) from None
        learned = [span for span, wanted in zip(spans, is_learned, strict=True) if wanted]
        return self._as_asked(masking.marked(text, learned))

    def _escaped(self, value: Any, column: str | None) -> tuple[Any, int]:
        """Break up the names of special tokens in all of a value's strings. Also returns its size."""

        def escaped(each: Any) -> Any:
            if isinstance(each, dict):
                return dict(map(escaped, each.items()))
            if not isinstance(each, str):
                return list(map(escaped, each)) if isinstance(each, list | tuple) else each
            for mark in (mark for mark in masking.MARKS if mark in each):
                raise BadValueError(column or "", f"it holds U+{ord(mark):X}, which Unicode says is no character")
            return self._starts_of_names.sub(rf"\1{masking.ESCAPE}", each)

        try:
            saved = msgspec.json.encode(value, enc_hook=str)
        except UnicodeEncodeError:
            raise BadValueError(column or "", "a string holds half of a surrogate pair") from None
        return escaped(value) if self._needs_care.search(saved) else value, len(saved)

    def _as_asked(self, text: str) -> str:
        return text.replace(masking.ESCAPE, "") if self._options.special_tokens == "parse" else text


def _is_learned(message: Message) -> bool:
    """In OpenAI's format, a weight of 0 keeps a reply as context only."""
    return message["role"] == ASSISTANT and message.get("weight") != 0


def _after_prompt(prompt: list[Message], messages: list[Message], column: str) -> tuple[list[Message], int]:
    """The whole conversation, and how many of its messages are the prompt. Many sets of pairs repeat the prompt."""
    (given_system, asked), (own_system, own) = _system_and_rest(prompt), _system_and_rest(messages)
    if asked and own[: len(asked)] == asked:
        return (system := own_system or given_system) + own, len(system) + len(asked)
    if asked and own and asked[-1]["role"] == own[0]["role"] == USER:
        remedy = f"{FIX_THE_ROW}, leave out {option('prompt')} if the conversations are whole"
        raise BadValueError(column, "it starts with a question of its own, which is not the prompt", remedy)
    return prompt + messages, len(prompt)


def _system_and_rest(messages: list[Message]) -> tuple[list[Message], list[Message]]:
    count = int(bool(messages) and messages[0]["role"] == SYSTEM)
    return messages[:count], messages[count:]
