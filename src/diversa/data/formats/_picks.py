"""The chosen rows, and a walk over the shards that hold them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from diversa._core._errors import InputError
from diversa.data._files import Files, Source
from diversa.data._reading import Reading, naming
from diversa.data.formats._elements import Element, Path, drop_unchosen

Part = TypeVar("Part")
#: A shard's reading, once it was read to the end, and a row's place in it.
Pick = tuple[Reading, Any]
#: So many of a shard's first records show which of their lists run parallel.
RECORDS_COMPARED = 200


class Changed(InputError):
    def __init__(self) -> None:
        super().__init__("it changed while it was read. Read it again.")


class Picks:
    """``suffix`` is the output's, and a writer adds to ``notes``. ``empty`` rows are no samples."""

    def __init__(
        self, files: Files, picks: Sequence[Pick], suffix: str, empty: Iterable[Pick] = ()
    ) -> None:
        self._files, self.suffix = files, suffix
        self.rows = [(reading.shard, place) for reading, place in picks]
        self.readings = dict(sorted({reading.shard: reading for reading, _ in picks}.items()))
        self.first = self.readings[min(self.readings)]
        self.notes: list[str] = []
        #: By shard and place, the paths to the picks that share their record with other samples.
        self.elements = _paths(picks)
        self._empty = _paths(empty if self.elements else ())
        if self.elements:
            self.rows = list(dict.fromkeys(self.rows))
        places = defaultdict(set)
        for shard, place in self.rows:
            places[shard].add(place)
        #: By shard, in rising order.
        self.places = {shard: sorted(places[shard]) for shard in self.readings}

    def first_source(self) -> Source:
        return self._source(self.first)

    def parts(self, take: Callable[[Source, Reading, list[int]], Part]) -> list[Part]:
        """What ``take`` gets from each shard that has picks, given their places in rising order."""
        parts = []
        for shard, reading in self.readings.items():
            with naming(reading.name):
                parts.append(take(self._source(reading), reading, self.places[shard]))
        return parts

    def cut(self, reading: Reading, records: Mapping[int, Any]) -> set[int]:
        """Take the samples that were not chosen out of a shard's records, and say which changed.

        ``records`` has the first ``RECORDS_COMPARED`` and those in ``elements``, by their places.
        """
        chosen, empty = self.elements.get(reading.shard, {}), self._empty.get(reading.shard, {})
        changed, notes = drop_unchosen(records, chosen, empty, reading)
        self.notes += notes
        return changed

    def order(self) -> list[int]:
        """Each pick's position among the rows of all parts, put end to end."""
        stored = ((shard, place) for shard, places in self.places.items() for place in places)
        position = {pick: i for i, pick in enumerate(stored)}
        return [position[pick] for pick in self.rows]

    def under_heading(self, parts: Sequence[Mapping[int, Part]]) -> list[Part]:
        """The first shard's heading and then the picks, from each shard's rows by their place."""
        anatomies = [reading.anatomy for reading in self.readings.values()]
        self.require_same("columns or their order", (anatomy.names for anatomy in anatomies))
        self.require_same("separators", (anatomy.separator for anatomy in anatomies))
        self.require_same("decimal marks", (anatomy.decimal for anatomy in anatomies))
        rows = dict(zip(self.readings, parts, strict=True))
        heading = [parts[0][place] for place in self.first.anatomy.heading]
        return heading + [rows[shard][place] for shard, place in self.rows]

    def require_same(self, what: str, values: Iterable[Any]) -> None:
        """``values`` has one for each shard with picks."""
        first, *others = values
        for reading, value in zip(list(self.readings.values())[1:], others, strict=True):
            if value != first:
                raise InputError(
                    f"{reading.name} and {self.first.name} differ in their {what}, so their rows "
                    "cannot share a file. Save them alike, or select from each alone."
                )

    def _source(self, reading: Reading) -> Source:
        return self._files.source(reading.shard, reading.options.encoding)


def _paths(picks: Iterable[Pick]) -> dict[int, dict[int, list[Path]]]:
    paths: dict[int, dict[int, list[Path]]] = {}
    for reading, place in picks:
        if isinstance(place, Element):
            paths.setdefault(reading.shard, {}).setdefault(place, []).append(place.path)
    return paths
