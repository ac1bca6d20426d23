"""Text, which may be made of fields."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from diversa.embed._encoder import Encoder
from diversa.kinds._base import Evidence, Kind, ModelChoice, SearchedRows
from diversa.kinds.text._tokens import holds_text

#: A text of fewer characters may be a stock phrase, which says little on its own.
SPECIFIC = 80


class Text(Kind):
    name = "text"
    is_string = True
    kernel = "words"

    def recognizes(self, samples: Any) -> bool:
        return holds_text(samples)

    def decoded(self, item: str) -> str:
        return str(item)

    def model_encoder(self, model: ModelChoice, items: Iterable[Any]) -> Encoder:
        from diversa.embed._texts import RECOMMENDED, text_encoder

        return text_encoder(
            model.name or RECOMMENDED, model.revision, model.device, model.batch_size
        )

    def evidence(self, rows: SearchedRows) -> Evidence:
        from diversa.kinds.text._evidence import same_words

        return same_words(rows)


TEXT = Text()


class _WithFields(str):
    fields: tuple[str, ...]
    #: The positions of those that ask: a user's turns, or the columns that are no answers.
    asking: tuple[int, ...] = ()
    #: Each field's column or speaker, for people to read.
    names: tuple[str, ...] = ()


def with_fields(text: str, fields: Sequence[tuple[str, str]], asking: Iterable[int]) -> str:
    """A kernel sees the text, and a copy must match in every field. An answer is the last."""
    if len(fields) < 2:
        return text
    joined = _WithFields(text)
    names, joined.fields = zip(*fields, strict=True)
    joined.names, joined.asking = _shared(names), tuple(asking)
    return joined


@lru_cache(256)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    """Rows of one layout hold one tuple between them."""
    return names


def named_fields(text: str) -> list[tuple[str, str]]:
    """None, unless it has several."""
    return list(zip(text.names, text.fields, strict=True)) if isinstance(text, _WithFields) else []


def fields_of(text: str) -> tuple[str, ...]:
    return text.fields if isinstance(text, _WithFields) else (text,)


def prompt_of(text: str) -> tuple[str, ...]:
    """The fields that make it a leak, whatever its answer."""
    if isinstance(text, _WithFields) and text.asking:
        return tuple(text.fields[i] for i in text.asking)
    return fields_of(text)


def searched_text(text: str) -> str:
    """Followed by the fields that it lacks, such as a system prompt."""
    return "\n".join([text, *(field for field in fields_of(text) if field not in text)])
