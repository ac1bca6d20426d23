"""Samples that are elements of a record's lists, and the record with only the chosen ones."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, reduce
from operator import getitem
from typing import Any

from diversa._core._errors import InputError, message
from diversa.data._reading import Reading

#: The keys and positions that lead from a record to a value in it.
Path = tuple[Any, ...]
#: A path with None for each position, which stands for that path in any record.
Field = tuple[str | None, ...]

_SAID_OF_EACH = re.compile(r"score|reward|rating|rank|correct|prob|label|weight|finish", re.I)


class Element(int):
    """The place of a record that holds several samples, with the path to one of them."""

    path: Path


def element_at(place: int, path: Path) -> Element:
    made = Element(place)
    made.path = path
    return made


def drop_unchosen(
    records: Mapping[int, Any],
    chosen: Mapping[int, Collection[Path]],
    empty: Mapping[int, Collection[Path]],
    reading: Reading,
) -> tuple[set[int], list[str]]:
    """Cut the records' lists in place. Returns the places of those that changed, and notes.

    ``records`` has some beside those with chosen elements, to show which lists run parallel.
    """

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
                verdict = len(entries) == len(samples) and is_parallel(_field(path), _field(other))
                if verdict is None:
                    raise InputError(
                        f"{reading.place(place)} loses some of its {_name(path)}, and it is "
                        f"unclear whether {_name(other)} has an entry for each, so that can be "
                        "neither cut nor kept. Save a record for each sample, or take whole "
                        + message("records as the samples, with {--column}.")
                    )
                if verdict:
                    cuts.append((entries, [entries[i] for i in kept]))
                    parallel[_name(other)] = None
    for entries, left in cuts:
        entries[:] = left
    notes = ["a record is written with only its chosen samples"] if changed else []
    return changed, notes + [f"{name} is cut like the samples beside it" for name in parallel]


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
