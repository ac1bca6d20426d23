"""From a dataset's files and the purpose of a call to its contents."""

import os
from dataclasses import replace

from diversa._core._errors import InputError, message
from diversa.data._files import Files
from diversa.data._reading import Options
from diversa.data.dataset._abundances import Abundances
from diversa.data.dataset._contents import Contents
from diversa.data.dataset._detection import detected
from diversa.data.dataset._embedding import with_saved_embeddings
from diversa.data.dataset._gathering import gather
from diversa.data.dataset._numbers import Numbers
from diversa.data.dataset._raw import RawItems, kept_fields
from diversa.data.dataset._settings import Purpose, Settings
from diversa.data.meaning._items import Items
from diversa.kinds._base import Kind
from diversa.kinds._numbers import ABUNDANCE, MEASUREMENTS, NUMBERS


class Reader:
    """It keeps the contents for the first purpose and for the latest, and so at most two copies."""

    def __init__(self, files: Files, settings: Settings) -> None:
        self.files, self.settings = files, settings
        #: The contents that a function on samples was last given.
        self.latest: Contents | None = None
        self._kept: dict[Purpose, Contents] = {}

    def of_other_file(self, path: str) -> "Reader":
        return Reader(Files([path]), self.settings)

    def options(self, purpose: Purpose) -> Options:
        return purpose.applied_to(self.settings.options)

    def items(self, purpose: Purpose) -> Items:
        return detected(self.files, self.options(purpose), self.settings, purpose.kind)

    def kind(self, purpose: Purpose) -> Kind:
        """It looks only at the first rows, where it can."""
        if self.kept(purpose) or self.settings.embeddings or self._is_abundance(purpose):
            return self.contents(purpose).kind
        return self.items(purpose).kind or self._numbers(purpose).kind

    def kept(self, purpose: Purpose) -> Contents | None:
        return self._kept.get(self._open_part(purpose))

    def contents(self, purpose: Purpose) -> Contents:
        purpose = self._open_part(purpose)
        return self._keep(purpose, self._kept.get(purpose) or self._read(purpose))

    def numbers(self, purpose: Purpose) -> Numbers | None:
        """None for any other contents. Files that only a cluster can see are taken for numbers."""
        settings = self.settings
        if (
            settings.embeddings
            or settings.skip_bad
            or settings.kind not in (None, NUMBERS, MEASUREMENTS)
        ):
            return None
        is_elsewhere = not all(map(os.path.exists, self.files.local_paths[:1]))
        if is_elsewhere:
            self._keep(self._open_part(purpose), self._numbers(purpose))
        contents = None if self.kind(purpose).has_items else self.contents(purpose)
        return contents if isinstance(contents, Numbers) else None

    def _numbers(self, purpose: Purpose) -> Numbers:
        return Numbers(self.files, self.options(purpose), self.settings.kind)

    def _open_part(self, purpose: Purpose) -> Purpose:
        """Where the user named the kind, a call's own kind is no reason to read again."""
        return replace(purpose, kind=None) if self.settings.kind else purpose

    def _keep(self, purpose: Purpose, contents: Contents) -> Contents:
        if purpose not in self._kept:
            first = list(self._kept.items())[:1]
            self._kept = dict([*first, (purpose, contents)])
        return contents

    def _is_abundance(self, purpose: Purpose) -> bool:
        return (self.settings.kind or purpose.kind) == ABUNDANCE

    def _read(self, purpose: Purpose) -> Contents:
        files, settings, options = self.files, self.settings, self.options(purpose)
        if self._is_abundance(purpose):
            return Abundances(files, options, settings.transpose)
        if settings.embeddings:
            return with_saved_embeddings(files, options, settings)
        items = self.items(purpose)
        if items.kind is None and settings.skip_bad:
            raise InputError(
                message(
                    "{--skip-bad:True} is for raw items, and the input holds numbers. "
                    "Drop it, or name a column with {--column}."
                )
            )
        if items.kind is None:
            return self._numbers(purpose)
        encoder = items.kind.encoder(items.values())
        if encoder is not None and (same := self._already_encoded(items)):
            return same
        gathered = gather(items, kept_fields(options), encoder, skip_bad=settings.skip_bad)
        return RawItems(files, options, items, gathered)

    def _already_encoded(self, items: Items) -> Contents | None:
        """Images and molecules are slow to decode, and seldom depend on the purpose."""
        earlier = [contents for contents in self._kept.values() if contents.kind == items.kind]
        first = next(iter(items), None) if earlier else None
        for contents in earlier:
            if first is not None and contents.readings[0].used == first.reading.used:
                return contents
        return None
