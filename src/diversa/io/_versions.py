"""Refusing a file that a later release wrote."""

import os

from diversa._errors import InputError


def check_version(path: "str | os.PathLike[str] | None", found: int, newest: int) -> None:
    if found > newest:
        raise InputError(
            f"{path} has format version {found}, and this diversa reads up to {newest}. "
            "Upgrade diversa."
        )
