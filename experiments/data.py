"""The datasets, read from a folder. docs/evidence/coarse-to-fine.md gives their sources."""

import gzip
import io
import re
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import torch
from PIL import Image
from torch import Tensor

WORDS = 2048


class Split(NamedTuple):
    x: Tensor
    y: Tensor

    def take(self, rows: slice | Tensor) -> "Split":
        return Split(self.x[rows], self.y[rows])

    def to(self, device: str) -> "Split":
        return Split(self.x.to(device), self.y.to(device))

    def batches(self, size: int) -> list[tuple[Tensor, Tensor]]:
        """In order. A list of views costs far less than a DataLoader over small tensors."""
        return list(zip(self.x.split(size), self.y.split(size), strict=True))


def existing(path: Path) -> Path:
    if not path.exists():
        raise SystemExit(f"{path} is absent. The docs say where to get the data.")
    return path


@cache
def mnist_like(folder: Path, part: str) -> Split:
    """Rows of 784 pixels from 0 to 1. ``part`` is "train" or "t10k"."""

    def read(kind: str, offset: int) -> Tensor:
        raw = gzip.decompress(existing(folder / f"{part}-{kind}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(raw, np.uint8, offset=offset))

    return Split(read("images-idx3", 16).view(-1, 784) / 255, read("labels-idx1", 8).long())


@cache
def cifar(folder: Path, part: str, limit: int | None, *labels: str) -> tuple[Tensor, ...]:
    """The first images as 3 x 32 x 32 numbers from -2 to 2, and these columns of labels."""
    files = sorted(existing(folder).rglob(f"{part}-*.parquet"))
    table = pq.read_table(files or existing(folder / f"{part}-*.parquet")).slice(0, limit)
    pictures = [Image.open(io.BytesIO(cell["bytes"])) for cell in table["img"].to_pylist()]
    pixels = torch.tensor(np.stack([np.asarray(p.convert("RGB")) for p in pictures]))
    images = pixels.permute(0, 3, 1, 2) / 63.75 - 2
    return images, *(torch.tensor(table[name].to_pylist()) for name in labels)


@cache
def banking(folder: Path, part: str) -> tuple[list[str], list[str]]:
    """The questions of banking77 and their intents. ``part`` is "train" or "test"."""
    options = pyarrow.csv.ParseOptions(newlines_in_values=True)
    table = pyarrow.csv.read_csv(existing(folder / f"{part}.csv"), parse_options=options)
    return table["text"].to_pylist(), table["category"].to_pylist()


def hashed_words(texts: list[str], length: int) -> Tensor:
    """Each text's first words as numbers under ``WORDS``, padded with 0."""
    rows = torch.zeros(len(texts), length, dtype=torch.long)
    for row, text in zip(rows, texts, strict=True):
        words = re.findall(r"\w+", text.lower())[:length]
        row[: len(words)] = torch.tensor([1 + zlib.crc32(w.encode()) % (WORDS - 1) for w in words])
    return rows


def linux_files(folder: Path) -> list[str]:
    """Those of the Linux sources that have 200 to 20,000 bytes and decode as UTF-8."""
    paths, texts = (path for path in folder.rglob("*") if not path.is_symlink()), []
    for path in sorted(p for p in paths if p.is_file() and 200 <= p.stat().st_size <= 20_000):
        with suppress(UnicodeDecodeError):
            texts.append(path.read_bytes().decode())
    return texts
