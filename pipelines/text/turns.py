"""Finding the assistant's turns in the text of a chat template that does not mark them.

A conversation is rendered twice: as it is, and as a sketch, in which each reply is only a placeholder. The sketch shows
what stands between the replies, which must be the same in both. A turn starts where the template's generation prompt
ends, and ends with an end token. Made-up conversations show beforehand what those are. Nothing depends on a reply's
text appearing unchanged, or on one rendering being the start of another, so a template may trim and rewrite.
"""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from shardwright.pipelines.text.masking import PLACEHOLDER, any_of
from shardwright.pipelines.text.messages import ASSISTANT, REASONING_KEYS, SYSTEM, TOOL, USER, Message
from shardwright.schemas.errors import quote
from shardwright.schemas.text.templates import Template, TemplateRefusedError
from shardwright.schemas.text.vocabulary import ChatFormat

Span = tuple[int, int]

_NO_END = "does not end each reply with a token, and start the next with a header"


def _placeholder(number: int) -> str:
    return f"{PLACEHOLDER}{number}{PLACEHOLDER}"


def _made_up(*roles: str) -> list[Message]:
    """A conversation of placeholders. The assistant calls a tool if the next turn is its result."""
    messages: list[Message] = [{"role": role, "content": _placeholder(n)} for n, role in enumerate(roles)]
    for number in (number for number, role in enumerate(roles) if role == TOOL):
        call = {"type": "function", "id": "call00001", "function": {"name": "f", "arguments": {}}}
        messages[number - 1] = _sketched(messages[number - 1] | {"tool_calls": [call]}, number - 1)
        messages[number] |= {"tool_call_id": "call00001", "name": "f"}
    return messages


def _sketched(reply: Message, number: int) -> Message:
    """A reply that has only a placeholder. It keeps its calls, since their results may repeat their names."""
    if not (calls := reply.get("tool_calls")):
        return {"role": ASSISTANT, "content": _placeholder(number)}
    arguments = {"arguments": {"x": _placeholder(number)}}
    calls = [call | {"function": call["function"] | arguments} for call in calls]
    return {"role": ASSISTANT, "content": "", "tool_calls": calls}


def _between(text: str, number: int, later: int | None = None) -> str:
    """The text after one placeholder, up to a later one or else to the end."""
    _, found, rest = text.rpartition(_placeholder(number))
    if not found or (later is not None and _placeholder(later) not in rest):
        raise TemplateRefusedError("leaves out a turn")
    return rest if later is None else rest.partition(_placeholder(later))[0]


def _common_length(one: str, other: str) -> int:
    return sum(itertools.takewhile(bool, map(str.__eq__, one, other)))


class _Opening(NamedTuple):
    header: str
    """What stands before every reply."""
    prefill: str
    """What the generation prompt has after that, such as <think>. Earlier turns may lack it."""


