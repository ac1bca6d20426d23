"""The chosen rows, and a walk over the shards that hold them.

Where samples are the elements of a record's lists, it is written with only the chosen ones.
"""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from operator import getitem
from typing import Any, TypeVar

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, message
from diversa.data._files import Files, Source, suffix_of
from diversa.data._reading import Reading, naming

Part = TypeVar("Part")
#: A shard's reading, and a row's place in it.
Pick = tuple[Reading, Any]
#: The keys and positions that lead from a record to a value in it.
Path = tuple[Any, ...]
#: A path with None for each position, which stands for that path in any record.
Field = tuple[str | None, ...]
#: By shard and place.
Paths = dict[int, dict[int, list[Path]]]

#: So many of a shard's first records show which of their lists run parallel.
_RECORDS_COMPARED = 200
_SAID_OF_EACH = re.compile(r"score|reward|rating|rank|correct|prob|label|weight|finish", re.I)


class Element(int):
    """The place of a record that holds several samples, with the path to one of them."""

    path: Path


def element_at(place: int, path: Path) -> Element:
    made = Element(place)
    made.path = path
    return made


class Changed(InputError):
    def __init__(self) -> None:
        super().__init__("it changed while it was read. Read it again.")


class Picks:
    """A writer adds to ``notes``. ``empty`` rows are no samples.

    ``readings`` are of shards that were read to the end. Without picks, the first gives the
    output its heading.
    """

    def __init__(
        self,
        files: Files,
        readings: Sequence[Reading],
        picks: Iterable[Pick],
        output: str,
        empty: Iterable[Pick] = (),
    ) -> None:
        self._files, self.output, self.suffix = files, output, suffix_of(output)
        self.notes: list[str] = []
        #: By shard and place, the paths to the picks that share their record with other samples.
        self.elements: Paths = {}
        shards, places = _as_arrays(picks, self.elements)
        self._empty: Paths = {}
        _as_arrays(empty if self.elements else (), self._empty)
        #: By shard, in rising order.
        self.places: dict[int, Array] = {}
        #: Each pick's position among those, put end to end.
        self.order = np.empty(len(places), int)
        stored = 0
        for shard, at in positions_by_shard(shards).items():
            self.places[shard], positions = _distinct(places[at])
            self.order[at] = stored + positions
            stored += len(self.places[shard])
        if self.elements:
            self.order = self.order[np.sort(np.unique(self.order, return_index=True)[1])]
        self.is_in_file_order = np.array_equal(self.order, np.arange(stored))
        self.places = self.places or {readings[0].shard: places}
        by_shard = {reading.shard: reading for reading in reversed(readings)}
        self.readings = {shard: by_shard[shard] for shard in self.places}
        self.first = self.readings[min(self.readings)]

    @cached_property
    def rows(self) -> list[tuple[int, Any]]:
        """Each pick's shard and place, for formats that are held in memory anyway."""
        stored = [(shard, at) for shard, places in self.places.items() for at in places.tolist()]
        return [stored[position] for position in self.order]

    def first_source(self) -> Source:
        return self._source(self.first)

    def parts(self, take: Callable[[Source, Reading, Array], Part]) -> list[Part]:
        """What ``take`` gets from each shard that has picks, given their places in rising order."""
        return list(self.stream(lambda *shard: [take(*shard)]))

    def stream(self, take: Callable[[Source, Reading, Array], Iterable[Part]]) -> Iterator[Part]:
        """As ``parts``, where ``take`` gives a shard's rows bit by bit."""
        for shard, reading in self.readings.items():
            with naming(reading.name):
                yield from take(self._source(reading), reading, self.places[shard])

    def cutter(
        self, reading: Reading, records: Callable[[], Iterable[tuple[int, Any]]]
    ) -> "Cutter":
        """``records`` goes through all of a shard's records afresh, each with its place."""
        chosen, empty = self.elements.get(reading.shard, {}), self._empty.get(reading.shard, {})
        return Cutter(reading, records, chosen, empty, self.notes)

    def require_one_heading(self) -> None:
        anatomies = [reading.anatomy for reading in self.readings.values()]
        self.require_same("columns or their order", (anatomy.names for anatomy in anatomies))
        self.require_same("separators", (anatomy.separator for anatomy in anatomies))
        self.require_same("decimal marks", (anatomy.decimal for anatomy in anatomies))

    def under_heading(self, parts: Sequence[Mapping[int, Part]]) -> list[Part]:
        """The first shard's heading and then the picks, from each shard's rows by their place."""
        self.require_one_heading()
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


