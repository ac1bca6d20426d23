"""The public ``read``."""

import os
from collections.abc import Sequence
from typing import Any, Literal

from diversa._core._errors import InputError, argument, message
from diversa.data._files import Files
from diversa.data._reading import Options, column_names
from diversa.data._sources import sources_of
from diversa.data.dataset._dataset import Dataset
from diversa.data.dataset._settings import Settings
from diversa.kinds._numbers import ABUNDANCE
from diversa.kinds._registry import kind_named

Names = str | Sequence[str] | None


def read(
    source: Any,
    *,
    column: Names = None,
    exclude: Names = None,
    kind: str | None = None,
    role: Names = None,
    encoding: str | None = None,
    header: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    sheet: str | None = None,
    orient: Literal["columns", "index"] | None = None,
    embeddings: "str | os.PathLike[str] | None" = None,
    skip_bad: bool = False,
    transpose: bool = False,
) -> Dataset:
    """Open a dataset, as the commands do. Its rows are read only when they are needed.

    Where two readings are plausible, the first use raises an error that gives the option for each.

    Parameters
    ----------
    source
        A path, URL or pattern; a list of them, which are the shards of one dataset; a pandas or
        polars frame, an Arrow table, or a Hugging Face dataset.
    column, exclude
        The columns or arrays that are the samples, and those that are not. Each is a name or a
        pattern such as ``"dim_*"``, or a list of them. Dots reach into nested records.
    kind
        ``"text"``, ``"images"``, ``"molecules"``, ``"sequences"``, ``"measurements"`` for columns
        in their own units, ``"numbers"`` for rows to take as they are, such as embeddings, or
        ``"abundance"`` for ``hill`` and ``partition``.
    role
        The turns of chat records to use: ``"user"``, ``"assistant"``, ``"system"`` or ``"tool"``.
    encoding
        The encoding of text files, such as ``"shift_jis"``. By default it is detected.
    header, decimal, sheet
        Whether a table has a header row, its decimal mark, and the sheet of a workbook.
    orient
        Whether the keys of a JSON object name ``"columns"`` or the ``"index"``.
    embeddings
        A file with a vector for each row, as ``Dataset.embed`` saves them.
    skip_bad
        Go on past images and molecules that cannot be read, and count them in the notes.
    transpose
        For abundances: the rows are species, and the columns are sites.

    Returns
    -------
    Dataset
        The samples and their other columns, for any function that takes samples.

    Examples
    --------
    >>> import diversa as dv, pyarrow as pa
    >>> data = dv.read(pa.table({"text": ["red fox", "red fox", "a hen"], "count": [1, 1, 2]}))
    >>> round(dv.vendi(data, weights="count"), 6)
    2.0
    """
    dataset = opened(
        source,
        column=column,
        exclude=exclude,
        kind=kind,
        role=role,
        encoding=encoding,
        header=header,
        decimal=decimal,
        sheet=sheet,
        orient=orient,
        embeddings=embeddings,
        skip_bad=skip_bad,
        transpose=transpose,
    )
    dataset._reader.files.check_exist()
    return dataset


def opened(
    source: Any,
    *,
    column: Names = None,
    exclude: Names = None,
    kind: str | None = None,
    role: Names = None,
    embeddings: "str | os.PathLike[str] | None" = None,
    skip_bad: bool = False,
    transpose: bool = False,
    **table: Any,
) -> Dataset:
    """As ``read``, but the files may be ones that only a cluster's workers can see."""
    from diversa.data.dataset._reader import Reader

    if isinstance(source, Dataset):
        raise InputError("source is a Dataset already. Use it as it is.")
    named = None if kind is None else kind_named(kind)
    if transpose and named != ABUNDANCE:
        raise InputError(message("{--transpose:True} needs {--kind:abundance}. Add it."))
    options = Options(column_names(column, "column"), column_names(exclude, "exclude"), **table)
    path = None if embeddings is None else os.fspath(embeddings)
    settings = Settings(options, named, _roles(role), path, skip_bad, transpose)
    return Dataset(Reader(Files(sources_of(source)), settings))


def _roles(given: Names) -> tuple[str, ...]:
    from diversa.data.meaning._conversations import ROLES, role_named

    roles = [role_named(name) for name in column_names(given, "role")]
    if None in roles:
        raise InputError(argument("role") + f" must be one of {', '.join(ROLES)}.")
    return tuple(filter(None, roles))
