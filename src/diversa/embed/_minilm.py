"""The default text model, run by PyTorch alone.

Importing sentence-transformers takes as long as embedding a few thousand short texts, and it pads
each batch to its longest text. This computes the same rows with neither cost. It takes only the
files that it is tested on, known by their digest, so it has no settings to interpret.
"""

from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch.nn import functional

from diversa._core._arrays import Array, slices
from diversa.embed import _models
from diversa.embed._windows import TextEncoder

# All that sentence-transformers would read. The last two must be absent.
_FILES = (
    "config.json",
    "config_sentence_transformers.json",
    "modules.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
    "model.safetensors",
    "added_tokens.json",
    "adapter_config.json",
)
_DIGEST = "e2c7f27f5ff43ec49f530458db7c3b8435a76b2135ca183660eec9b54f2cd1dc"
_LAYERS, _HEADS, _WIDTH, _MAX_TOKENS, _EPSILON = 6, 12, 384, 256, 1e-12
# PyTorch's usual product is MKL's, which can take twice as long as oneDNN's on AMD processors.
_HAS_ONEDNN = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]


def is_minilm(files: _models.Model) -> bool:
    """Whether these are the files of all-MiniLM-L6-v2, byte for byte."""
    folder = Path(files.folder)
    paths = [folder / name for name in _FILES if (folder / name).is_file()]
    config = folder / "config.json"
    # Its name spares other models the reading of their weights.
    if config not in paths or b"MiniLM-L6-H384" not in config.read_bytes():
        return False
    return _models.digest(folder, paths) == _DIGEST


class MiniLM(TextEncoder):
    """BERT (Devlin et al. 2019), then the mean of a text's tokens, scaled to length 1."""

    def __init__(self, files: _models.Model, batch_size: int) -> None:
        self._batch_size = batch_size
        self._weights = load_file(Path(files.folder, "model.safetensors"))
        self._tokenizer = Tokenizer.from_file(str(Path(files.folder, "tokenizer.json")))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self.limit, self.unknown = _MAX_TOKENS, self._tokenizer.token_to_id("[UNK]")
        steps = {"max_tokens": _MAX_TOKENS, "long_texts": self.LONG_TEXTS, "prompt": ""}
        modules = ["Transformer", "Pooling", "Normalize"]
        self.provenance = files.provenance(steps | {"modules": modules})

    def embed(self, texts: list[str]) -> Array:
        tokens = self.tokens(texts)
        order = np.argsort([len(ids) for ids in tokens], kind="stable")
        rows = np.empty((len(texts), _WIDTH), np.float32)
        with torch.autocast("cpu", enabled=False):  # the caller may be training
            for batch in slices(len(texts), self._batch_size):
                rows[order[batch]] = self._rows([tokens[i] for i in order[batch]])
        return rows

    def tokens(self, texts: list[str], *, bare: bool = False) -> list[list[int]]:
        encodings = self._tokenizer.encode_batch(texts, add_special_tokens=not bare)
        return [encoding.ids for encoding in encodings]

    def _rows(self, texts: list[list[int]]) -> Array:
        """The texts' embeddings. Their tokens lie end to end in one matrix, without padding."""
        lengths = [len(ids) for ids in texts]
        words = [token for ids in texts for token in ids]
        positions = [position for length in lengths for position in range(length)]
        states = self._weights["embeddings.word_embeddings.weight"][words]
        states += self._weights["embeddings.token_type_embeddings.weight"][0]
        states += self._weights["embeddings.position_embeddings.weight"][positions]
        states = self._normalized(states, "embeddings")
        for number in range(_LAYERS):
            layer = f"encoder.layer.{number}"
            attended = self._attention(states, lengths, f"{layer}.attention.self")
            states = self._added(states, attended, f"{layer}.attention.output")
            hidden = functional.gelu(self._linear(states, f"{layer}.intermediate.dense"))
            states = self._added(states, hidden, f"{layer}.output")
        means = torch.stack([text.mean(0) for text in states.split(lengths)])
        return functional.normalize(means).numpy()

    def _attention(self, states: Any, lengths: list[int], name: str) -> Any:
        """Self-attention within each text. A run of texts of one length is a batch with no mask."""
        inputs = [self._linear(states, f"{name}.{part}") for part in ("query", "key", "value")]
        outputs, start = [], 0
        for length, run in groupby(lengths):
            stop = start + sum(run)
            shape = (-1, length, _HEADS, _WIDTH // _HEADS)
            heads = [part[start:stop].view(shape).transpose(1, 2) for part in inputs]
            attended = functional.scaled_dot_product_attention(heads[0], heads[1], heads[2])
            outputs.append(attended.transpose(1, 2).reshape(-1, _WIDTH))
            start = stop
        return torch.cat(outputs)

    def _added(self, states: Any, update: Any, name: str) -> Any:
        return self._normalized(self._linear(update, f"{name}.dense").add_(states), name)

    def _linear(self, states: Any, name: str) -> Any:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        if not _HAS_ONEDNN:
            return functional.linear(states, weight, bias)
        return functional.linear(states.to_mkldnn(), weight, bias).to_dense()

    def _normalized(self, states: Any, name: str) -> Any:
        scale, shift = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return functional.layer_norm(states, (_WIDTH,), scale, shift, _EPSILON)
