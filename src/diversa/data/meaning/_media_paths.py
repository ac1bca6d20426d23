"""Texts that are the paths of files, such as images, and stand for those."""

import os
from collections.abc import Sequence

from diversa._core._errors import message
from diversa.data._reading import AmbiguousInput
from diversa.data._remote import file_name, is_url
from diversa.data.formats import _media
from diversa.kinds._base import Kind
from diversa.kinds._registry import file_kinds


def kind_of_paths(texts: Sequence[str], asked: Kind | None) -> Kind | None:
    """The kind of the files that most of these texts name, if they do."""
    names = [file_name(text.strip()).lower() for text in texts]
    for kind in file_kinds(asked):
        if 2 * sum(name.endswith(kind.suffixes) for name in names) > len(names):
            return kind
    return None


def file_at(path: str, table: str) -> bytes:
    """A relative path is taken from the table's folder, or else from the working one."""
    return _media.read_file(_found(path, table) or "")


def check_reachable(paths: Sequence[str], table: str, kind: Kind) -> None:
    """One missing file is a bad item. If all of these are, the paths may not be meant so."""
    if not any(_found(path, table) for path in paths):
        remedy = "Download them first" if is_url(paths[0]) else "Give paths from its own folder"
        raise AmbiguousInput(
            f"it names {kind}, such as {paths[0]!r}, that are not on this disk. {remedy}. "
            + message("To compare the names themselves, pass {--kind:text}.")
        )


def _found(path: str, table: str) -> str | None:
    path = os.path.expanduser(path.strip())
    places = os.path.join(os.path.dirname(table), path), path
    return next(filter(os.path.isfile, places), None)
