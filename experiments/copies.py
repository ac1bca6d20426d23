"""Does `duplicates` drop the copies, and nothing else?

Copies are planted after the rows of a real dataset. Recall is the share of them that is dropped.
Precision is the share of the dropped rows that are planted, or that a strict and separate test
finds to be natural copies, so it is a lower bound. `paraphrases.tsv` has rewordings, written by a
language model, of the rows of banking77's test set that it numbers. The part `code` needs the Linux
sources unpacked in DATA/linux.
"""

import io
import json
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import diversa as dv
from diversa.data.dataset._dataset import view_of
from experiments.data import existing, linux_files, mnist_like
from experiments.runs import Result, Run, command, publish, table

# The images are enlarged to this side, so that a change leaves them recognisable.
SIDE = 128


def _respelled(text: str, rng: np.random.Generator) -> str:
    ways = [str.upper, str.title, lambda t: t.replace(" ", "  "), lambda t: t.strip(".?! ") + "!!"]
    return ways[rng.integers(len(ways))](text)


def _mistyped(text: str, rng: np.random.Generator) -> str:
    i = rng.choice([i for i in range(len(text) - 1) if text[i : i + 2].isalpha()])
    return text[:i] + text[i + 1] + text[i] + text[i + 2 :]


def _padded(text: str, rng: np.random.Generator) -> str:
    return rng.choice(["Hi, {}", "{} Thanks.", "Hello. {}", "{} Please help."]).format(text)


def _encoded(image: Image.Image, form: str = "PNG", **options: Any) -> bytes:
    image.save(buffer := io.BytesIO(), form, **options)
    return buffer.getvalue()


def _recompressed(image: Image.Image, rng: np.random.Generator) -> bytes:
    return _encoded(image, "JPEG", quality=int(rng.integers(40, 90)))


def _resized(image: Image.Image, rng: np.random.Generator) -> bytes:
    return _encoded(image.resize((int(SIDE * rng.uniform(0.4, 0.8)),) * 2))


