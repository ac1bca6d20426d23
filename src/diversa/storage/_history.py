"""A training history: JSON Lines, with a record for each epoch, or each so many steps.

Every line names the format and its version, so histories can be joined and cut with any tool.
Version 1 has only the ends of epochs, and no ``step`` or ``ends_epoch``.
"""

import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from diversa._core._errors import InputError
from diversa.storage._archives import SavedFormat
from diversa.storage._atomic import FilePath, checked_writes, writing

FORMAT = SavedFormat(
    "diversa.history", version=2, complaint="is not a diversa history, or it is damaged"
)
# No record comes near this. It keeps a large file of another kind from being read whole.
_LONGEST_LINE = 2**26
_OPENING = json.dumps({"format": FORMAT.name})[:-1].encode()
# Strict JSON holds these as strings.
_NOT_FINITE = ("nan", "inf", "-inf")
_BOM = b"\xef\xbb\xbf"

Record: TypeAlias = dict[str, Any]


def read_history(path: "str | os.PathLike[str]") -> list[Record]:
    """The records of a history file, in order.

    Where a run went back to an earlier epoch or step, its new records replace those from there on.
    A last line that a kill cut short is left out.

    Parameters
    ----------
    path
        The file that was a monitor's ``history``.

    Returns
    -------
    list of dict
        Each has the ``epoch``, your ``metrics``, and an entry for each of the ``layers``. From
        version 2 on, it also has the ``step`` or None, and says whether it ``ends_epoch``.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import diversa as dv
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "run.jsonl")
    ...     _ = path.write_text('{"format": "diversa.history", "version": 1, "epoch": 3}')
    ...     [record["epoch"] for record in dv.read_history(path)]
    [3]
    """
    return _current(_read(os.path.expanduser(path))[0])


def is_history(path: str) -> bool:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return bool(re.search(rb'"format"\s*:\s*"diversa\.history"', file.readline(2**20)))
    return False


def value_at(record: Any, path: tuple[str, ...]) -> Any:
    """The value under these nested keys, or None if one of them is missing."""
    for key in path:
        record = record.get(key) if isinstance(record, Mapping) else None
    return record


def baseline(records: Iterable[Record], layer: str, curve: tuple[str, ...]) -> float | None:
    """A layer's figure before training, if a record has it."""
    values = (value_at(record, ("layers", layer, "baseline", *curve)) for record in records)
    return next((value for value in values if isinstance(value, int | float)), None)


def as_columns(records: Iterable[Record]) -> dict[str, list[Any]]:
    """A row for each record and layer. A column is named by its path, such as ``exact.vendi``."""
    rows = []
    for record in records:
        metrics = {
            f"metrics.{name}": float(value) if value in _NOT_FINITE else value
            for name, value in record.get("metrics", {}).items()
        }
        for layer, entry in record.get("layers", {}).items():
            place = {"epoch": record["epoch"], "step": record.get("step"), "layer": layer}
            rows.append(place | _flat(entry) | metrics)
    names = dict.fromkeys(["epoch", "step", "layer", *(name for row in rows for name in row)])
    return {name: [row.get(name) for row in rows] for name in names}


def _flat(entry: Record, prefix: str = "") -> Record:
    cells: Record = {}
    for name, value in entry.items():
        if isinstance(value, dict):
            cells |= _flat(value, f"{prefix}{name}.")
        else:
            cells[prefix + name] = math.nan if prefix and value is None else value
    return cells


def ends_epoch(record: Record) -> bool:
    return bool(record.get("ends_epoch", True))


def moment(record: Record) -> str:
    """When a record was taken: "in epoch 3", or "at step 500"."""
    return f"in epoch {record['epoch']}" if ends_epoch(record) else f"at step {record['step']:,}"


def timeline(records: Sequence[Record]) -> tuple[str, list[float]]:
    """The unit of time, and each record's place in it."""
    if all(map(ends_epoch, records)):
        return "epoch", [record["epoch"] for record in records]
    places: list[float] = []
    if records[0].get("step") is not None:
        for record in records:  # the end of an epoch may not know its step
            places.append(places[-1] if record.get("step") is None else record["step"])
        return "step", places
    for epoch, group in itertools.groupby(records, lambda record: record["epoch"]):
        count = len(list(group))
        places += [epoch - 1 + (i + 1) / count for i in range(count)]
    return "epoch", places


