"""Text, which may be made of fields."""

from collections.abc import Iterable
from typing import Any

from diversa.embed._encoder import Encoder
from diversa.kinds._base import Evidence, Kind, ModelChoice, Rows
from diversa.kinds.text._tokens import holds_text


class Text(Kind):
    name = "text"
    is_string = True
    kernel = "words"
    model = "sentence-transformers/all-MiniLM-L6-v2"

    def recognizes(self, samples: Any) -> bool:
        return holds_text(samples)

    def decoded(self, item: str) -> str:
        return str(item)

    def model_encoder(self, model: ModelChoice, items: Iterable[Any]) -> Encoder:
        from diversa.embed._texts import text_encoder

        return text_encoder(model.name or self.model, *model[1:])

    def evidence(self, rows: Rows) -> Evidence:
        from diversa.kinds.text._evidence import SameWords

        return SameWords(rows)


TEXT = Text()
