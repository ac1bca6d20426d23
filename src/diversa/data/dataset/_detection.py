"""Whether a dataset's files hold numbers, or which kind of raw items."""

from diversa._core._errors import InputError, argument
from diversa.data._files import Files
from diversa.data._reading import AmbiguousInput, Options
from diversa.data.dataset._settings import Settings
from diversa.data.meaning._items import Items
from diversa.kinds._base import Kind
from diversa.kinds.text._kind import TEXT


def detected(files: Files, options: Options, settings: Settings, hint: Kind | None) -> Items:
    """``hint`` is the kind that the call wants, should the files leave it open."""

    def items_of(kind: Kind | None) -> Items:
        return Items(files, options, kind, settings.roles)

    if (settings.kind and not settings.kind.has_items) or (options.labeled and not settings.kind):
        items = items_of(None)
    else:
        hint = hint or (TEXT if settings.roles else None)
        items = items_of(settings.kind)
        try:
            items.detect()
        except AmbiguousInput:
            if settings.kind or not hint:
                raise
        if hint and not settings.kind and items.kind in (None, TEXT):
            items = _preferring(items_of(hint), items, hint)
    if settings.roles and not items.is_chat:
        raise InputError(
            argument("role") + " picks the turns of chat records, and the input has none. Drop it."
        )
    return items


def _preferring(hinted: Items, plain: Items, hint: Kind) -> Items:
    try:
        hinted.detect()
    except InputError as error:
        if isinstance(error, AmbiguousInput) and hint == TEXT:
            raise
        plain.detect()
        return plain
    return hinted
