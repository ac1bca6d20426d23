"""Raw items as rows of numbers: made by a model, saved, and read again."""

import math
import os
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, densify, picked
from diversa._core._errors import InputError, Message, argument
from diversa.data._files import Files
from diversa.data._reading import Options, listing
from diversa.data.dataset._items import Items, filled_items, gather
from diversa.data.dataset._originals import items_of
from diversa.data.dataset._per_row import joined, matched
from diversa.data.dataset._samples import Numbers, Samples
from diversa.data.meaning._item_columns import Choice
from diversa.data.tables._conversations import ROLES
from diversa.data.tables._table import Table
from diversa.embed._encoder import Encoder, FunctionEncoder
from diversa.kinds._base import Kind, ModelChoice
from diversa.kinds._numbers import NUMBERS
from diversa.kinds._registry import kind_named
from diversa.storage import _embeddings
from diversa.storage._atomic import check_destination, replacing
from diversa.storage._embeddings import Saved

EMBED = Message("embed()", "--embed")


def check_path(path: str, files: Files) -> None:
    check_destination(path, files.local_paths, _embeddings.SUFFIXES)
    _embeddings.check_description(path)


def check_beside(path: str, inputs: Sequence[str]) -> None:
    if any(
        os.path.exists(p) and os.path.exists(path) and os.path.samefile(path, p) for p in inputs
    ):
        raise InputError(
            f"the embeddings of the written rows would replace the input {path}. "
            "Give the output another name."
        )
    check_destination(path, ())


def encoder_for(
    kind: Kind,
    model: ModelChoice,
    function: Callable[[list[Any]], Any] | None,
    items: Iterable[Any],
) -> Encoder:
    if function is None:
        return kind.model_encoder(model, items)
    if model.device:
        raise InputError("device is for a model's name. A function chooses its own. Drop it.")
    return FunctionEncoder(function, kind.decoded, model.revision, model.batch_size)


def embedded(
    table: Table,
    choice: Choice,
    options: Options,
    model: ModelChoice,
    function: Callable[[list[Any]], Any] | None,
    *,
    only_rows: Container[int] | None,
    path: str | None,
) -> Items:
    """With a path, finished parts are kept beside it until all is saved there."""
    _checks.whole(model.batch_size, argument("batch_size"))
    encoder = encoder_for(choice.kind, model, function, filled_items(table, choice, options))
    parts = None if path is None else _embeddings.Parts(path)
    gathered = gather(
        table, choice, options, encoder, parts=parts, only_rows=only_rows, with_digest=bool(path)
    )
    items = Items(table, options, choice, gathered)
    if path is not None and parts is not None:
        # Its rows count the items that are not empty, so that blank lines may come and go.
        rows = gathered.rows - np.searchsorted(gathered.empty, gathered.rows)
        hashes = _hashes(items, choice)
        header = {
            "embedding": gathered.embedding,
            "input": _made_from(items, options) | {"digest": gathered.digest},
            "skipped": np.delete(hashes, rows).tolist() if only_rows is None else [],
        }
        _embeddings.save(path, Saved(gathered.vectors, rows, header, hashes[rows]))
        gathered.resumed = parts.reused
        parts.remove()
    return items


def _hashes(items: Items, choice: Choice) -> Array:
    """Of all the table's items that are not empty."""
    gathered, table = items.gathered, items.table
    is_held = gathered.strings and len(gathered.rows) + len(gathered.empty) == table.known_size
    every = gathered.strings if is_held else filled_items(table, choice, items.options)
    return np.fromiter(map(_embeddings.hash_of, every or ()), np.uint64)


def _made_from(items: Items, options: Options) -> dict[str, Any]:
    return {
        "kind": str(items.kind),
        "columns": list(options.columns),
        "exclude": list(options.exclude),
        "header": options.header,
        "sheet": options.sheet,
        "encoding": options.encoding,
        "roles": items.roles,
    }


def save_kept(samples: Samples, order: Array, path: str) -> None:
    """The vectors of samples that were written, in the ``order`` in which they are read back."""
    items, values = samples.whole, densify(samples.values)[order]
    values = values.reshape(len(order), math.prod(values.shape[1:]))
    if not (isinstance(items, Items) and items.choice):
        with replacing(path) as file:  # with no items to know them by, they go by position
            np.savez(file, embeddings=values)
        return
    hashes = np.empty(len(order), np.uint64)
    for sample, item in items_of(samples, range(len(order))):
        hashes[sample] = _embeddings.hash_of(item)
    # Fewer rows may no longer show what all of them did, so the header says it.
    first, options = items.table.first, items.options
    if not (items.choice.chat or first.kind):
        options = replace(options, columns=tuple(items.choice.names))
    if first.reading.anatomy.separator:
        options = replace(options, header=first.named)
    header = {"embedding": items.embedding, "input": _made_from(items, options) | {"digest": ""}}
    _embeddings.save(path, Saved(values, np.arange(len(order)), header, hashes[order]))


