"""Texts through a sentence-transformers model."""

from typing import Any

from diversa._arrays import Array
from diversa._errors import InputError, needing
from diversa.embed import _models
from diversa.embed._encoder import Encoder

RECOMMENDED = "sentence-transformers/all-MiniLM-L6-v2"


class TextModel(Encoder):
    def __init__(self, name: str, revision: str | None, device: Any, batch_size: int) -> None:
        with needing("sentence_transformers", _models.INSTALL):
            from sentence_transformers import SentenceTransformer

        self._files = _models.locate(name, revision, "sentence-transformers")
        self._batch_size = batch_size
        with _models.loading(self._files, "text"):
            self._model: Any = SentenceTransformer(
                self._files.folder,
                device=str(_models.device(device)),
                trust_remote_code=False,
                local_files_only=True,
            ).float()
            self._tokenizer = getattr(self._model, "tokenizer", None)
            if self._tokenizer is None:
                raise InputError(f"--embed {name} is no model for text. Try {RECOMMENDED}.")
        limit = self._model.max_seq_length
        self._limit = limit if isinstance(limit, int) and limit < 10**9 else None
        self._prompt = self._model.prompts.get(self._model.default_prompt_name or "") or ""
        steps = [type(module).__name__ for module in self._model]
        self.provenance = {
            "model": self._files.name,
            "revision": self._files.revision,
            "preprocessing": {"max_tokens": self._limit, "prompt": self._prompt, "modules": steps},
        }

    def encode(self, prepared: list[str]) -> Array:
        with _models.loading(self._files, "text"):
            return self._model.encode(
                prepared, batch_size=self._batch_size, show_progress_bar=False
            )

    def truncated(self, prepared: list[str]) -> int:
        if self._limit is None or not callable(self._tokenizer):
            return 0
        texts = [self._prompt + text for text in prepared]
        ids = self._tokenizer(texts, truncation=True, max_length=self._limit + 1)["input_ids"]
        return sum(len(own) > self._limit for own in ids)
