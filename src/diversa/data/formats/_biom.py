"""BIOM 1.0, the JSON form of a table of taxa by samples. Its samples are read as the rows."""

import json
import re
from typing import IO, Any

import numpy as np

from diversa._core._errors import InputError
from diversa.data._files import Source
from diversa.data._reading import Options, Reading
from diversa.data.formats._content import Arrays, Format
from diversa.data.formats._json import whole_text
from diversa.data.formats._picks import Picks
from diversa.data.formats._stored_arrays import StoredArray

_SIGN = re.compile(r'"matrix_type"\s*:|"format"\s*:\s*"Biological Observation Matrix')


def _recognises(source: Source, _: Options) -> bool:
    start = source.text.sniffed(source.head)
    return start.lstrip().startswith("{") and (
        source.suffix == ".biom" or bool(_SIGN.search(start))
    )


def _parsed(source: Source) -> tuple[dict[str, Any], list[str], list[str], Any]:
    """The document, the names of its samples and taxa, and the matrix of samples by taxa."""
    import scipy.sparse

    text = whole_text(source)
    try:
        document = json.loads(text)
        samples, taxa = ([str(x["id"]) for x in document[axis]] for axis in ("columns", "rows"))
        values = np.array(document["data"], dtype=float)
        if document["matrix_type"] == "sparse":
            rows, columns, counts = values.reshape(len(values), 3).T
            values = counts, (rows.astype(int), columns.astype(int))  # type: ignore[assignment]
        matrix = scipy.sparse.coo_array(values, shape=(len(taxa), len(samples))).tocsc()
    except (ValueError, LookupError, TypeError, OverflowError):
        raise EOFError from None
    return document, samples, taxa, matrix.T


def _read(source: Source, reading: Reading) -> Arrays:
    _, samples, taxa, matrix = _parsed(source)
    reading.unit = "sample {} (counting from 0)"
    names = np.array(samples, str)
    return {
        "": StoredArray(matrix.shape, matrix.dtype, lambda _: iter([matrix]), taxa),
        "sample": StoredArray(names.shape, names.dtype, lambda _: iter([names])),
    }


def _write(picks: Picks, file: IO[bytes]) -> None:
    if len(picks.readings) > 1:
        raise InputError("BIOM tables cannot share a file. Merge them, or select from each alone.")
    ((document, _, taxa, matrix),) = picks.parts(lambda source, *_: _parsed(source))
    places = [place for _, place in picks.rows]
    cut = matrix[places].T.tocoo()
    counts = cut.data.astype(int) if document.get("matrix_element_type") == "int" else cut.data
    document["data"] = list(zip(cut.row.tolist(), cut.col.tolist(), counts.tolist(), strict=True))
    document["columns"] = [document["columns"][place] for place in places]
    document |= {"matrix_type": "sparse", "shape": [len(taxa), len(places)]}
    file.write(json.dumps(document).encode())


FORMATS = (Format("a BIOM table", (".biom", ".json"), _recognises, _read, _write),)
