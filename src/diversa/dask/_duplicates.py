"""Duplicates and leaks on a cluster. The search is that of one machine, with other workers."""

import os
from collections.abc import Sequence
from typing import Any

from diversa._core import _checks
from diversa._core._errors import InputError, Message, argument, message
from diversa.curate.duplicates._find import Request, check_within, found_by
from diversa.curate.duplicates._other_set import is_corpus
from diversa.curate.duplicates._result import Duplicates
from diversa.curate.duplicates._searches import Confirmed, Search
from diversa.curate.duplicates._subjects import Groups, Subject
from diversa.dask._shards import Shards, Wanted
from diversa.dask._vectors import ShardedVectors
from diversa.data._output import shard_outputs
from diversa.data._reading import Options, column_names
from diversa.data.formats._registry import known_suffixes
from diversa.kinds._numbers import NUMBERS
from diversa.kinds.text._corpus import Parts
from diversa.kinds.text._evidence import SameWords
from diversa.kinds.text._kind import TEXT


def duplicates(
    source: Any,
    *,
    against: Any = None,
    client: Any = None,
    within: bool | None = None,
    groups: str | None = None,
    labels: str | None = None,
    threshold: float | None = None,
    kernel: str | None = None,
    method: str = "exact",
    columns: str | Sequence[str] = (),
    output: "str | os.PathLike[str] | None" = None,
) -> Duplicates:
    """Find the copies and the leaks among texts or embeddings that are spread over a cluster.

    It keeps the rows that ``diversa.duplicates`` keeps, and no process holds more than some shards.
    Among texts, every worker gets 24 hashes for each item of ``against``.

    Parameters
    ----------
    source
        A path or pattern, a list of those, or a Dataset of files, which every worker must be able
        to open. Or a Dask array, DataFrame or bag, or a list of shards: arrays, or lists of texts.
    against
        The same, or one array or list of texts.
    client
        A ``distributed.Client``. By default it is the current one, and without one this process
        does the work.
    within, threshold, method
        As for ``diversa.duplicates``. The approximate method misses other pairs than it does there.
    groups, labels
        As for ``diversa.duplicates``, but the name of a column.
    kernel
        ``"cosine"`` takes any rows of numbers for embeddings.
    columns
        Those of ``source`` that are the samples. For ``against``'s, pass a Dataset.
    output
        A folder that the workers and this process share. It gets each file's kept rows, under
        that file's name.

    Returns
    -------
    Duplicates
        With the samples numbered through the shards in order. A cluster is a kept row and its
        copies.

    Examples
    --------
    >>> import diversa.dask
    >>> diversa.dask.duplicates([["Top up", "Where is my card?"], ["top up!"]]).keep
    array([0, 1])
    """
    within = against is None if within is None else within
    check_within(within, against)
    options = Options(column_names(columns, "columns"))
    sets = opened_on(client, source, against, options, within, labels=labels, groups=groups)
    if output is not None:
        check_folder(sets, os.fspath(output))
    found = found_on(sets, Request(threshold, method, within=within), kernel)
    if output is not None:
        sets[0].write(found.keep, os.fspath(output))
    return found


def opened_on(
    client: Any,
    source: Any,
    against: Any,
    options: Options,
    within: bool,
    *,
    is_for_command: bool = False,
    **per_row: str | None,
) -> list[Shards]:
    """The rows, and the other set unless there is none or it is empty."""
    for key, name in per_row.items():
        if name is not None and (not isinstance(name, str) or os.path.isfile(name)):
            flag = argument(key, "--by" if key == "groups" else None)
            raise InputError(flag + " must name a column here. Add one to the shards.")
    named = {key: name for key, name in per_row.items() if name}
    own = Shards(source, options, Wanted(named, None, is_for_command), client)
    if not own.sizes:
        raise InputError(f"{own.name} has no rows. Check the step that wrote it.")
    if against is None:
        return [own]
    other = Shards(_as_shards(against), Options(), Wanted(named, (own.columns, within)), client)
    return [own, other] if other.sizes else [own]


def _as_shards(against: Any) -> Any:
    """A list of texts, which is one shard, is told from a list of paths by their spaces."""
    are_strings = isinstance(against, list | tuple) and all(isinstance(x, str) for x in against)
    are_texts = are_strings and any(" " in x and not os.path.exists(x) for x in against)
    return [list(against)] if are_texts else against


def check_folder(sets: list[Shards], folder: str) -> None:
    """Before the slow work."""
    if not sets[0].paths:
        raise InputError("output is for files. Here, take the rows in the result's keep.")
    if os.path.splitext(folder)[1] in known_suffixes() and not os.path.isdir(folder):
        name = Message(f"output {folder}", f"-o {folder}")
        raise InputError(name + ": workers write a shard for each shard. Name a folder.")
    shard_outputs(sets[0].paths, folder, [path for shards in sets for path in shards.paths])


def found_on(sets: list[Shards], request: Request, kernel: str | None) -> Duplicates:
    kinds = {shards.kind for shards in sets}
    if kernel is not None:
        _checks.one_of(kernel, argument("kernel"), ["cosine"])
    is_numeric = not any(kind.has_items for kind in kinds) if kernel else kinds == {NUMBERS}
    if not is_numeric and (kernel or kinds != {TEXT}):
        held = " and ".join(f"{shards.name} holds {shards.kind}" for shards in sets)
        raise InputError(
            f"a cluster compares texts with texts, or embeddings with embeddings, but {held}. "
            "Work on one machine."
        )
    labels = [shards.per_row("labels") for shards in sets]
    if labels[0] is not None and None in labels:
        raise InputError(
            message("with {--against}, both sets need labels. Name a column that both have.")
        )
    request = request._replace(
        labels=labels,
        groups=[shards.per_row("groups") for shards in sets],
        is_corpus=is_corpus([shards.columns for shards in sets], within=request.within),
    )

    def subject(n_sets: int, groups: Groups) -> Subject:
        if is_numeric:
            return ShardedVectors(sets[:n_sets], groups, threshold, is_named=bool(kernel))
        return _ShardedTexts(sets[:n_sets], groups, is_corpus=request.is_corpus)

    threshold = request.threshold
    return found_by(subject, len(sets), request)


class _ShardedTexts(Subject):
    evidence: SameWords

    def __init__(self, sets: list[Shards], groups: Groups, *, is_corpus: bool) -> None:
        self.sizes = [sum(shards.sizes) for shards in sets]
        self._groups = groups(self.sizes)
        parts = [Parts(shards.values, shards.sizes) for shards in sets]
        self.evidence = SameWords(sets[0].workers, parts, self._groups, is_corpus=is_corpus)

    def search(self, method: str, threshold: float, lowest: float) -> Search:
        return Confirmed(
            self.evidence, None, self._groups[: self.sizes[0]], method, threshold, lowest
        )
