"""Raw items as rows of numbers: made by an encoder, saved, and read again."""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._errors import InputError, Message, argument
from diversa.data._files import Files
from diversa.data._reading import AmbiguousInput, Options
from diversa.data._shards import Shards
from diversa.data.dataset._detection import detected
from diversa.data.dataset._gathering import gather
from diversa.data.dataset._numbers import whole_rows
from diversa.data.dataset._per_row import aligned, check_order
from diversa.data.dataset._raw import RawItems, kept_fields
from diversa.data.dataset._settings import Settings
from diversa.data.meaning._conversations import ROLES
from diversa.data.meaning._items import Items
from diversa.embed._encoder import Encoder, FunctionEncoder
from diversa.kinds._base import Kind, ModelChoice
from diversa.kinds._registry import kind_named
from diversa.storage import _embeddings
from diversa.storage._atomic import check_destination

EMBED = Message("embed()", "--embed")


def model_encoder(
    items: Items, kind: Kind, model: ModelChoice, function: Callable[[list[Any]], Any] | None
) -> Encoder:
    _checks.whole(model.batch_size, argument("batch_size"))
    if function is None:
        return kind.model_encoder(model, items.values())
    if model.device:
        raise InputError("device is for a model's name. A function chooses its own. Drop it.")
    return FunctionEncoder(function, kind.decoded, model.revision, model.batch_size)


def check_path(path: str, files: Files) -> None:
    check_destination(path, files.local_paths, _embeddings.SUFFIXES)
    _embeddings.check_description(path)


def embedded(
    files: Files,
    options: Options,
    items: Items,
    encoder: Encoder,
    *,
    skip_bad: bool,
    only_rows: Container[int] | None,
    path: str | None,
) -> RawItems:
    """With a path, finished parts are kept beside it until all is saved there."""
    parts = None if path is None else _embeddings.Parts(path)
    fields = kept_fields(options)
    gathered = gather(items, fields, encoder, skip_bad=skip_bad, parts=parts, only_rows=only_rows)
    contents = RawItems(files, options, items, gathered)
    if path is not None and parts is not None:
        made_from = {
            "kind": str(items.kind),
            "columns": list(options.columns),
            "exclude": list(options.exclude),
            "header": options.header,
            "sheet": options.sheet,
            "encoding": options.encoding,
            "roles": items.roles if items.is_chat else [],
            "digest": gathered.digest,
        }
        header = {"embedding": gathered.embedding, "input": made_from}
        rows = np.array(gathered.numbers)
        _embeddings.save(path, _embeddings.Saved(gathered.values, rows, header))
        contents.resumed = parts.reused
        parts.remove()
    return contents


def with_saved_embeddings(files: Files, options: Options, settings: Settings) -> RawItems:
    """The rows of the input, with vectors from another file."""
    path = str(settings.embeddings)
    saved = _embeddings.load(path)
    if saved is None:
        return _with_foreign_embeddings(files, options, settings, path)
    made_from = saved.header["input"]
    options = replace(
        options,
        columns=options.columns or tuple(made_from["columns"]),
        exclude=options.exclude or tuple(made_from["exclude"]),
        header=made_from["header"] if options.header is None else options.header,
        sheet=options.sheet or made_from["sheet"],
        encoding=options.encoding or made_from["encoding"],
    )
    # The default roles were not asked for, so a system prompt is still a field.
    roles = settings.roles or (
        () if made_from["roles"] == [*ROLES[1:]] else tuple(made_from["roles"])
    )
    kind = kind_named(made_from["kind"])
    items = detected(files, options, replace(settings, kind=kind, roles=roles), None)
    gathered = gather(items, kept_fields(options))
    if gathered.digest != made_from["digest"] or saved.rows.max() >= len(gathered.items):
        raise InputError(
            f"{path} was made from other {made_from['kind']}, or from these in another order. Pass "
            "the inputs and options that it was made with, or embed them again."
        )
    # Its rows count the items that are not empty, so that blank lines may come and go.
    for skipped in np.setdiff1d(np.arange(len(gathered.items)), saved.rows):
        gathered.bad.append(f"{gathered.items[skipped].where} was skipped when it was embedded")
    gathered.keep(saved.rows)
    gathered.values, gathered.embedding = saved.values, saved.header["embedding"]
    return RawItems(files, options, items, gathered)


def _with_foreign_embeddings(
    files: Files, options: Options, settings: Settings, path: str
) -> RawItems:
    try:
        items = detected(files, options, settings, None)
    except AmbiguousInput:
        items = Items(files, options, None, ())
    items.rows_only = items.kind is None
    gathered = gather(items, kept_fields(options))
    contents, name = RawItems(files, options, items, gathered), argument("embeddings") + f" {path}"
    check_order(contents.file_names, name)
    vectors = Shards(Files([path]), Options())
    values, _ = whole_rows(vectors.batches(whole=True))
    gathered.values = aligned(values, contents, name)
    contents.readings.extend(vectors.readings)
    contents.further_notes.append(
        f"{path} does not say what it was made from, so its rows are matched by position"
    )
    return contents