class Cutter:
    """Takes the samples that were not chosen out of one shard's records."""

    def __init__(
        self,
        reading: Reading,
        records: Callable[[], Iterable[tuple[int, Any]]],
        chosen: Mapping[int, list[Path]],
        empty: Mapping[int, list[Path]],
        notes: list[str],
    ) -> None:
        self._reading, self._records, self._empty, self._notes = reading, records, empty, notes
        #: The records that may lose some samples, by their places. The others go out whole.
        self.chosen = chosen
        self._verdicts: dict[Field, dict[Field, bool | None]] = {}

    def cut(self, place: int, record: Any) -> bool:
        """Whether the record changed."""
        paths = self.chosen.get(place, [])
        if not paths or not _kept(record, [*paths, *self._empty.get(place, ())]):
            return False
        self._note("a record is written with only its chosen samples")
        cuts = []
        for path, kept in _kept(record, paths).items():
            samples = _at(record, path)
            cuts.append((samples, [samples[i] for i in kept]))
            for other, entries in _lists_beside(record, path):
                if len(entries) == len(samples) and self._runs_parallel(place, path, other):
                    cuts.append((entries, [entries[i] for i in kept]))
                    self._note(f"{_name(other)} is cut like the samples beside it")
        for entries, left in cuts:
            entries[:] = left
        return True

    def _runs_parallel(self, place: int, path: Path, other: Path) -> bool:
        if (field := _field(path)) not in self._verdicts:
            self._verdicts[field] = self._compare(field)
        if (verdict := self._verdicts[field].get(_field(other))) is None:
            raise InputError(
                f"{self._reading.place(place)} loses some of its {_name(path)}, and it is "
                f"unclear whether {_name(other)} has an entry for each, so that can "
                "be neither cut nor kept. Save a record for each sample, or take "
                + message("whole records as the samples, with {--column}.")
            )
        return verdict

    def _compare(self, field: Field) -> dict[Field, bool | None]:
        lengths: dict[Field, Counter[tuple[int, int]]] = defaultdict(Counter)
        for number, (place, record) in enumerate(self._records()):
            if number < _RECORDS_COMPARED or place in self.chosen:
                for path, samples in _lists_at(record, field):
                    for other, entries in _lists_beside(record, path):
                        lengths[_field(other)][len(samples), len(entries)] += 1
        return {other: _is_parallel(pairs, _name(other)) for other, pairs in lengths.items()}

    def _note(self, note: str) -> None:
        if note not in self._notes:
            self._notes.append(note)


def positions_by_shard(shards: Array) -> dict[int, Array]:
    """Where each shard's number stands, with the shards and the positions in rising order."""
    order, counts = np.argsort(shards, kind="stable"), np.bincount(shards)
    parts = np.split(order, np.cumsum(counts))
    return {shard: at for shard, at in enumerate(parts) if len(at)}


def _distinct(places: Array) -> tuple[Array, Array]:
    """In rising order, and the position of each among those."""
    if (places[1:] > places[:-1]).all():  # sorting takes several copies
        return places, np.arange(len(places))
    return np.unique(places, return_inverse=True)


def _as_arrays(picks: Iterable[Pick], elements: Paths) -> tuple[Array, Array]:
    """The shards and the places, which are numbers or files' names. It adds to ``elements``."""
    shards, numbers, names = array("i"), array("q"), []
    for reading, place in picks:
        shards.append(reading.shard)
        if isinstance(place, str):
            names.append(place)
            continue
        numbers.append(place)
        if isinstance(place, Element):
            elements.setdefault(reading.shard, {}).setdefault(place, []).append(place.path)
    return np.asarray(shards), np.asarray(names or numbers)


def _is_parallel(lengths: Counter[tuple[int, int]], name: str) -> bool | None:
    """None where it is unclear. Four answers may stand beside four options by chance."""
    equal = [times for (ours, theirs), times in lengths.items() if ours == theirs]
    is_named_so = bool(_SAID_OF_EACH.search(name))
    if len(equal) == len(lengths) and (is_named_so or len(equal) > 1):
        return True
    return None if is_named_so or 2 * sum(equal) > lengths.total() else False


def _kept(record: Any, paths: Iterable[Path]) -> dict[Path, list[int]]:
    """The positions that these paths go through, in each list that has others too."""
    kept = defaultdict(set)
    for path in paths:
        for depth, step in enumerate(path):
            if isinstance(step, int):
                kept[path[:depth]].add(step)
    return {path: sorted(some) for path, some in kept.items() if len(some) < len(_at(record, path))}


def _lists_at(value: Any, field: Field, path: Path = ()) -> Iterator[tuple[Path, list[Any]]]:
    if not field:
        if isinstance(value, list) and value:
            yield path, value
    elif field[0] is None and isinstance(value, list):
        for position, inner in enumerate(value):
            yield from _lists_at(inner, field[1:], (*path, position))
    elif isinstance(value, dict):
        yield from _lists_at(value.get(field[0]), field[1:], (*path, field[0]))


def _lists_beside(record: Any, own: Path) -> Iterator[tuple[Path, list[Any]]]:
    """Those that could run parallel to one. Inside other lists, they are at its positions."""
    size = len(_at(record, own))

    def search(value: Any, path: Path, positions: list[int]) -> Iterator[tuple[Path, list[Any]]]:
        if isinstance(value, dict):
            for key, inner in value.items():
                # A batch job repeats the request, which was made before there were any samples.
                if isinstance(inner, dict | list) and key != "request":
                    yield from search(inner, (*path, key), positions)
        elif not isinstance(value, list) or not value or path == own:
            return
        elif positions and len(value) > 1:
            if positions[0] < len(value):
                yield from search(value[positions[0]], (*path, positions[0]), positions[1:])
        elif not _is_dialogue(value):
            if not positions:
                yield path, value
            if len(value) == 1 or (len(value) != size and isinstance(value[0], dict)):
                for position, inner in enumerate(value):
                    yield from search(inner, (*path, position), positions)

    forks = (depth for depth, step in enumerate(own) if isinstance(step, int))
    return search(record, (), [own[depth] for depth in forks if len(_at(record, own[:depth])) > 1])


def _is_dialogue(entries: list[Any]) -> bool:
    turns = (entry for entry in entries[:3] if isinstance(entry, dict))
    return len({str(turn.get("role") or turn.get("from")) for turn in turns}) > 1


def _at(record: Any, path: Path) -> list[Any]:
    found: list[Any] = reduce(getitem, path, record)
    return found


def _field(path: Path) -> Field:
    return tuple(step if isinstance(step, str) else None for step in path)


def _name(path: Path) -> str:
    return ".".join(step for step in path if isinstance(step, str))
