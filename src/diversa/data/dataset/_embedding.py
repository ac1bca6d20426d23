"""Raw items as rows of numbers: made by a model, saved, and read again."""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._errors import InputError, Message, argument
from diversa.data._files import Files
from diversa.data._reading import Options, listing
from diversa.data.dataset._items import Items, filled_items, gather
from diversa.data.dataset._per_row import joined, matched
from diversa.data.dataset._samples import Numbers, picked
from diversa.data.meaning._item_columns import Choice
from diversa.data.tables._conversations import ROLES
from diversa.data.tables._table import Table
from diversa.embed._encoder import FunctionEncoder
from diversa.kinds._base import ModelChoice
from diversa.kinds._numbers import NUMBERS
from diversa.kinds._registry import kind_named
from diversa.storage import _embeddings
from diversa.storage._atomic import check_destination
from diversa.storage._embeddings import Saved

EMBED = Message("embed()", "--embed")


def check_path(path: str, files: Files) -> None:
    check_destination(path, files.local_paths, _embeddings.SUFFIXES)
    _embeddings.check_description(path)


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
    if function is None:
        encoder = choice.kind.model_encoder(model, filled_items(table, choice, options))
    elif model.device:
        raise InputError("device is for a model's name. A function chooses its own. Drop it.")
    else:
        encoder = FunctionEncoder(function, choice.kind.decoded, model.revision, model.batch_size)
    parts = None if path is None else _embeddings.Parts(path)
    gathered = gather(
        table, choice, options, encoder, parts=parts, only_rows=only_rows, with_digest=bool(path)
    )
    items = Items(table, options, choice, gathered)
    if path is not None and parts is not None:
        made_from = {
            "kind": str(choice.kind),
            "columns": list(options.columns),
            "exclude": list(options.exclude),
            "header": options.header,
            "sheet": options.sheet,
            "encoding": options.encoding,
            "roles": items.roles,
            "digest": gathered.digest,
        }
        header = {"embedding": gathered.embedding, "input": made_from}
        # Its rows count the items that are not empty, so that blank lines may come and go.
        rows = gathered.rows - np.searchsorted(gathered.empty, gathered.rows)
        _embeddings.save(path, Saved(gathered.vectors, rows, header))
        gathered.resumed = parts.reused
        parts.remove()
    return items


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
    if found.digest != saved.header["input"]["digest"] or saved.rows.max() >= len(found.rows):
        raise InputError(
            f"{options.embeddings} was made from other {choice.kind}, or from these in another "
            "order. Pass the inputs and options that it was made with, or embed them again."
        )
    skipped = np.delete(found.rows, saved.rows)
    gathered = replace(
        found,
        rows=picked(found.rows, saved.rows),
        strings=found.strings and picked(found.strings, saved.rows),
        vectors=saved.values,
        embedding=saved.header["embedding"],
        bad=[f"{table.where(row)} was skipped when it was embedded" for row in skipped],
    )
    return Items(table, options, choice, gathered)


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