def as_saved(options: Options, saved: Saved) -> Options:
    """With what the input was read by when these embeddings were made."""
    made_from = saved.header["input"]
    # The default roles were not asked for, so a system prompt is still a field.
    roles = () if made_from["roles"] == [*ROLES[1:]] else tuple(made_from["roles"])
    return replace(
        options,
        kind=kind_named(made_from["kind"]),
        roles=options.roles or roles,
        columns=options.columns or tuple(made_from["columns"]),
        exclude=options.exclude or tuple(made_from["exclude"]),
        header=made_from["header"] if options.header is None else options.header,
        sheet=options.sheet or made_from["sheet"],
        encoding=options.encoding or made_from["encoding"],
    )


def with_saved_embeddings(table: Table, choice: Choice, options: Options, saved: Saved) -> Items:
    found = gather(table, choice, options, with_digest=True)
    is_its_input = found.digest == saved.header["input"]["digest"]
    if is_its_input and saved.rows.max(initial=0) < len(found.rows):
        kept, values = saved.rows, saved.values
    elif saved.hashes is not None:
        kept, values = _matched_by_hash(Items(table, options, choice, found), choice, saved)
    else:
        raise InputError(
            f"{options.embeddings} was made from other {choice.kind}, or from these in another "
            "order. Pass the inputs and options that it was made with, or embed them again."
        )
    gathered = replace(found, vectors=values, embedding=saved.header["embedding"])
    if not np.array_equal(kept, np.arange(len(found.rows))):
        skipped = np.delete(found.rows, kept)
        gathered.bad = [f"{table.where(row)} was skipped when it was embedded" for row in skipped]
        gathered.rows = picked(found.rows, kept)
        gathered.strings = found.strings and picked(found.strings, kept)
    return Items(table, options, choice, gathered)


def _matched_by_hash(items: Items, choice: Choice, saved: Saved) -> tuple[Array, Array]:
    """The items that have a vector, and those vectors. Only one that was skipped may lack it."""
    assert saved.hashes is not None
    ours, path = _hashes(items, choice), items.options.embeddings
    if np.array_equal(ours, saved.hashes):
        return np.arange(len(ours)), saved.values
    theirs, first, same = np.unique(saved.hashes, return_index=True, return_inverse=True)
    has_vector = np.isin(ours, theirs)
    unknown = ~has_vector & ~np.isin(ours, np.array(saved.header.get("skipped", ()), np.uint64))
    if unknown.any() or not has_vector.any():
        raise InputError(
            f"{path} was made from other {choice.kind}: it has no vector for "
            f"{items.where(int(unknown.argmax()))}. Pass the inputs and options that it was made "
            "with, or some of their rows, or embed them again."
        )
    # Another program's vectors may stand for more than the item, such as a caption's picture.
    if saved.header["embedding"] is None:
        repeats = np.flatnonzero(first[same] != np.arange(len(same)))
        differ = ~np.isclose(saved.values[repeats], saved.values[first[same[repeats]]], atol=1e-4)
        if (unclear := np.isin(ours, saved.hashes[repeats[differ.any(axis=1)]])).any():
            raise InputError(
                f"{path} has different vectors for rows like {items.where(int(unclear.argmax()))}"
                ", so it fits only the rows that it was written with. Pass those, in their order."
            )
    kept = np.flatnonzero(has_vector)
    return kept, saved.values[first[np.searchsorted(theirs, ours[kept])]]


def with_foreign_embeddings(items: Items, path: str) -> Items:
    """Vectors that another program made."""
    vectors = Numbers(Table(Files([path]), Options(kind=NUMBERS)), Options())
    subject = argument("embeddings") + f" {path}"
    found = joined(items, vectors.table, vectors.use.used)
    values = matched(vectors.values, vectors.table, found, items, subject)
    how = listing(found.theirs) if found else "position, since it has no ids"
    vectors.use.notes.append(f"its rows are matched by {how}")
    readings = vectors.readings
    gathered = replace(items.gathered, vectors=values, readings=readings)
    return Items(items.table, items.options, items.choice, gathered)
