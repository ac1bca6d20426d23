"""The samples that a page shows, read from their files in one go."""

from collections.abc import Iterable, Sequence

import numpy as np

from diversa._arrays import Array
from diversa._printing import shortened
from diversa.pages._exhibits import Exhibit, Gallery, contents
from diversa.pages._originals import Originals

# A text or a molecule takes more room than a thumbnail.
_IN_A_CARD = {"text": 3, "molecule": 3}
_THUMBNAILS, _LONGEST_HINT = 5, 100


class Shelf:
    def __init__(self, originals: Originals, shown: Iterable[Array], hinted: Array = ()) -> None:
        """``shown`` are the rows of galleries, and ``hinted`` those that only get a line."""
        rows = np.unique(np.concatenate([[], *shown])).astype(int).tolist()
        wanted = sorted({*rows, *map(int, hinted)})
        kind, self._values = originals.values(wanted) if wanted else (None, {})
        self._name = originals.name
        self._contents = contents(kind, {r: self._values[r] for r in rows if r in self._values})

    def gallery(self, title: str, rows: Array, remarks: Sequence[str] = ()) -> Gallery:
        exhibits = []
        for i, row in enumerate(rows.tolist()):
            kind, content = self._contents.get(row, ("text", ""))
            caption = f"{self._name(row)}, {remarks[i]}" if remarks else self._name(row)
            exhibits.append(Exhibit(kind, content, caption))
        return Gallery(title, exhibits)

    def card(self, title: str, rows: Array, text: str = "") -> Gallery:
        """The first few of these rows."""
        exhibits = self.gallery(title, rows).exhibits
        return Gallery(title, exhibits[: _IN_A_CARD.get(exhibits[0].kind, _THUMBNAILS)], text)

    def texts(self, rows: Array) -> list[str]:
        return [str(self._values.get(row, "")) for row in rows.tolist()]

    def hint(self, row: int) -> str:
        value = self._values.get(row)
        is_text = isinstance(value, str) and "\n" not in value.strip()[:_LONGEST_HINT]
        return self._name(row) + (f": {shortened(str(value), _LONGEST_HINT)}" if is_text else "")
