"""The chosen rows, and a walk over the shards that hold them.

Where samples are the elements of a record's lists, it is written with only the chosen ones.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, reduce
from operator import getitem
from typing import Any, TypeVar

from diversa._core._errors import InputError, message
from diversa.data._files import Files, Source
from diversa.data._reading import Reading, naming

Part = TypeVar("Part")
#: A shard's reading, once it was read to the end, and a row's place in it.
Pick = tuple[Reading, Any]
#: The keys and positions that lead from a record to a value in it.
Path = tuple[Any, ...]
#: A path with None for each position, which stands for that path in any record.
Field = tuple[str | None, ...]

#: So many of a shard's first records show which of their lists run parallel.
RECORDS_COMPARED = 200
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

        @cache
        def lengths(field: Field) -> dict[Field, list[tuple[int, int]]]:
            pairs = defaultdict(list)
            for record in records.values():
                for path, samples in _lists_at(record, field):
                    for other, entries in _lists_beside(record, path):
                        pairs[_field(other)].append((len(samples), len(entries)))
            return pairs

        @cache
        def is_parallel(field: Field, other: Field) -> bool | None:
            return _is_parallel(lengths(field)[other], _name(other))

        cuts, changed, parallel = [], set(), dict[str, None]()
        for place, paths in chosen.items():
            record = records[place]
            if not _kept(record, [*paths, *empty.get(place, ())]):
                continue
            changed.add(place)
            for path, kept in _kept(record, paths).items():
                samples = _at(record, path)
                cuts.append((samples, [samples[i] for i in kept]))
                for other, entries in _lists_beside(record, path):
                    is_as_long = len(entries) == len(samples)
                    verdict = is_as_long and is_parallel(_field(path), _field(other))
                    if verdict is None:
                        raise InputError(
                            f"{reading.place(place)} loses some of its {_name(path)}, and it is "
                            f"unclear whether {_name(other)} has an entry for each, so that can "
                            "be neither cut nor kept. Save a record for each sample, or take "
                            + message("whole records as the samples, with {--column}.")
                        )
                    if verdict:
                        cuts.append((entries, [entries[i] for i in kept]))
                        parallel[_name(other)] = None
        for entries, left in cuts:
            entries[:] = left
        if changed:
            self.notes.append("a record is written with only its chosen samples")
        self.notes += [f"{name} is cut like the samples beside it" for name in parallel]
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


def _is_parallel(lengths: list[tuple[int, int]], name: str) -> bool | None:
    """None where it is unclear. Four answers may stand beside four options by chance."""
    equal = [ours for ours, theirs in lengths if ours == theirs]
    is_named_so = bool(_SAID_OF_EACH.search(name))
    if len(equal) == len(lengths) and (is_named_so or len(set(equal)) > 1):
        return True
    return None if is_named_so or 2 * len(equal) > len(lengths) else False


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
