"""Putting conversations, as different tools save them, into the one form that chat templates take."""

import ast
import json
import re
from collections.abc import Collection
from typing import Any

from shardwright.schemas.errors import quote

Message = dict[str, Any]

SYSTEM, USER, ASSISTANT, TOOL = "system", "user", "assistant", "tool"
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
"""Each template reads one of these, so a reply's reasoning is given under all of them."""
_CALL = "function_call"
_ROLES = (
    dict.fromkeys([SYSTEM, "developer"], SYSTEM)
    | dict.fromkeys([USER, "human", "prompter"], USER)
    | dict.fromkeys([ASSISTANT, "gpt", "chatgpt", "bard", "bing", "bot", "model", _CALL], ASSISTANT)
    | dict.fromkeys([TOOL, "function", "function_response", "observation", "ipython"], TOOL)
)
_TEXT_PARTS = ("text", "input_text", "output_text")
_SAVED_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](role|from|content|value)["']\s*:""")


class ConversationError(Exception):
    """A row is not a conversation that can be learned from. The message says why."""


def messages_of(value: Any, role: str | None, other_roles: Collection[str] = ()) -> list[Message]:
    """The messages in a cell.

    Args:
        role: Who says a cell of plain text, if one is allowed.
        other_roles: The roles that the template knows besides the usual four.
    """
    if isinstance(value, str) and _SAVED_MESSAGES.match(value):
        value = _parsed(value, "the list of messages")
    if isinstance(value, str) and role:
        return [{"role": role, "content": value}]
    if value is None:
        raise ConversationError("the value is missing")
    if not isinstance(value, list | dict):
        raise ConversationError(f'{quote(value)} is not a list of messages like {{"role": "user", "content": "Hi"}}')
    messages = []
    for number, given in enumerate(value if isinstance(value, list) else [value], 1):
        try:
            messages.append(_message(given, other_roles))
        except ConversationError as error:
            raise ConversationError(f"message {number}: {error}") from None
    return messages


def tools_of(value: Any) -> list[Any] | None:
    """The functions that a conversation may call."""
    tools = _parsed(value, "the list of tools") if isinstance(value, str) and value else value
    if tools and not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        raise ConversationError(f"the tools, {quote(value)}, are not a list of objects")
    return tools or None


def without_nulls(value: Any) -> Any:
    """A column of structs gives every object the keys of all the others."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def _parsed(text: str, what: str) -> Any:
    """JSON, or the literals that pandas writes into a CSV file for a list."""
    try:
        return ast.literal_eval(text.strip()) if re.match(r"[\s\[{]*'", text) else json.loads(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise ConversationError(f"{what}, {quote(text)}, is not valid JSON") from None


def _message(given: Any, other_roles: Collection[str]) -> Message:
    if not isinstance(given, dict):
        raise ConversationError(f'{quote(given)} is not an object like {{"role": "user", "content": "Hi"}}')
    if len(given) == 2 and given.get("role") in (USER, ASSISTANT, SYSTEM) and type(given.get("content")) is str:
        return given
    message = {key: value for key, value in given.items() if value is not None}
    named, content = message.pop("role", message.pop("from", None)), message.pop("content", message.pop("value", None))
    if not isinstance(named, str):
        raise ConversationError('it has no "role" or "from"')
    if (role := named if named in other_roles and named not in _ROLES else _ROLES.get(named.strip().lower())) is None:
        raise ConversationError(f"the role {quote(named)} is not system, user, assistant or tool")
    if reasoning := next(filter(None, map(message.get, REASONING_KEYS)), None):
        message = dict.fromkeys(REASONING_KEYS, reasoning) | message
    calls = message.pop("tool_calls", None) or message.pop(_CALL, None)
    if named == _CALL:
        calls, content = _parsed(content, "the call") if isinstance(content, str) else content, ""
    if calls and role == ASSISTANT:
        calls = _parsed(calls, "the list of calls") if isinstance(calls, str) else calls
        message["tool_calls"] = list(map(_call, calls if isinstance(calls, list) else [calls]))
    elif content is None:
        raise ConversationError('it has no "content" or "value"')
    return {"role": role, "content": _text(content or "" if calls else content, role)} | message


def _text(content: Any, role: str) -> str:
    if isinstance(content, str):
        return content
    are_parts = isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content)
    if role == TOOL and not (are_parts and content):
        return json.dumps(content, ensure_ascii=False, default=str)
    if not are_parts:
        raise ConversationError(f"its content, {quote(content)}, is neither text nor a list of parts")
    for part in content:
        if part["type"] not in _TEXT_PARTS or not isinstance(part.get("text"), str):
            raise ConversationError(f"it has a part of the type {quote(part['type'])}, and only text can be learned")
    return "".join(part["text"] for part in content)


def _call(given: Any) -> dict[str, Any]:
    """OpenAI saves a call's arguments as JSON text, which most templates would quote a second time."""
    function = given.get("function", given) if isinstance(given, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise ConversationError(f"the tool call {quote(given)} names no function")
    arguments = function.get("arguments") or {}
    arguments = _parsed(arguments, "the arguments") if isinstance(arguments, str) else arguments
    if not isinstance(arguments, dict):
        raise ConversationError(f"the arguments of {quote(function['name'])} are not an object")
    call = {"type": "function"} if function is given else given | {"type": "function"}
    if given.get("id"):
        call["id"] = given["id"]
    return call | {"function": {"name": function["name"], "arguments": arguments}}
