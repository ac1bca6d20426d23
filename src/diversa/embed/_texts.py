"""Texts through a sentence-transformers model, with the prefix that it was trained to expect.

Diversity compares texts with their like, so it takes the prefix for similarity or clustering.
"""

import json
import os
import platform
import re
import shutil
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, no_autocast
from diversa._core._errors import InputError, MissingPackage, message, message_of, needing
from diversa.embed import _minilm, _models
from diversa.embed._encoder import Encoder
from diversa.embed._windows import TextEncoder


class Prefix(NamedTuple):
    text: str
    #: The prefixes for the model's other tasks. A text that starts with one gets no second one.
    others: tuple[str, ...] = ()

    def added_to(self, text: str) -> str:
        """What this text still needs before it."""
        return "" if text.startswith((self.text, *self.others)) else self.text


# These families state their prefix only on their model cards. The first pattern that fits decides.
_FAMILIES = {
    r"\be5\b.*\binstruct\b": Prefix(
        "Instruct: Retrieve semantically similar text.\nQuery: ", ("Instruct: ",)
    ),
    r"\bm?e5\b": Prefix("query: ", ("passage: ",)),
    r"\bnomic embed text\b|\bmodernbert embed\b": Prefix(
        "clustering: ", ("search_query: ", "search_document: ", "classification: ")
    ),
}
_SYMMETRIC_TASKS = ("sts", "sts_query", "similarity", "text-matching", "clustering")
_DOCUMENT_TASKS = ("document", "passage")
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd")


def expected_prefix(
    names: Iterable[str], prompts: Mapping[str, str], default_task: str | None
) -> Prefix:
    """From what the model is called, and the prompts by task that its own files list."""
    if default_task is not None:
        return Prefix(prompts.get(default_task) or "")
    by_task = {task.lower(): prompt for task, prompt in prompts.items() if prompt}
    listed = tuple(by_task.values())
    for task in _SYMMETRIC_TASKS:
        if task in by_task:
            return Prefix(by_task[task], listed)
    for name in names:
        words = re.sub(r"[\W_]+", " ", name.lower())
        for pattern, prefix in _FAMILIES.items():
            if re.search(pattern, words):
                return prefix
    # A model with a prompt for queries alone takes other texts bare. One that also has a prompt
    # for documents has never seen a bare text.
    if "query" in by_task and by_task.keys() & _DOCUMENT_TASKS:
        return Prefix(by_task["query"], listed)
    return Prefix("")


RECOMMENDED = _minilm.NAME


def text_encoder(name: str, revision: str | None, device: Any, batch_size: int) -> Encoder:
    """The default model runs on ONNX Runtime where it can, and all else on PyTorch."""
    if _minilm.is_only_onnx(name):
        if device and not _is_cpu(device):
            raise InputError(
                _models.named(name)
                + message(" has only an ONNX file, which runs on the CPU. Drop {--device}, ")
                + f"or use {RECOMMENDED}."
            )
        return _minilm.MiniLM(name, revision, batch_size)
    if _minilm.is_offered_by(name) and _is_cpu(device):
        try:
            return _minilm.MiniLM(name, revision, batch_size)
        except MissingPackage:
            if not _has_sentence_transformers():
                raise
        except InputError as error:
            if not _has_sentence_transformers():
                advice = f" It may also run on PyTorch, after: {_models.INSTALL}"
                raise InputError(message_of(error) + advice) from None
    with needing("sentence_transformers", _models.INSTALL):  # before a download in vain
        import sentence_transformers  # noqa: F401
    return TextModel(_models.locate(name, revision, _models.TEXT_OWNER), device, batch_size)


def _has_sentence_transformers() -> bool:
    return find_spec("sentence_transformers") is not None


def _is_cpu(device: Any) -> bool:
    """No device stands for a GPU, if there is one that sentence-transformers can use."""
    if device:
        return str(device).partition(":")[0] == "cpu"
    # Asking PyTorch takes seconds, so it is asked only on a Mac, or where a GPU's driver shows.
    has_driver = shutil.which("nvidia-smi") or any(map(os.path.exists, _GPU_DRIVERS))
    may_have_gpu = has_driver or platform.system() == "Darwin"
    return not (may_have_gpu and _has_sentence_transformers()) or _checks.device(None).type == "cpu"


