"""Transformers on banking77: a language model from scratch, and a fine-tuned classifier."""

from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from experiments.collapse.task import Task
from experiments.data import banking

PRETRAINED = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 16


@cache
def questions(folder: Path, part: str, classes: int) -> dict[str, Tensor]:
    """Those of the first classes by name, shuffled, as a batch for a Hugging Face model."""
    from transformers import AutoTokenizer

    texts, intents = banking(folder, part)
    names = sorted(set(intents))[:classes]
    rows = [row for row, intent in enumerate(intents) if intent in names]
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
    encoded = AutoTokenizer.from_pretrained(PRETRAINED)(
        [texts[row] for row in rows],
        padding="max_length",
        truncation=True,
        max_length=TOKENS,
        return_token_type_ids=False,
        return_tensors="pt",
    )
    labels = torch.tensor([names.index(intents[row]) for row in rows])
    return _rows({**encoded, "labels": labels}, order)


def _rows(batch: dict[str, Tensor], rows: Any) -> dict[str, Tensor]:
    return {name: values[rows] for name, values in batch.items()}


class TextTask(Task):
    datasets = ("banking77",)

    def __init__(self, train: dict[str, Tensor], rate: float, warm_up: float) -> None:
        self.train, self.rate, self.warm_up = train, rate, warm_up

    def batch(self, progress: float, size: int) -> dict[str, Tensor]:
        share = min(1, (progress + 1 / self.steps) / self.warm_up) if self.warm_up else 1
        self.optimizer.param_groups[0]["lr"] = self.rate * share
        return _rows(self.train, torch.randint(len(self.train["labels"]), (size,)))


class LanguageModel(TextTask):
    """The last block is watched. The fact is the share of next words that the model gets right."""

    name = "Language model"
    layers = ("transformer.h.0", "transformer.h.1")
    seeds = (0, 1)
    steps = 320
    chance = 0.05
    variants: ClassVar = {
        "usual": {},
        "slower": {"rate": 1e-3},
        "no warm-up": {"warm_up": 0},
        "rate rising to 1": {"rate": 1, "warm_up": 1},
    }

    def __init__(self, folder: Path, rate: float = 3e-3, warm_up: float = 0.1) -> None:
        from transformers import GPT2Config, GPT2LMHeadModel

        train, test = questions(folder, "train", 77), questions(folder, "test", 77)
        # The 499 commonest tokens keep a number of their own.
        codes = torch.zeros(2**15, dtype=torch.long)
        codes[train["input_ids"].flatten().bincount().topk(499).indices] = torch.arange(1, 500)
        train, test = (part | {"input_ids": codes[part["input_ids"]]} for part in (train, test))
        super().__init__(train, rate, warm_up)
        sizes = {"n_positions": TOKENS, "n_embd": 48, "n_layer": 2, "n_head": 2}
        config = GPT2Config(vocab_size=500, bos_token_id=0, eos_token_id=0, **sizes)
        self.model = GPT2LMHeadModel(config)
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        held_out = _rows(test, slice(300))
        self.loader = [{name: held_out[name] for name in ("input_ids", "attention_mask")}]

    def predictions(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        ids, mask = batch["input_ids"], batch["attention_mask"]
        real = mask[:, 1:] == 1
        return self.model(ids, attention_mask=mask).logits[:, :-1][real], ids[:, 1:][real]

    def loss(self, progress: float) -> Tensor:
        return functional.cross_entropy(*self.predictions(self.batch(progress, 32)))

    def fact(self) -> float:
        self.model.eval()
        with torch.no_grad():
            logits, words = self.predictions(self.loader[0])
        self.model.train()
        return float((logits.argmax(1) == words).float().mean())


class FineTuning(TextTask):
    """The first two blocks of MiniLM learn some intents. The second is watched and probed."""

    name = "Fine-tuned transformer"
    layers = ("bert.encoder.layer.0", "bert.encoder.layer.1")
    steps = 80
    checks = 20
    variants: ClassVar = {
        "usual": {},
        "slower": {"rate": 3e-5},
        "faster": {"rate": 5e-4},
        "two classes": {"classes": 2},
        "rate 0.003, no warm-up": {"rate": 3e-3, "warm_up": 0},
        "rate rising to 0.02": {"rate": 0.02, "warm_up": 1},
    }

    def __init__(self, folder: Path, classes: int = 6, rate: float = 2e-4, warm_up: float = 0.1):
        from transformers import AutoModelForSequenceClassification

        super().__init__(questions(folder, "train", classes), rate, warm_up)
        self.model = AutoModelForSequenceClassification.from_pretrained(
            PRETRAINED, num_labels=classes, num_hidden_layers=2
        ).train()
        self.model.bert.embeddings.requires_grad_(False)
        trained = [weights for weights in self.model.parameters() if weights.requires_grad]
        self.optimizer = torch.optim.AdamW(trained, fused=True)
        self.loader = [_rows(questions(folder, "test", classes), slice(100))]
        self.probe_loaders = [_rows(self.train, slice(100))], self.loader
        self.chance = 1 / classes

    def loss(self, progress: float) -> Tensor:
        return self.model(**self.batch(progress, 16)).loss
