"""The default text model on ONNX Runtime, which needs no PyTorch.

An ONNX file is a program, and it may name other files to read. So only two known exports are run,
told by their SHA-256. That also proves that the rows are this model's, whoever hosts the file.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, needing
from diversa._core._threads import for_each
from diversa.embed import _models
from diversa.embed._windows import TextEncoder

NAME = "sentence-transformers/all-MiniLM-L6-v2"
#: The copy has the ONNX file but no other weights. It is fetched only for a user who names it.
COPY = "Xenova/all-MiniLM-L6-v2"
INSTALL = "pip install onnxruntime tokenizers huggingface_hub"
# A later commit might hold another export, which would not be run.
_COMMITS = {
    NAME: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    COPY: "751bff37182d3f1213fa05d7196b954e230abad9",
}
_GRAPH_PATHS = ("onnx/model.onnx", "model.onnx")
_GRAPHS = {
    "6fd5d72fe4589f189f8ebc006442dbb529bb7ce38f8082112682524616046452",  # the model's own
    "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e",  # the copy's
}
# All that sentence-transformers would read.
_ORIGINAL = {
    "1_Pooling/config.json": "4be450dde3b0273bb9787637cfbd28fe04a7ba6ab9d36ac48e92b11e350ffc23",
    "config.json": "953f9c0d463486b10a6871cc2fd59f223b2c70184f49815e7efbcab5d8908b41",
    "config_sentence_transformers.json": (
        "061ca9d39661d6c6d6de5ba27f79a1cd5770ea247f8d46412a68a498dc5ac9f3"
    ),
    "model.safetensors": "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
    "modules.json": "84e40c8e006c9b1d6c122e02cba9b02458120b5fb0c87b746c41e0207cf642cf",
    "sentence_bert_config.json": "fc1993fde0a95c24ec6c022539d41cf6e2f7c9721e5415d6fb6897472a9cd4b7",
    "special_tokens_map.json": "303df45a03609e4ead04bc3dc1536d0ab19b5358db685b6f3da123d05ec200e3",
    "tokenizer.json": "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037",
    "tokenizer_config.json": "acb92769e8195aabd29b7b2137a9e6d6e25c476a4f15aa4355c233426c61576b",
    "vocab.txt": "07eced375cec144d27c900241f3e339478dec958f92fddbc551f295c992038a3",
}
# The copy has the same settings in other words.
_REWORDED = {
    "config.json": "7135149f7cffa1a573466c6e4d8423ed73b62fd2332c575bf738a0d033f70df7",
    "special_tokens_map.json": "b6d346be366a7d1d48332dbc9fdf3bf8960b5d879522b7799ddba59e76237ee3",
    "tokenizer.json": "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
    "tokenizer_config.json": "9261e7d79b44c8195c1cada2b453e55b00aeb81e907a6664974b4d7776172ab3",
}
_ADDITIONS = ("added_tokens.json", "adapter_config.json")
_WIDTH, _MAX_TOKENS = 384, 256
# A batch of this many tokens stays in a core's cache. Larger ones take longer for each token.
_BATCH_TOKENS = 512


def is_offered_by(name: str) -> bool:
    """Whether this hub name or folder may have the ONNX file. Nothing is fetched."""
    if os.path.isdir(folder := os.path.expanduser(name)):
        return any(Path(folder, path).is_file() for path in _GRAPH_PATHS)
    return _repository(name) in _COMMITS


def is_only_onnx(name: str) -> bool:
    """Whether it offers no weights that sentence-transformers could run instead."""
    if os.path.isdir(folder := os.path.expanduser(name)):
        return is_offered_by(name) and not any(Path(folder).rglob("*.safetensors"))
    return name == COPY


class MiniLM(TextEncoder):
    """The mean of a text's tokens in BERT's last layer, scaled to length 1.

    Raises MissingPackage or InputError if it cannot be run in this way.
    """

    def __init__(self, name: str, revision: str | None, batch_size: int) -> None:
        # Unless this is set before its import, ONNX Runtime reports its use to Microsoft.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        with needing("onnxruntime", INSTALL), needing("tokenizers", INSTALL):
            import onnxruntime
            from tokenizers import Tokenizer

        files = _models.in_folder(name, revision) or _download(name, revision)
        graph, hashes = _known_graph(files), _unchanged_hashes(files)
        options = onnxruntime.SessionOptions()
        # Each of our threads takes whole batches, which wastes less than sharing each product.
        options.intra_op_num_threads = 1
        options.log_severity_level = 3  # errors only
        self._session = onnxruntime.InferenceSession(str(graph), options, ["CPUExecutionProvider"])
        settings = json.loads(Path(files.folder, "tokenizer.json").read_bytes())
        tokenizer = Tokenizer.from_str(json.dumps(settings | {"padding": None, "truncation": None}))
        # From version 1 of tokenizers, only a compiled one encodes.
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        self._batch_size = batch_size
        self.limit, self.unknown = _MAX_TOKENS, self._tokenizer.token_to_id("[UNK]")
        # The record is that of the original, so that these rows mix with sentence-transformers'.
        self.provenance = {
            "model": NAME,
            "revision": files.commit if files.name == NAME else _COMMITS[NAME],
            "digest": _models.digest(hashes | _ORIGINAL),
            "preprocessing": {
                "max_tokens": _MAX_TOKENS,
                "long_texts": self.LONG_TEXTS,
                "prompt": "",
                "modules": ["Transformer", "Pooling", "Normalize"],
            },
        }

    def tokens(self, texts: list[str], *, bare: bool = False) -> list[list[int]]:
        encodings = self._tokenizer.encode_batch(texts, add_special_tokens=not bare)
        return [encoding.ids for encoding in encodings]

    def embed(self, texts: list[str], tokens: list[list[int]]) -> Array:
        order = np.argsort([-len(ids) for ids in tokens], kind="stable")
        batches = list(self._batches([tokens[i] for i in order]))
        rows = np.empty((len(texts), _WIDTH), np.float32)
        rows[order] = np.concatenate(for_each(self._rows, batches, threaded=True))
        return rows

    def _batches(self, longest_first: list[list[int]]) -> Iterator[list[list[int]]]:
        start = 0
        while start < len(longest_first):
            size = min(_BATCH_TOKENS // len(longest_first[start]), self._batch_size)
            yield longest_first[start : start + size]
            start += size

    def _rows(self, batch: list[list[int]]) -> Array:
        lengths = np.array([len(ids) for ids in batch])
        is_token = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(is_token.shape, np.int64)
        ids[is_token] = np.concatenate(batch)
        inputs = {
            "input_ids": ids,
            "attention_mask": is_token.astype(np.int64),
            "token_type_ids": np.zeros_like(ids),
        }
        states = self._session.run(None, inputs)[0]
        sums = states.sum(axis=1, where=is_token[..., None])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def _repository(name: str) -> str:
    return name if "/" in name else f"{_models.TEXT_OWNER}/{name}"


def _download(name: str, revision: str | None) -> _models.Model:
    repository = _repository(name)
    patterns = [*_models.SETTINGS, _GRAPH_PATHS[0]]
    with needing("huggingface_hub", INSTALL):
        import huggingface_hub  # noqa: F401
    return _models.download([repository], revision or _COMMITS[repository], patterns)


def _known_graph(files: _models.Model) -> Path:
    paths = [path for name in _GRAPH_PATHS if (path := Path(files.folder, name)).is_file()]
    if not paths:
        raise InputError(
            _models.named(files.name) + f" came without {_GRAPH_PATHS[0]}. Check the connection, "
            f"or name the model {COPY}, which is a copy of that file."
        )
    if _models.sha256(paths[0]) not in _GRAPHS:
        raise InputError(
            _models.named(files.name) + " has an unknown or damaged ONNX file, which is never run. "
            f"Use {_GRAPH_PATHS[0]} of {NAME}, or a model with safetensors weights."
        )
    return paths[0]


def _unchanged_hashes(files: _models.Model) -> dict[str, str]:
    """Refuse a model that was tuned or set up anew, since its ONNX file stays as it was."""
    hashes = files.hashes()
    if "tokenizer.json" not in hashes:
        raise _models.incomplete(files.name, "its tokenizer.json")
    for path in filter(hashes.__contains__, [*_ORIGINAL, *_ADDITIONS]):
        if hashes[path] not in (_ORIGINAL.get(path), _REWORDED.get(path)):
            raise InputError(
                _models.named(files.name) + f" has a changed {path}, which its ONNX file would "
                "ignore. Copy or download the model again."
            )
    return hashes