class TextModel(TextEncoder):
    def __init__(self, files: _models.Model, device: Any, batch_size: int) -> None:
        from sentence_transformers import SentenceTransformer

        self._files = files
        self._batch_size = batch_size
        with _models.loading(files, "text"):
            model: Any = SentenceTransformer(
                files.folder,
                device=str(_checks.device(device)),
                trust_remote_code=False,
                local_files_only=True,
            )
            self._tokenizer = getattr(model, "tokenizer", None)
            if self._tokenizer is None:
                raise InputError(
                    _models.named(files.name) + f" is no model for text. Try {RECOMMENDED}."
                )
            _models.check_tokenizer(files.name, self._tokenizer)
            _check_modules(files, model)
            self._prefix = expected_prefix(_names(files), model.prompts, model.default_prompt_name)
        self._model = model.float()
        limit = model.max_seq_length
        if callable(self._tokenizer):  # a table of static vectors takes any length
            self.limit = limit if isinstance(limit, int) and limit < 10**9 else None
            self.unknown = self._tokenizer.unk_token_id
        steps = {
            "max_tokens": self.limit,
            "long_texts": self.LONG_TEXTS,
            "prompt": self._prefix.text,
            "modules": [type(module).__name__ for module in model],
        }
        self.provenance = files.provenance(steps)

    def embed(self, texts: list[str], tokens: list[list[int]]) -> Array:
        # The model is told its prefix, since some leave those tokens out of the mean.
        by_prefix: dict[str, list[str]] = {}
        for text in texts:
            by_prefix.setdefault(self._prefix.added_to(text), []).append(text)
        rows: dict[str, Array] = {}
        for prefix, some in by_prefix.items():
            rows.update(zip(some, self._encode(some, prefix), strict=True))
        return np.stack([rows[text] for text in texts])

    def tokens(self, texts: list[str], *, bare: bool = False) -> list[list[int]]:
        if not callable(self._tokenizer):
            return [[] for _ in texts]
        texts = texts if bare else [self._prefix.added_to(text) + text for text in texts]
        ids: list[list[int]] = self._tokenizer(texts, add_special_tokens=not bare, verbose=False)[
            "input_ids"
        ]
        return ids

    def _encode(self, texts: list[str], prefix: str) -> Array:
        with _models.loading(self._files, "text"), no_autocast(next(self._model.parameters())):
            return self._model.encode(
                texts, prompt=prefix, batch_size=self._batch_size, show_progress_bar=False
            )


def _check_modules(files: _models.Model, model: Any) -> None:
    """Refuse a model without its pooling or some weights. sentence-transformers makes them up."""
    folder = Path(files.folder)
    if (folder / "modules.json").exists():
        paths = [module["path"] for module in json.loads((folder / "modules.json").read_bytes())]
    elif any(folder.glob("*_Pooling")) or (folder / "sentence_bert_config.json").exists():
        raise _models.incomplete(
            files.name, "its modules.json, which says how its tokens are pooled"
        )
    else:
        paths = [""]
    for module, path in zip(model, paths, strict=False):
        network = getattr(module, "auto_model", None)
        if network is not None and (folder / path / "config.json").exists():
            # Only a load of our own reports what is missing.
            _, report = type(network).from_pretrained(
                folder / path, config=network.config, output_loading_info=True, **_models.SAFELY
            )
            _models.check_weights(files.name, report["missing_keys"], unused=("pooler",))


def _names(files: _models.Model) -> list[str]:
    """What the model is called. A copy's folder may have any name, but it keeps its card."""
    names = [files.name]
    if (card := Path(files.folder, "README.md")).is_file():
        names += re.findall(r"^#+ (.*)", card.read_text("latin-1"), re.MULTILINE)[:1]
    return names