def _cropped(image: Image.Image, rng: np.random.Generator) -> bytes:
    left, top, right, bottom = rng.integers(0, SIDE // 10, 4).tolist()
    return _encoded(image.crop((left, top, SIDE - right, SIDE - bottom)))


def _planted(
    originals: list[Any], changes: dict[str, Callable], count: int
) -> dict[str, list[Any]]:
    """Each change gets originals of its own, from the end."""
    rng, rest = np.random.default_rng(0), reversed(originals)
    return {
        name: [change(next(rest), rng) for _ in range(count)] for name, change in changes.items()
    }


def _rewritten(text: str, rng: np.random.Generator, words: list[str] | None = None) -> str:
    """One word in a hundred, and at least one, becomes one of `words` or else random letters."""
    pieces = re.split(r"(\S+)", text)
    count = len(pieces) // 2
    for i in rng.choice(count, max(round(count / 100), 1), replace=False):
        made_up = "".join(rng.choice(list(ascii_lowercase), 6))
        pieces[2 * i + 1] = words[rng.integers(len(words))] if words else made_up
    return "".join(pieces)


def _plain_words(text: str) -> Hashable:
    return tuple(re.findall(r"\w+", text.lower()))


class Planted(NamedTuple):
    originals: list[Any]
    #: By the kind of change.
    copies: dict[str, list[Any]]
    #: What two natural copies have in common.
    key: Callable[[Any], Hashable]
    #: From all the items to the samples, and the kernel that is tried alone.
    opened: Callable[[list[Any]], Any] = list
    kernel: str = "ngram"


def _embedded_texts(texts: list[str]) -> dv.Dataset:
    return dv.read(pa.table({"text": texts})).embed()


def _images(files: list[bytes]) -> dv.Dataset:
    return dv.read(pa.table({"image": [{"bytes": file, "path": None} for file in files]}))


def questions(data: Path) -> Planted:
    dataset = dv.read(existing(data / "banking77" / "test.csv"), column="text")
    lines = Path(__file__).with_name("paraphrases.tsv").read_text("utf-8").splitlines()
    reworded = {int(row): text for row, text in (line.split("\t") for line in lines)}
    others = np.random.default_rng(0).permutation(np.setdiff1d(range(3080), list(reworded)))
    rows = list(reworded)[1::2]
    originals = [text.strip() for text in dataset.take([*rows, *others[1::2][:960]]).samples]
    changes = {"respelled": _respelled, "mistyped": _mistyped, "padded": _padded}
    copies = _planted(originals, changes, 40) | {"reworded": [reworded[row] for row in rows]}
    return Planted(originals, copies, _plain_words)


def templated(data: Path) -> Planted:
    """The same questions behind one instruction of 130 words."""
    originals, copies, *_ = questions(data)
    instruction = " ".join(originals[100:112])

    def behind(texts: list[str]) -> list[str]:
        return [f"{instruction} Message: {text}" for text in texts]

    planted = {name: behind(copies[name]) for name in ("respelled", "mistyped")}
    return Planted(behind(originals), planted, _plain_words)


def prompts(data: Path) -> Planted:
    """Each is a prompt and its completion, with a null character between them."""
    lines = existing(data / "instructions.jsonl").read_text("utf-8").splitlines()
    originals = ["{prompt}\0{completion}".format(**json.loads(line)) for line in lines]

    def opened(texts: list[str]) -> dv.Dataset:
        frame = pd.DataFrame([text.split("\0") for text in texts], columns=["prompt", "completion"])
        return dv.read(frame, column=["prompt", "completion"])

    changes = {"respelled": _respelled, "mistyped": _mistyped}
    return Planted(originals, _planted(originals, changes, 100), _plain_words, opened)


def code(data: Path) -> Planted:
    """Every tenth of the Linux files of 200 to 20,000 bytes. The copies are of random ones."""
    originals = linux_files(existing(data / "linux"))[5::10]
    shuffled = [originals[i] for i in np.random.default_rng(0).permutation(len(originals))]
    words = " ".join(shuffled[:300]).split()
    changes = {"1% made up": _rewritten, "1% from other files": partial(_rewritten, words=words)}
    return Planted(originals, _planted(shuffled, changes, 500), _plain_words)


def images(data: Path, n: int = 2400) -> Planted:
    """Photos, and products on a plain ground, which look far more alike."""
    source = existing(data / "cifar100" / "train-00000-of-00002.parquet")
    cells = pq.read_table(source)["img"][1::2][: n // 2].to_pylist()
    photos = [Image.open(io.BytesIO(cell["bytes"])) for cell in cells]
    pixels = (255 * mnist_like(data / "fashion-mnist", "t10k").x[1::2][: n // 2]).round().byte()
    products = [Image.fromarray(row.view(28, 28).numpy()).convert("RGB") for row in pixels]
    pictures = [x.resize((SIDE, SIDE)) for pair in zip(photos, products, strict=True) for x in pair]
    changes = {"recompressed": _recompressed, "resized": _resized, "cropped": _cropped}
    copies = _planted(pictures, changes, n // 15)
    return Planted(list(map(_encoded, pictures)), copies, bytes, _images, "cosine")


def molecules(data: Path) -> Planted:
    from rdkit import Chem, rdBase

    rdBase.DisableLog("rdApp.*")
    lines = existing(data / "nci-5k.smi").read_text().splitlines()
    originals = [smiles for line in lines if Chem.MolFromSmiles(smiles := line.split()[0])]

    def reordered(smiles: str, rng: np.random.Generator) -> str:
        seed = int(rng.integers(1, 999))
        return Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles), 1, seed)[0]

    def inchi(smiles: str) -> str:
        return Chem.MolToInchi(Chem.MolFromSmiles(smiles)) or smiles

    return Planted(
        originals, _planted(originals, {"reordered": reordered}, 300), inchi, list, "tanimoto"
    )


def measurements(data: Path) -> Planted:
    frame = dv.read(existing(data / "winequality-white.csv"))
    originals, names = list(map(tuple, frame.samples)), view_of(frame).samples().use.used
    copies = _planted(originals, {"repeated": lambda row, _: row}, 300)
    return Planted(originals, copies, tuple, partial(pd.DataFrame, columns=names), "cosine")


def sequences(_: Path) -> Planted:
    """Made up: 200 genes of 600 bases, each in five variants that differ in one base."""
    rng, originals = np.random.default_rng(0), []
    for gene in ("".join(bases) for bases in rng.choice(list("ACGT"), (200, 600))):
        places = rng.choice(600, 5, replace=False)
        originals += [gene[:i] + "CGTA"["ACGT".index(gene[i])] + gene[i + 1 :] for i in places]
    changes = {"as RNA": lambda s, _: s.replace("T", "U").lower()}
    return Planted(originals, _planted(originals, changes, 100), str, list, "kmer")


def embeddings(data: Path) -> Planted:
    """A bare array, from the questions. A copy's row has been through 8-bit quantization."""
    originals = list(_embedded_texts(questions(data).originals).samples)
    changes = {"quantized": lambda row, _: np.round(row * 127 / abs(row).max()) / 127}
    return Planted(originals, _planted(originals, changes, 100), bytes, np.array, "cosine")


PARTS: dict[str, Callable[[Path], Planted]] = {
    "questions": questions,
    "minilm": lambda data: questions(data)._replace(opened=_embedded_texts, kernel="cosine"),
    "templated": templated,
    "prompts": prompts,
    "code": code,
    "images": images,
    "dinov2": lambda data: images(data, 390)._replace(opened=lambda files: _images(files).embed()),
    "molecules": molecules,
    "sequences": sequences,
    "measurements": measurements,
    "embeddings": embeddings,
}


def five_grams(text: str) -> set[str]:
    words = re.findall(r"\w+", text.lower())
    return {" ".join(words[i : i + 5]) for i in range(max(len(words) - 4, 1))}


def minhash_matches(texts: list[str]) -> np.ndarray:
    """As it is commonly set: word 5-grams, 128 permutations, and a Jaccard similarity of 0.8."""
    from datasketch import MinHash, MinHashLSH

    index, match = MinHashLSH(0.8, 128), np.full(len(texts), -1)
    grams = ([gram.encode() for gram in five_grams(text)] for text in texts)
    for row, sketch in enumerate(MinHash.generator(grams, num_perm=128)):
        if found := index.query(sketch):
            match[row] = min(found)
        else:
            index.insert(row, sketch)
    return match


@dataclass(frozen=True)
class Finding(Run):
    part: str

    def compute(self, data: Path, folder: Path, device: str) -> Result:
        originals, copies, key, opened, kernel = PARTS[self.part](data)
        changes = np.repeat(["none", *copies], [len(originals), *map(len, copies.values())])
        items = [*originals, *(item for planted in copies.values() for item in planted)]
        samples, is_copy = opened(items), changes != "none"
        matches = {
            "diversa": dv.duplicates(samples).match,
            f"`{kernel}` alone": dv.duplicates(samples, kernel=kernel).match,
        }
        if kernel == "ngram":
            matches["MinHash"] = minhash_matches(items)

        def rates(match: np.ndarray) -> dict[str, Any]:
            is_dropped = match >= 0
            natural = np.flatnonzero(is_dropped & ~is_copy)
            unproven = sum(key(items[row]) != key(items[match[row]]) for row in natural)
            by_change = (f"{name} {is_dropped[changes == name].mean():.2f}" for name in copies)
            figures = {
                "natural rows dropped": f"{len(natural):,} of {len(originals):,}",
                "not proven copies": f"{unproven:,}",
                "precision": f"{1 - unproven / max(is_dropped.sum(), 1):.3f}",
                "recall": f"{is_dropped[is_copy].mean():.3f}",
                "by change": ", ".join(by_change),
            }
            if self.part == "code":
                pairs = [
                    (five_grams(items[i]), five_grams(items[match[i]]))
                    for i in np.flatnonzero(is_dropped)
                ]
                figures["least Jaccard"] = f"{min(len(a & b) / len(a | b) for a, b in pairs):.2f}"
            return figures

        return {"rates": {method: rates(match) for method, match in matches.items()}}


if __name__ == "__main__":
    lab, parts = command("copies", __doc__, list(PARTS))
    for run, result in lab.results(map(Finding, parts)).items():
        lines = [[method, *rates.values()] for method, rates in result["rates"].items()]
        publish(lab, run.part, [table(run.part, ["method", *result["rates"]["diversa"]], lines)])
