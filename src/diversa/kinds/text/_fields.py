"""A text that remembers the columns or the turns that it was joined from."""

from collections.abc import Sequence


class _Joined(str):
    fields: tuple[str, ...]


def with_fields(text: str, fields: Sequence[str]) -> str:
    """A kernel sees the text, and a copy must match in every field. An answer is the last."""
    if len(fields) < 2:
        return text
    joined = _Joined(text)
    joined.fields = tuple(fields)
    return joined


def fields_of(text: str) -> tuple[str, ...]:
    return text.fields if isinstance(text, _Joined) else (text,)
