"""The samples as a page shows them: texts, thumbnails, molecules, or else a few numbers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from diversa._core._arrays import Array, densify, is_sparse, to_numpy
from diversa._core._display import shortened
from diversa.data.dataset._binding import bind
from diversa.data.dataset._originals import originals
from diversa.data.dataset._samples import Samples
from diversa.kernels._resolve import KernelLike
from diversa.kernels._samples import items_of
from diversa.kinds import _molecules
from diversa.kinds._base import Kind
from diversa.kinds._images import picture
from diversa.kinds._numbers import MEASUREMENTS, NUMBERS
from diversa.kinds.text._kind import TEXT, fields_of
from diversa.kinds.text._tokens import holds_text
from diversa.pages._texts import MarkedText, Openings

_NUMBERS_SHOWN = 6
#: The rows' kind, and by row a text, an image's bytes, a molecule or an array. The kind
#: is None where the texts only describe the samples.
KindAndValues = tuple[Kind | None, Mapping[int, Any]]

# A text or a molecule takes more room than a thumbnail.
_IN_A_CARD = {"text": 3, "molecule": 3}
_THUMBNAILS, _LONGEST_HINT = 5, 100


class Exhibit(NamedTuple):
    #: "photo", "pixels", "molecule" or "text".
    kind: str
    #: The text, or a data URI. It is None for a sample that cannot be shown.
    content: MarkedText | str | None
    caption: str
    #: The number of identical samples that it stands for.
    times: int = 1


class Gallery(NamedTuple):
    title: str
    exhibits: Sequence[Exhibit]
    text: str = ""
    #: The number of the cluster whose colour it has.
    cluster: int | None = None
    #: Further exhibits, which the reader can unfold.
    folded: Sequence[Exhibit] = ()


class SideBySide(NamedTuple):
    title: MarkedText
    galleries: Sequence[Gallery]


class Shelf:
    """Holds the samples of some rows, which are read in one pass."""

    def __init__(self, samples: Any, kernel: KernelLike, rows: Iterable[Array]) -> None:
        wanted = np.unique(np.concatenate([[], *rows])).astype(int).tolist()
        table = bind(samples, kernel).samples
        values = partial(_of_samples, samples) if table is None else partial(_of_table, table)
        self._kind, self._values = values(wanted) if wanted else (None, {})
        self.name: Callable[[int], str] = "row {}".format if table is None else table.name_of
        self.has_texts = self._kind == TEXT

    def exhibit(self, row: int, remark: str = "") -> Exhibit:
        value = self._values.get(row)
        caption = f"{self.name(row)}, {remark}" if remark else self.name(row)
        if isinstance(value, np.ndarray):
            return Exhibit(*picture(_image(value, *self._range)), caption)
        kind, content = ("text", "") if value is None else (self._kind or TEXT).exhibit(value)
        if kind != "text":
            return Exhibit(kind, content, caption)
        is_text = bool(content) or isinstance(value, str)
        return Exhibit(kind, MarkedText.of(content) if is_text else None, caption)

    def gallery(self, title: str, rows: Array, remarks: Sequence[str] = ()) -> Gallery:
        """Its texts start after any opening that the shelf's texts share."""
        exhibits = map(self.exhibit, rows.tolist(), remarks or [""] * len(rows))
        return Gallery(title, list(map(self._past_opening, exhibits)))

    def card(self, title: str, rows: Array, text: str = "") -> Gallery:
        """The first few of these rows."""
        exhibits = self.gallery(title, rows).exhibits
        return Gallery(title, exhibits[: _IN_A_CARD.get(exhibits[0].kind, _THUMBNAILS)], text)

    def identical(self, rows: Array) -> list[list[int]]:
        """These rows in sets, each of which has one text or file."""
        sets: dict[Any, list[int]] = defaultdict(list)
        for row in rows.tolist():
            value = self._values.get(row) if self._kind else None
            if isinstance(value, str):
                sets[tuple(field.strip() for field in fields_of(value))].append(row)
            else:
                sets[value if isinstance(value, bytes) else row].append(row)
        return list(sets.values())

    def text(self, row: int) -> str:
        """With its fields, if it has any."""
        value = self._values.get(row, "")
        return value if isinstance(value, str) else str(value)

    def hint(self, row: int) -> str:
        value = self._values.get(row)
        is_text = isinstance(value, str) and "\n" not in value.strip()[:_LONGEST_HINT]
        return self.name(row) + (f": {shortened(str(value), _LONGEST_HINT)}" if is_text else "")

    def _past_opening(self, exhibit: Exhibit) -> Exhibit:
        if not (self.has_texts and isinstance(exhibit.content, MarkedText)):
            return exhibit
        return exhibit._replace(content=self._openings.noted_in(exhibit.content))

    @cached_property
    def _openings(self) -> Openings:
        return Openings(map(MarkedText.of, self._values.values()))

    @cached_property
    def _range(self) -> tuple[float, float]:
        """Arrays are shown as pictures, on one scale."""
        arrays = self._values.values()
        return min(float(x.min()) for x in arrays), max(float(x.max()) for x in arrays)


