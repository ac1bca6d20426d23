"""Chat records and models' replies, as the providers' APIs and the training sets write them."""

import ast
import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from diversa.data.tables._records import leaves

ROLES = ("system", "user", "assistant", "tool")
_ALIASES = {
    "developer": "system",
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
# What a turn says. Its other fields describe it, as a training set's language and votes do.
_SAID: tuple[str, ...] = ("content", "parts", "value", "text", "refusal", "transcript")
_SAID += ("tool_calls", "function_call")
_REASONING = ("reasoning_content", "reasoning", "thinking")
_CALLS = ("function", "functionCall", "function_call", "toolUse", "custom")
_ARGUMENTS = ("arguments", "input", "args")
_RESULTS = ("functionResponse", "function_response", "toolResult")
_ATTACHED = re.compile(r"(input_)?(image|audio|video|file|source|inline)")
_MEDIA = re.compile(r"((in|out)put_)?(image|audio|video|file|document|inline)(_?(url|[dD]ata))?")
# New types of item keep coming, so all of an item is text but what these name: its bookkeeping,
# hidden reasoning, and what a server listed or found.
_NO_TEXT = re.compile(
    r"(\w+_)?(ids?|status|signature|fingerprint|metadata|error|logprobs|citations|annotations)"
    r"|((content|mime)_)?type|role|index|phase|caller|created_by|(\w+_)?server_\w+|cache_\w+"
    r"|encrypted\w*|(redacted_)?(reasoning|thinking|thought)\w*|tools|sources|results|outputs"
)
_HIDDEN = re.compile(r"(redacted_)?(reasoning|thinking)|web_search_result")
_BASE64 = re.compile(r"data:\S+;base64,.*|(?=.*\d)(?=.*[a-z])(?=.*[A-Z])[A-Za-z\d+/_-]{80,}=*")
# Items of these types show that a list is a conversation, even if it has no turn with a role.
_STEP = re.compile(r"reasoning|\w+_call(_output)?")
_OUTCOME = re.compile(r"(^|\.)(type|status|(finish|stop|incomplete_details.)_?reason)$", re.I)
_FAILURE = re.compile(
    r"error|fail|expired|cancel|refusal|filter|block|safety|prohibited|recitation|spii", re.I
)

Turns = list[tuple[str, str]]


def reply_path(records: Iterable[Any]) -> str | None:
    """The column that holds the replies, if these are a known API's."""
    fields = (field for record in records if isinstance(record, dict) for field in record.items())
    nested = ((k, value) for k, value in fields if isinstance(value, dict | list) or k == "object")
    paths = dict(leaf for key, value in nested for leaf in leaves(value, f".{key}"))
    if any(path.endswith(".choices.label") for path in paths):
        return None  # a question's choices
    for reply, signs in _REPLIES.items():
        for end in [f".{reply}.{sign}" for sign in signs] or [f".{reply}"]:
            for path in paths:
                if path.endswith(end):
                    return f"{path.removesuffix(end)}.{reply}"[1:]
    for path, value in paths.items():
        if path.endswith(".object") and value == "response":
            return f"{path.removesuffix('object')}output"[1:]
    return None


def has_failed(fields: Mapping[str, Any]) -> bool:
    """Whether a record with nothing to score says that it failed, expired or was blocked."""
    return any(
        "error" in name.split(".") or (_OUTCOME.search(name) and _FAILURE.search(str(value)))
        for name, value in fields.items()
        if value
    )


def is_whole(record: dict[str, Any], key: str) -> bool:
    """Conversations, and what a turn says, are not taken apart into columns."""
    is_output = key == "output" and record.get("object") == "response"
    return is_output or is_conversation(record[key]) or (key in _SAID and _is_turn(record))


def is_conversation(cell: Any) -> bool:
    cell = _unquoted(cell)
    if isinstance(cell, Mapping):  # an author may have a role too
        return role_named(_speaker(cell)) is not None and any(key in cell for key in _SAID)
    if not (isinstance(cell, list) and cell):
        return False
    return _is_turn(cell[0]) or (_is_item(cell[0]) and any(map(_is_turn, cell)))


def is_alpaca(names: Sequence[str]) -> bool:
    return "instruction" in names and ("output" in names or "response" in names)


def role_named(name: Any) -> str | None:
    name = str(name).strip().lower()
    return name if name in ROLES else _ALIASES.get(name)


def turns(cell: Any) -> Turns:
    """Raises ValueError with what is wrong with the cell."""
    cell = _unquoted(cell) or []
    listed = [cell] if isinstance(cell, Mapping) else cell
    if not isinstance(listed, list) or not all(_is_turn(x) or _is_item(x) for x in listed):
        raise ValueError("is not a list of turns like the others")
    found = []
    for turn in listed:
        if _is_item(turn):
            role, parts = role_named(turn.get("role")) or "assistant", [turn]
        elif named := role_named(speaker := _speaker(turn)):
            role, parts = named, _parts(turn)
        else:
            roles = ", ".join(ROLES)
            raise ValueError(f"has a turn by {str(speaker)[:40]!r}, who is none of {roles}")
        found += [("tool" if _is_result(part) else role, text_of(part)) for part in parts]
    return found


def alpaca_turns(fields: Mapping[str, Any]) -> Turns:
    said = {name: text_of(fields.get(name)) for name in ALPACA}
    for name, other_name in ("input", "context"), ("output", "response"):
        if said[name].strip() == said[other_name].strip():
            del said[other_name]
    return [(ALPACA[name], text) for name, text in said.items()]


def opening(fields: Mapping[str, Any], conversation: Turns) -> Turns:
    """A system prompt and earlier turns that stand in columns of their own."""
    system = fields.get("system") or fields.get("system_prompt")
    is_new = isinstance(system, str) and ("system", system) not in conversation
    found = [("system", str(system))] if is_new else []
    for pair in history if isinstance(history := fields.get("history"), list) else ():
        if isinstance(pair, list):
            found += zip(("user", "assistant"), map(text_of, pair), strict=False)
    return found


def unspoken(cell: Any) -> list[str]:
    """What tells conversations apart beside their text: reasoning, and a digest of each file."""
    cell = _unquoted(cell) or []
    listed = [cell] if isinstance(cell, Mapping) else cell
    parts = [part for turn in listed for part in ([turn] if _is_item(turn) else _parts(turn))]
    attached = (
        value
        for part in parts
        if isinstance(part, Mapping) and not _is_hidden(part)
        for key, value in part.items()
        if key not in _SAID and value
        if _ATTACHED.match(key) or (_may_be_text(key) and _holds_blob(value))
    )
    digests = list(map(_digest, attached))
    holders = (x for x in (*listed, *parts) if isinstance(x, Mapping))
    thoughts = (x[key] for x in holders for key in _REASONING if isinstance(x.get(key), str))
    return digests + list(filter(str.strip, thoughts))


def offered_tools(fields: Mapping[str, Any]) -> list[str]:
    """A digest of them, if there are any. Like a system prompt, they are part of what is asked."""
    tools = {
        name: value
        for name, value in sorted(fields.items())
        if name.partition(".")[0] in ("tools", "functions") and value not in (None, "", [], "[]")
    }
    return [_digest(tools)] if tools else []


def _digest(value: Any) -> str:
    return hashlib.sha256(_spelled(value).encode(errors="replace")).hexdigest()


def said_by(conversation: Turns, roles: Sequence[str]) -> str:
    return "\n".join(text for role, text in conversation if role in roles and text.strip())


def text_of(part: Any) -> str:
    """A call is written as ``name(arguments)``, and any other item as ``type(field=value)``."""
    if isinstance(part, list):
        return "\n".join(filter(None, map(text_of, part)))
    if not isinstance(part, Mapping):
        return str(part or "")
    if _is_hidden(part):
        return ""
    for key in (*_RESULTS, "output") if _is_result(part) else ():
        if part.get(key):
            return _spelled(part[key])
    kind, said = str(part.get("type") or ""), [text_of(_parts(part))]
    others = {key: value for key, value in part.items() if value is not None and key not in _SAID}
    inner = next((key for key in _CALLS if isinstance(part.get(key), Mapping)), "")
    call = part[inner] if inner else part
    given = next((key for key in _ARGUMENTS if call.get(key) is not None), None)
    if given and call.get("name"):
        said = [f"{call['name']}({_spelled(call[given])})", *([] if inner in _SAID else said)]
        others = {
            k: value for k, value in others.items() if k not in (inner, given, "name", "output")
        }
    if not any(map(_MEDIA.fullmatch, [kind] if kind else others)) and (fields := _fields(others)):
        said.append(f"{kind}({fields})" if kind else fields)
    return text_of(said)


def _is_hidden(part: Mapping[str, Any]) -> bool:
    return part.get("thought") is True or _HIDDEN.match(str(part.get("type"))) is not None


def _fields(item: Mapping[str, Any]) -> str:
    """An id among a call's arguments is the model's own, so those are left whole."""
    written = (
        (key, _spelled(value) if key in _ARGUMENTS else _written(value))
        for key, value in item.items()
        if value is not None and _may_be_text(key)
    )
    return ", ".join(f"{key}={text}" for key, text in written if text)


def _written(value: Any) -> str:
    """Unlike JSON, it leaves code and patches as they were written."""
    if isinstance(value, Mapping):
        kind, fields = value.get("type") or "", _fields(value)
        return f"{kind}({fields})" if kind or fields else ""
    if isinstance(value, list):
        elements = ", ".join(filter(None, map(_written, value)))
        return elements and f"[{elements}]"
    return "" if value is None or _is_blob(value) else str(value)


@lru_cache(1024)
def _may_be_text(key: str) -> bool:
    return not _NO_TEXT.fullmatch(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(key)).lower())