def _current(records: Iterable[Record]) -> list[Record]:
    """The records without those that a run replaced by going back."""
    kept: list[Record] = []
    for record in records:
        while kept and _replaces(record, kept[-1]):
            kept.pop()
        kept.append(record)
    return kept


def _replaces(new: Record, old: Record) -> bool:
    """Whether the run has gone back to the old record's place, or before it."""
    if new["epoch"] != old["epoch"]:
        return bool(new["epoch"] < old["epoch"])
    if new.get("step") is None or old.get("step") is None:
        return ends_epoch(old)
    if new["step"] == old["step"]:
        return ends_epoch(old) or not ends_epoch(new)
    return bool(new["step"] < old["step"])


class History:
    """The records so far, and the file that they are added to, if there is one."""

    def __init__(self, path: "FilePath | None", *, writes: bool = True) -> None:
        self.records: list[Record] = []
        self._path: str | None = None
        if path is None:
            return
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"history must be the path of a file, not a {type(path).__name__}.")
        path = os.path.abspath(os.path.expanduser(path))
        records, intact = _read(path) if os.path.exists(path) else ([], 0)
        self.records = _current(records)
        if writes:
            _mend(path, intact)
            self._path = path

    @property
    def next_epoch(self) -> int:
        """The epoch in progress."""
        if not self.records:
            return 1
        last = self.records[-1]
        return int(last["epoch"] + 1 if ends_epoch(last) else last["epoch"])

    def epoch_at(self, step: int) -> int:
        """The epoch in progress at a step, to which the run may have gone back."""
        for record in self.records:
            if record.get("step") is not None and record["step"] >= step:
                return int(record["epoch"])
        return self.next_epoch

    def before(self, place: Record) -> list[Record]:
        """The records that one with this ``epoch``, ``step`` and ``ends_epoch`` would follow."""
        return _current([*self.records, place])[:-1]

    def add(self, epoch: int, fields: Record) -> Record:
        line = json.dumps(FORMAT.stamped({"epoch": epoch, **fields}), allow_nan=False)
        self.records = _current([*self.records, json.loads(line)])
        if self._path is not None:
            _append(self._path, line.encode() + b"\n")
        record: Record = json.loads(line)
        return record


def _read(path: FilePath) -> tuple[list[Record], int]:
    """The records, and the number of bytes up to the end of the last whole line."""
    records, intact = [], 0
    try:
        with open(path, "rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
                if text := line.removeprefix(_BOM).strip():
                    try:
                        record = json.loads(text.decode())
                    except (ValueError, RecursionError):
                        if _is_cut_short(line) and not file.peek(1):
                            break
                        record = None
                    records.append(_checked(record, path, number))
                intact += len(line)
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}. Check the path.") from None
    return records, intact


def _is_cut_short(line: bytes) -> bool:
    """Whether a line that is not JSON is the start of one record, as a kill would leave it."""
    # A power cut can leave zeros where the data was due.
    start = line.rstrip(b"\0")[: len(_OPENING)]
    single = not line.endswith(b"\n") and b"\r" not in line and line.count(_OPENING) < 2
    return single and _OPENING.startswith(start)


def _checked(record: Any, path: FilePath, number: int) -> Record:
    numbered = isinstance(record, dict) and isinstance(record.get("version"), int)
    known = numbered and FORMAT.recognizes(record, path) and record["version"] >= 1
    if not (known and _has_place(record)):
        raise InputError(
            f"{path} {FORMAT.complaint}: line {number} is not a monitor's record, as one line of "
            "JSON in UTF-8. Repair that line, or name another file."
        )
    return dict(record)


def _has_place(record: Record) -> bool:
    step = record.get("step")
    has_step = isinstance(step, int) or (step is None and ends_epoch(record))
    return has_step and isinstance(record.get("epoch"), int)


def _append(path: str, line: bytes) -> None:
    """Add the whole line or nothing, since half a line would spoil the next one too."""
    with writing(path), open(path, "ab", buffering=0) as file:
        size = file.tell()
        try:
            with checked_writes(file) as checked:
                checked.write(line)
            os.fsync(file.fileno())
        except BaseException:
            with suppress(OSError):
                file.truncate(size)
            raise


def _mend(path: str, intact: int) -> None:
    """Make sure that the file can be written, and that the next record starts its own line."""
    with writing(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "a+b") as file:
            file.truncate(intact)
            file.seek(max(intact - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.write(b"\n")