class TurnFinder:
    """Raises `TemplateRefusedError` if it cannot find the turn of even the simplest conversation.

    Args:
        tokens: The tokenizer's added tokens, which are never divided.
        suffix: The token to put after a conversation, if any.

    Attributes:
        end_tokens: Those of the format, and any other that the template ends a reply with.
    """

    def __init__(self, template: Template, chat: ChatFormat, tokens: Collection[str], suffix: str = "") -> None:
        self._template, self._tokens, self._suffix = template, any_of(tokens), suffix
        self._adapters: list[Callable[[Message], Message]] = []
        self._adapt_if_needed(_made_up(USER, ASSISTANT), _with_parts)
        self.end_tokens = list(chat.end_tokens)
        self._problems: dict[str, str] = {}
        self._openings = {USER: self._opening_after(_made_up(USER, ASSISTANT, USER))}
        with contextlib.suppress(TemplateRefusedError):
            self._add_end_token(_between(self._render(_made_up(USER, ASSISTANT, USER), prompts=True), 1, 2), 0)
        self._add_end_token(_between(self._whole(_made_up(USER, ASSISTANT)), 1), 0)
        self._check(_made_up(USER, ASSISTANT))
        for kind, learn in (ASSISTANT, self._learn_later_turns), (TOOL, self._learn_tools):
            try:
                learn()
            except TemplateRefusedError as error:
                self._problems[kind] = str(error)

    def _render(self, messages: Sequence[Message], tools: Any = None, prompts: bool = False, size: int = 0) -> str:
        for adapter in self._adapters:
            messages = list(map(adapter, messages))
        return self._template.render(messages, tools, prompts, size)

    def _whole(self, messages: Sequence[Message], tools: Any = None, size: int = 0) -> str:
        text = self._render(messages, tools, size=size)
        return text if text.rstrip().endswith(self._suffix) else text + self._suffix

    def _adapt_if_needed(self, messages: list[Message], adapter: Callable[[Message], Message]) -> None:
        """Some templates show a reply only if it is given in another form."""
        for adapters in [], [adapter]:
            with contextlib.suppress(TemplateRefusedError):
                if _placeholder(1) in self._render(list(map(adapter, messages)) if adapters else messages):
                    self._adapters += adapters
                    return

    def _add_end_token(self, after_reply: str, place: int) -> None:
        if (found := self._tokens.findall(after_reply)) and set(found).isdisjoint(self.end_tokens):
            self.end_tokens.append(found[place])
        self._ends = any_of(self.end_tokens)

    def _opening_after(self, messages: list[Message]) -> _Opening:
        """`messages` end with a reply and one more turn, so that the reply is rendered as an earlier one."""
        asked, number = messages[:-2], len(messages) - 3
        prompt = _between(self._render(asked, prompts=True), number)
        try:
            shown = _between(self._render(messages, prompts=True), number, number + 1)
        except TemplateRefusedError:
            shown = _between(self._render(messages[:-1]), number, number + 1)
        if self._render(asked) == self._render(asked, prompts=True):
            prompt = shown.rstrip(" ")  # It has no generation prompt.
        stop = _common_length(prompt, shown)
        with contextlib.suppress(TemplateRefusedError):  # The prompt may close a block that this reply fills.
            reasoned = messages[-2] | dict.fromkeys(REASONING_KEYS, "Because")
            stop = min(stop, _common_length(prompt, _between(self._render([*asked, reasoned]), number)))
        stop = min([stop, *(found.start() for found in self._tokens.finditer(shown) if found.end() > stop)])
        start = max((found.start() for found in self._tokens.finditer(shown, 0, stop)), default=0)
        if not shown[start:stop]:
            raise TemplateRefusedError("puts nothing between a question and its reply")
        return _Opening(shown[start:stop], prompt[stop:])

    def _learn_later_turns(self) -> None:
        self._check(_made_up(USER, ASSISTANT, USER, ASSISTANT))

    def _learn_tools(self) -> None:
        messages = _made_up(USER, ASSISTANT, TOOL, ASSISTANT, USER)
        self._adapt_if_needed(messages[:2], _with_arguments_as_text)
        if _placeholder(1) not in (text := self._whole(messages[:2])):
            raise TemplateRefusedError("leaves out tool calls")
        self._add_end_token(_between(text, 1), -1)
        self._openings[TOOL] = self._opening_after(messages)
        self._check(messages[:-1])

    def _check(self, messages: list[Message]) -> None:
        text, spans = self.find(messages)
        learned = "".join(text[start:stop] for start, stop in spans)
        for number, message in enumerate(messages):
            if message["role"] != ASSISTANT and _placeholder(number) in learned:
                raise TemplateRefusedError(_NO_END)

    def markup(self) -> list[str]:
        """The tokens that divide turns, whether or not the tokenizer calls them special."""
        question, prompt = (self._render(_made_up(USER), prompts=prompts) for prompts in (False, True))
        header = self._tokens.findall(prompt, len(question))[:1]
        return sorted({*self._tokens.findall(question), *header, *self.end_tokens})

    def drops_system_turns(self) -> bool:
        with contextlib.suppress(TemplateRefusedError):
            return _placeholder(0) not in self._render(_made_up(SYSTEM, USER, ASSISTANT))
        return False

    def find(self, messages: Sequence[Message], tools: Any = None, size: int = 0) -> tuple[str, list[Span]]:
        """A conversation's text, and where each reply is in it. No message may spell an end token."""
        for number, message in enumerate(messages if self._problems else (), 1):
            kind = TOOL if "tool_calls" in message else message["role"]
            if kind in self._problems and (kind == TOOL or number < len(messages)):
                raise TemplateRefusedError(self._problems[kind])
        text = self._whole(messages, tools, size)
        sketch = [_sketched(each, n) if each["role"] == ASSISTANT else each for n, each in enumerate(messages)]
        gaps, prefills = self._gaps(self._whole(sketch, tools, size), messages)
        spans: list[Span] = []
        at = 0
        for (gap, following), prefill in zip(itertools.pairwise(gaps), prefills, strict=True):
            start, is_last = at + len(gap), len(spans) == len(prefills) - 1
            stops = (found.end() for found in self._ends.finditer(text, start))
            fitting = (
                s for s in stops if text.startswith(following, s) and (s + len(following) == len(text) or not is_last)
            )
            if not text.startswith(gap, at) or (at := next(fitting, -1)) < 0:
                raise TemplateRefusedError("changes the text around a reply with what the reply says")
            spans.append((start + len(prefill) * text.startswith(prefill, start), at))
        return text, spans

    def _gaps(self, sketch: str, messages: Iterable[Message]) -> tuple[list[str], list[str]]:
        """The text before each reply and after the last, and each reply's prefill."""
        gaps, prefills, at, before = [], [], 0, USER
        for number, message in enumerate(messages):
            if message["role"] == ASSISTANT:
                header, prefill = self._openings.get(before, self._openings[USER])
                if (place := sketch.find(_placeholder(number), at)) < 0:
                    is_shown = _placeholder(number) in sketch
                    raise TemplateRefusedError(_NO_END if is_shown else f"leaves out message {number + 1}")
                if (start := sketch.rfind(header, max(at - len(header), 0), place)) < 0:
                    raise TemplateRefusedError(f"does not put {quote(header)} before message {number + 1}")
                if (end := self._ends.search(sketch, place)) is None:
                    raise TemplateRefusedError("ends a reply with no special token, so a model could not learn to stop")
                gaps.append(sketch[at : start + len(header)])
                prefills.append(prefill)
                at = end.end()
            before = message["role"]
        return [*gaps, sketch[at:]], prefills


def _with_parts(message: Message) -> Message:
    return message | {"content": [{"type": "text", "text": message["content"]}]}


def _with_arguments_as_text(message: Message) -> Message:
    def as_text(function: dict[str, Any]) -> dict[str, Any]:
        return function | {"arguments": json.dumps(function["arguments"], ensure_ascii=False)}

    calls = [call | {"function": as_text(call["function"])} for call in message.get("tool_calls", ())]
    return message | {"tool_calls": calls} if calls else message


def roles_in(template: str) -> set[str]:
    """The roles that a template compares a message's with."""
    return set(re.findall(r"""role["']?\]?\s*==\s*["'](\w+)["']""", template))
