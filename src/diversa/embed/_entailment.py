"""Does one text follow from another, or deny it? A cross-encoder reads the two together."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diversa._core import _checks, _progress
from diversa._core._arrays import Array, no_autocast
from diversa.embed import _models

NAME = "cross-encoder/nli-deberta-v3-xsmall"
_COMMIT = "a150876415327c80daeff35ca6f68f5ed8cf5c24"
#: The tokens of a pair that are read. The model has vectors for relative positions up to 256
#: apart, and multiplies each token by them all. Loading only those in reach nearly halves its time.
LONGEST = 64
_POSITIONS = "deberta.encoder.rel_embeddings.weight"
_BATCH_TOKENS = 1024


class Entailment:
    def __init__(self) -> None:
        transformers = _models.transformers()
        import torch
        from safetensors import safe_open

        files = _models.locate(NAME, _COMMIT)
        with _models.loading(files, "entailment"):
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(files.folder)
            model = transformers.AutoModelForSequenceClassification.from_pretrained(
                files.folder,
                position_buckets=-1,
                max_relative_positions=LONGEST,
                ignore_mismatched_sizes=True,
                **_models.SAFELY,
            )
            with safe_open(Path(files.folder, "model.safetensors"), "pt") as weights:
                positions = weights.get_tensor(_POSITIONS)
            middle = len(positions) // 2
            in_reach = positions[middle - LONGEST : middle + LONGEST]
            model.load_state_dict({_POSITIONS: in_reach}, strict=False)
        # A CPU with bfloat16 takes half the time in it, and a similarity moves by about 0.001.
        cpu: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
        device = _checks.device(None)
        has_bfloat16 = device.type == "cpu" and cpu.get("avx512_bf16")
        self._model = model.to(device, torch.bfloat16 if has_bfloat16 else torch.float32)

    def log_odds(self, pairs: Sequence[tuple[str, str]]) -> tuple[Array, Array]:
        """Of entailment against contradiction, and whether only the pair's openings were read."""
        tokens = self._tokenizer(list(pairs), truncation=True, max_length=LONGEST)["input_ids"]
        lengths, odds = np.array(list(map(len, tokens))), np.empty(len(pairs))
        waiting = np.argsort(-lengths, kind="stable")
        while len(waiting):
            batch, waiting = np.split(waiting, [_BATCH_TOKENS // lengths[waiting[0]]])
            odds[batch] = self._judged([tokens[i] for i in batch])
            _progress.report("Comparing meanings", len(pairs) - len(waiting), len(pairs))
        return odds, lengths == LONGEST

    def _judged(self, tokens: list[list[int]]) -> Any:
        import torch

        model, labels = self._model, self._model.config.label2id
        ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, tokens)), batch_first=True)
        ids = ids.to(model.device)
        with torch.inference_mode(), no_autocast(ids):
            logits = model(ids, attention_mask=ids != model.config.pad_token_id).logits.float()
        return (logits[:, labels["entailment"]] - logits[:, labels["contradiction"]]).tolist()