def _holds_blob(value: Any) -> bool:
    return any(_is_blob(leaf) for _, leaf in leaves(value, ""))


def _is_blob(value: Any) -> bool:
    return isinstance(value, bytes) or (isinstance(value, str) and bool(_BASE64.fullmatch(value)))


def _parts(turn: Mapping[str, Any]) -> list[Any]:
    said = [turn[key] for key in _SAID if turn.get(key)]
    if (audio := turn.get("audio")) and isinstance(audio, Mapping):
        said += _parts(audio)
    return [part for value in said for part in (value if isinstance(value, list) else [value])]


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _is_turn(item: Any) -> bool:
    return isinstance(item, Mapping) and _speaker(item) is not None


def _is_item(item: Any) -> bool:
    """OpenAI's responses list calls and other items among the turns. Each has a type."""
    if not isinstance(item, Mapping) or not isinstance(kind := item.get("type"), str):
        return False
    return not (item.get("role") or item.get("from")) or (kind != "message" and not _parts(item))


def _speaker(turn: Mapping[str, Any]) -> Any:
    speaker = turn.get("role") or (turn.get("from") if "value" in turn else None)
    if not speaker and _STEP.fullmatch(str(turn.get("type"))):
        return "assistant"
    return speaker or ("user" if _has_text_parts(turn) else None)  # as Gemini takes it


def _has_text_parts(turn: Mapping[str, Any]) -> bool:
    parts = turn.get("parts")
    return isinstance(parts, list) and any(isinstance(p, Mapping) and "text" in p for p in parts)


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
