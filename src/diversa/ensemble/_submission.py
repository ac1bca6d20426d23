"""Combined predictions in a file. Ids and labels stay as they were written, so that they match."""

from pathlib import Path

import numpy as np

from diversa._core._arrays import Array
from diversa.ensemble._delimited import delimited
from diversa.storage._atomic import replacing

SUFFIXES = (".csv", ".tsv", ".parquet", ".npy")


def save(path: str, ids: dict[str, Array], names: list[str], combined: Array) -> None:
    """Write the ids, unless it is a .npy file, and ``combined`` under the headings ``names``."""
    suffix = Path(path).suffix.lower()
    headings = [*ids, *names]
    columns = [column.tolist() for column in ids.values()]
    columns += map(_cells, combined.reshape(len(combined), -1).T)
    with replacing(path) as file:
        if suffix == ".npy":
            np.save(file, combined.astype(str) if combined.dtype.kind == "O" else combined)
        elif suffix == ".parquet":
            import pyarrow as pa
            import pyarrow.parquet as pq

            pq.write_table(pa.table(list(map(pa.array, columns)), names=headings), file)
        else:
            file.write(delimited([headings, *zip(*columns, strict=True)], suffix))


def _cells(column: Array) -> list[object]:
    """A column's cells: empty for a sample without a vote, with labels as whole numbers."""
    is_missing = column != column
    if not is_missing.any():
        return list(column.tolist())
    if column.dtype.kind == "f" and not (column[~is_missing] % 1).any():
        column = np.where(is_missing, 0, column).astype(np.int64)
    return list(np.where(is_missing, None, column.astype(object)))