def _of_table(contents: Samples, rows: Sequence[int]) -> KindAndValues:
    shape = contents.use.shape
    if not contents.kind.has_items and _is_picture(shape):
        return NUMBERS, {row: contents.values[row].reshape(shape) for row in rows}
    kind, items = originals(contents, rows)
    if items:
        return kind, items
    names = contents.use.columns if contents.kind == MEASUREMENTS and contents.use.named else ()
    values = contents.values_with_gaps
    return None, {row: _start_of(densify(values[[row]]), names) for row in rows}


def _of_samples(samples: Any, rows: Sequence[int]) -> KindAndValues:
    items = samples if isinstance(samples, np.ndarray | list | tuple) else items_of(samples)
    shown = {row: items[row] for row in rows}
    first = shown[rows[0]]
    if holds_text(samples):
        return TEXT, {row: _text(text) for row, text in shown.items()}
    if _molecules.is_from_rdkit(first) or not _is_numeric(first):
        return None, {row: _label(item) for row, item in shown.items()}
    arrays = {row: to_numpy(item) for row, item in shown.items()}
    if _is_picture(arrays[rows[0]].shape):
        return NUMBERS, arrays
    return None, {row: _start_of(array) for row, array in arrays.items()}


def _is_picture(shape: tuple[int, ...]) -> bool:
    """Grey or in colour, with the channels first or last."""
    if len(shape) == 3 and (shape[2] in (1, 3, 4) or shape[0] in (1, 3, 4)):
        shape = shape[:2] if shape[2] in (1, 3, 4) else shape[1:]
    return len(shape) == 2 and 4 <= min(shape) <= max(shape) <= 4 * min(shape)


def _image(x: Array, low: float, high: float) -> Image.Image:
    if x.ndim == 3:
        x = x if x.shape[2] in (1, 3, 4) else np.moveaxis(x, 0, 2)
        x = x[:, :, 0] if x.shape[2] == 1 else x[:, :, :3]
    return Image.fromarray(np.round((x - low) / (high - low or 1) * 255).astype(np.uint8))


def _is_numeric(item: Any) -> bool:
    try:
        return is_sparse(item) or to_numpy(item).dtype.kind in "biuf"
    except ValueError:  # a ragged list, which only a function can compare
        return False


def _text(item: Any) -> str:
    return item if isinstance(item, str) else str(np.ravel(item)[0])


def _label(item: Any) -> str:
    return _molecules.smiles_of(item) if hasattr(item, "GetAtoms") else str(item)


def _start_of(row: Array, names: Sequence[str] = ()) -> str:
    numbers = np.ravel(row)
    shown = ["missing" if np.isnan(x) else f"{x:.4g}" for x in map(float, numbers[:_NUMBERS_SHOWN])]
    if names:
        shown = [f"{name}: {number}" for name, number in zip(names, shown, strict=False)]
    return ", ".join([*shown, "…"] if len(numbers) > _NUMBERS_SHOWN else shown)
