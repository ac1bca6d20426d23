"""Samples that are texts, sequences, images or molecules, or the embeddings of those."""

from collections.abc import Sequence
from typing import Any

from diversa._core._display import count
from diversa._core._errors import InputError, Message
from diversa.data._files import Files
from diversa.data._reading import Options, Reading
from diversa.data.dataset._contents import Contents
from diversa.data.dataset._gathering import Gathered, gather
from diversa.data.meaning._items import Items
from diversa.embed._encoder import Provenance, is_fingerprint, preprocessing_notes
from diversa.kinds._base import Kind
from diversa.kinds._numbers import NUMBERS

_BAD_SHOWN = 10


class RawItems(Contents):
    def __init__(self, files: Files, options: Options, items: Items, gathered: Gathered) -> None:
        super().__init__(files, options)
        self.items, self.gathered = items, gathered
        self._readings = list(items.readings)
        #: Where the embeddings were saved: how many came from a run that was stopped.
        self.resumed: int | None = None
        self.further_notes: list[str] = []

    @property
    def kind(self) -> Kind:
        return self.items.kind or NUMBERS

    @property
    def values(self) -> Any:
        return self.gathered.values

    @property
    def rows(self) -> Sequence[int]:
        return self.gathered.rows

    @property
    def total(self) -> int:
        return self.gathered.total

    @property
    def readings(self) -> list[Reading]:
        return self._readings

    def place(self, sample: int) -> tuple[Reading, Any]:
        item = self.gathered.items[sample]
        return item.reading, item.place

    def _read_cells(self, column: str) -> Sequence[Any]:
        items = self.gathered.items
        if column not in kept_fields(self.options):
            self.files.check_unchanged()
            again = gather(self.items, [column])
            if again.digest != self.gathered.digest:
                raise InputError(f"{self.files.name} has changed since it was read. Read it again.")
            by_row = dict(zip(again.rows, again.items, strict=True))
            items = [by_row[row] for row in self.rows]
        if not any(column in item.fields for item in items):
            raise KeyError(column)
        return [item.fields.get(column) for item in items]

    @property
    def embedding(self) -> Provenance | None:
        return self.gathered.embedding

    @property
    def compared_as(self) -> Kind:
        are_fingerprints = self.kind.is_fingerprinted and is_fingerprint(self.embedding)
        return self.kind if isinstance(self.values, list) or are_fingerprints else NUMBERS

    @property
    def file_names(self) -> Sequence[str]:
        return [item.place for item in self.gathered.items if isinstance(item.place, str)]

    def notes(self) -> list[str]:
        notes = super().notes()
        if self.items.is_chat:
            roles = ", ".join(self.items.roles)
            notes.append(f"a conversation is one text, of the turns by {roles}")
        if self.resumed:
            notes.append(f"took {self.resumed:,} from the run that was stopped")
        return notes + self._skipping_notes() + self._embedding_notes() + self.further_notes

    def facts(self) -> dict[str, Any]:
        skipped = {"empty": self.gathered.empty, "bad": len(self.gathered.bad)}
        facts = super().facts() | {"skipped": skipped, "embedding": self.embedding}
        if self.resumed is not None:
            facts["resumed"] = self.resumed
        return facts

    def _skipping_notes(self) -> list[str]:
        empty, bad, notes = self.gathered.empty, self.gathered.bad, []
        if empty:
            notes.append(f"skipped {count(empty, 'empty row')}")
        if bad:
            notes.append(f"skipped {count(len(bad), 'bad item')}:")
            notes.extend(f"  {problem}" for problem in bad[:_BAD_SHOWN])
        if len(bad) > _BAD_SHOWN:
            notes.append(f"  and {len(bad) - _BAD_SHOWN:,} more")
        return notes

    def _embedding_notes(self) -> list[str]:
        embedding = self.embedding
        if embedding is None:
            return []
        notes = [f"embedded with {embedding['model']}, revision {embedding['revision']}"]
        if self.are_pixels:
            notes = [
                "pixels at 32 x 32 measure colour and layout, not what the images show. For that, "
                + Message("call embed()", "add --embed facebook/dinov2-small")
            ]
        return notes + preprocessing_notes(embedding, len(self.rows))


def kept_fields(options: Options) -> Sequence[str]:
    """The columns that are held beside the samples. Any other takes a second pass."""
    return [*options.beside, "folder"]
