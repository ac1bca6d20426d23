"""Texts that are the paths of images, and stand for those."""

import os
from collections.abc import Sequence

from diversa._messages import message
from diversa.data._reading import AmbiguousInput
from diversa.data._remote import file_name, is_url
from diversa.data.formats import _images


def are_image_paths(texts: Sequence[str]) -> bool:
    names = [file_name(text.strip()).lower() for text in texts]
    return 2 * sum(name.endswith(_images.SUFFIXES) for name in names) > len(names)


def image_at(path: str, table: str) -> bytes:
    """A relative path is taken from the table's folder, or else from the working one."""
    return _images.read_file(_found(path, table) or "")


def check_reachable(paths: Sequence[str], table: str) -> None:
    """One missing file is a bad item. If all of these are, the paths may not be meant so."""
    if not any(_found(path, table) for path in paths):
        remedy = "Download them first" if is_url(paths[0]) else "Give paths from its own folder"
        raise AmbiguousInput(
            f"it names images, such as {paths[0]!r}, that are not on this disk. {remedy}. "
            + message("To compare the names themselves, pass {--kind:text}.")
        )


def _found(path: str, table: str) -> str | None:
    path = os.path.expanduser(path.strip())
    places = os.path.join(os.path.dirname(table), path), path
    return next(filter(os.path.isfile, places), None)
