"""Chat records and models' replies, as the providers' APIs and the training sets write them."""

import ast
import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from diversa.data.tables._records import leaves

ROLES = ("system", "user", "assistant", "tool")
_ALIASES = {
    **dict.fromkeys(("developer",), "system"),
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model", "bing", "bard", "ai"), "assistant"),
    **dict.fromkeys(("function", "function_call", "observation", "ipython"), "tool"),
}
ALPACA = {"system": "system", "instruction": "user", "input": "user", "output": "assistant"}
ALPACA |= {"context": "user", "response": "assistant"}

# Where a reply stands, inside any envelope, and a field below it by which it is known.
_REPLIES = {
    "choices.message": ("role", "content"),  # OpenAI's chat completions
    "choices.text": (),  # its older completions
    "candidates.content": ("role", "parts.text"),  # Gemini
    "output": ("content.annotations", "call_id"),  # OpenAI's responses
    "result.message": ("role",),  # Anthropic's batches
}
# What a turn says, and what a part of that says.
_SAID = ("content", "parts", "value", "text", "refusal", "tool_calls", "function_call")
_CALLS = ("function", "functionCall", "function_call", "toolUse")
_ARGUMENTS = ("arguments", "input", "args")
_RESULTS = ("functionResponse", "function_response", "toolResult")
_ATTACHED = re.compile(r"(input_)?(image|audio|video|file|source|inline)")
# OpenAI's responses list these beside the turns, with a type in place of a role.
_STEP = re.compile(r"reasoning|\w+_call(_output)?")

Turns = list[tuple[str, str]]


def reply_path(records: Iterable[Any]) -> str | None:
    """The column that holds the replies, if these are a known API's."""
    fields = (field for record in records if isinstance(record, dict) for field in record.items())
    nested = ((key, value) for key, value in fields if isinstance(value, dict | list))
    paths = dict.fromkeys(path for key, value in nested for path, _ in leaves(value, f".{key}"))
    for reply, signs in _REPLIES.items():
        for end in [f".{reply}.{sign}" for sign in signs] or [f".{reply}"]:
            for path in paths:
                if path.endswith(end):
                    return f"{path.removesuffix(end)}.{reply}"[1:]
    return None


def has_failed(fields: Mapping[str, Any]) -> bool:
    return any("error" in name.split(".") and value for name, value in fields.items())


def is_whole(record: dict[str, Any], key: str) -> bool:
    """Conversations, and what a turn says, are not taken apart into columns."""
    return is_conversation(record[key]) or (key in _SAID and _is_turn(record))


def is_conversation(cell: Any) -> bool:
    cell = _unquoted(cell)
    if isinstance(cell, Mapping):  # an author may have a role too
        return role_named(_speaker(cell)) is not None and any(key in cell for key in _SAID)
    return isinstance(cell, list) and bool(cell) and _is_turn(cell[0])


def is_alpaca(names: Sequence[str]) -> bool:
    return "instruction" in names and ("output" in names or "response" in names)


def role_named(name: Any) -> str | None:
    name = str(name).strip().lower()
    return name if name in ROLES else _ALIASES.get(name)


def turns(cell: Any) -> Turns:
    """Raises ValueError with what is wrong with the cell."""
    cell = _unquoted(cell) or []
    listed = [cell] if isinstance(cell, Mapping) else cell
    if not isinstance(listed, list) or not all(map(_is_turn, listed)):
        raise ValueError("is not a list of turns like the others")
    found = []
    for turn in listed:
        if (role := role_named(speaker := _speaker(turn))) is None:
            roles = ", ".join(ROLES)
            raise ValueError(f"has a turn by {str(speaker)[:40]!r}, who is none of {roles}")
        parts = [turn] if _is_step(turn) else _parts(turn)
        found += [("tool" if _is_result(part) else role, text_of(part)) for part in parts]
    return found


def alpaca_turns(fields: Mapping[str, Any]) -> Turns:
    return [(role, text_of(fields.get(name))) for name, role in ALPACA.items()]


def attachments(cell: Any) -> list[str]:
    """A digest of each picture, sound or file in a conversation. Those have no text."""
    cell = _unquoted(cell) or []
    parts = [
        part for turn in ([cell] if isinstance(cell, Mapping) else cell) for part in _parts(turn)
    ]
    attached = [part for part in parts if _is_attachment(part)]
    return [
        hashlib.sha256(_spelled(part).encode(errors="replace")).hexdigest() for part in attached
    ]


def _is_attachment(part: Any) -> bool:
    return isinstance(part, Mapping) and any(part[key] and _ATTACHED.match(key) for key in part)


def said_by(conversation: Turns, roles: Sequence[str]) -> str:
    return "\n".join(text for role, text in conversation if role in roles and text.strip())


def text_of(part: Any) -> str:
    """A call of a tool is written out. Pictures and a model's hidden reasoning have no text."""
    if isinstance(part, list):
        return "\n".join(filter(None, map(text_of, part)))
    if not isinstance(part, Mapping):
        return str(part or "")
    if part.get("thought") or part.get("type") in ("thinking", "reasoning"):
        return ""
    call = next((part[key] for key in _CALLS if isinstance(part.get(key), Mapping)), part)
    for key in _ARGUMENTS:
        if call.get(key) is not None:
            return f"{call.get('name') or ''}({_spelled(call[key])})"
    for key in (*_RESULTS, "output", "action"):
        if part.get(key):
            return _spelled(part[key])
    return text_of(_parts(part))


def _parts(turn: Mapping[str, Any]) -> list[Any]:
    said = [turn[key] for key in _SAID if turn.get(key)]
    return [part for value in said for part in (value if isinstance(value, list) else [value])]


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _is_turn(item: Any) -> bool:
    return isinstance(item, Mapping) and _speaker(item) is not None


def _speaker(turn: Mapping[str, Any]) -> Any:
    if _is_step(turn):
        return "assistant"
    speaker = turn.get("role") or (turn.get("from") if "value" in turn else None)
    return speaker or ("user" if _has_text_parts(turn) else None)  # as Gemini takes it


def _has_text_parts(turn: Mapping[str, Any]) -> bool:
    parts = turn.get("parts")
    return isinstance(parts, list) and any(isinstance(p, Mapping) and "text" in p for p in parts)


def _is_step(turn: Mapping[str, Any]) -> bool:
    return not turn.get("role") and _STEP.fullmatch(str(turn.get("type"))) is not None


def _is_result(part: Any) -> bool:
    if not isinstance(part, Mapping):
        return False
    return str(part.get("type")).endswith(("_result", "_output")) or any(map(part.get, _RESULTS))


def _unquoted(cell: Any) -> Any:
    """A CSV file holds a conversation as JSON, or as Python printed it."""
    if isinstance(cell, str) and cell.startswith("[{"):
        for parse in (json.loads, ast.literal_eval, _printed_array):
            try:
                return parse(cell)
            except (ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
                continue
    return cell


def _printed_array(text: str) -> Any:
    """NumPy puts no commas between the turns."""
    return ast.literal_eval(re.sub(r"\}\s+\{(?=')", "}, {", text))
